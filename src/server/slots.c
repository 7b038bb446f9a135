/* slots.c - llama-server's routes to watch, save, restore and erase slots.
 *
 * Watching runs on the network thread. An action runs on the worker's thread, which reads or writes the file
 * itself, and borrows the engine's thread for a series of small jobs (engine/slot_task.h). */
#include "base/files.h"
#include "base/numbers.h"
#include "engine/slot_task.h"
#include "server/report.h"

#include <unistd.h>

void route_slots(const service *s, struct evhttp_request *http, json_object *body)
{
    (void)body;
    const capacity *c = &engine_plan(s->chat->engine)->capacity;
    scheduler_status now;
    jobs_status(s->jobs, s->client->tenant, &now);
    query_value strict = http_query(http, "fail_on_no_slot");
    if (!s->options->slots) {
        http_send_error(http, HTTP_NOTIMPLEMENTED, "the server was started with --no-slots");
        return;
    }
    if (strict.text[0] && strcmp(strict.text, "0") != 0 && now.running == c->sequences) {
        http_send_error(http, HTTP_SERVUNAVAIL, "no slot available");
        return;
    }
    json_object *all = json_new_array();
    for (const slot_status *one = now.slots; one < now.slots + c->sequences; one++) {
        json_object *entry = json_push_object(all);
        json_put_integer(entry, "id", one - now.slots);
        json_put_integer(entry, "id_task", one->task);
        json_put_integer(entry, "n_ctx", c->context);
        json_put_integer(entry, "n_past", one->length);
        json_put_bool(entry, "speculative", s->chat->speculates);
        json_put_bool(entry, "is_processing", one->busy);
        json_put(entry, "params",
                 one->busy ? report_settings(&one->sampling, one->max_tokens)
                           : report_settings(&s->chat->defaults.sampling, s->chat->defaults.max_tokens));
        json_object *next = json_put_object(entry, "next_token");
        json_put_bool(next, "has_next_token", one->busy);
        json_put_integer(next, "n_decoded", one->generated);
        json_put_integer(next, "n_remain", one->busy ? one->max_tokens - one->generated : NO_LIMIT);
    }
    http_send_json(http, HTTP_OK, all);
}

/* A job that is one call on the engine's thread. It lives on the worker's stack. */
typedef struct {
    job job; /* first, so that the two pointers convert */
    engine_call *call;
    void *argument;
} call_job;

static bool start(job *j, scheduler *s)
{
    (void)s;
    const call_job *work = (call_job *)j;
    if (!work->call(work->argument))
        return false;
    job_done(j);
    return true;
}

/* The `run` of an engine_access. */
static bool run_on_engine(void *context, engine_call *call, void *argument, bool may_skip)
{
    const service *s = context;
    call_job work = {{.start = start, .outlives_client = !may_skip}, call, argument};
    return jobs_run(s->jobs, &work.job, s->worker);
}

static json_object *describe(const slot_task *task)
{
    static const struct {
        const char *tokens, *bytes, *time;
    } KEYS[] = {[SLOT_SAVE] = {"n_saved", "n_written", "save_ms"},
                [SLOT_RESTORE] = {"n_restored", "n_read", "restore_ms"},
                [SLOT_ERASE] = {"n_erased"}};
    json_object *result = json_new_object();
    json_put_integer(result, "id_slot", task->slot);
    json_put_integer(result, KEYS[task->action].tokens, task->tokens);
    if (task->action != SLOT_ERASE) {
        json_put_string(result, "filename", strrchr(task->path, '/') + 1);
        json_put_integer(result, KEYS[task->action].bytes, (int64_t)task->bytes);
        json_put_real(json_put_object(result, "timings"), KEYS[task->action].time, 1e3 * task->seconds);
    }
    return result;
}

/* The limit leaves room, within the 255 bytes of a file name, for the ending of a temporary one. */
static bool is_plain_name(span name)
{
    for (size_t i = 0; i < name.size; i++)
        if ((unsigned char)name.data[i] < ' ' || name.data[i] == '/' || name.data[i] == '\\')
            return false;
    return name.size > 0 && name.size <= 200 && name.data[0] != '.';
}

static bool read_task(slot_task *task, const service *s, struct evhttp_request *http, span name, error *err)
{
    query_value asked = http_query(http, "action");
    span action = span_of(asked.text);
    const char *number = strstr(s->path.data, "/slots/") + strlen("/slots/");
    char *end;
    long index = strtol(number, &end, 10);
    long count = engine_plan(s->chat->engine)->capacity.sequences;
    if (end == number || (*end && strcmp(end, "/") != 0) || index < 0 || index >= count)
        return fail(err, "the slots are numbered from 0 to %ld", count - 1);
    task->slot = (int)index;
    if (span_is(action, "erase")) {
        task->action = SLOT_ERASE;
        return true;
    }
    if (span_is(action, "save"))
        task->action = SLOT_SAVE;
    else if (span_is(action, "restore"))
        task->action = SLOT_RESTORE;
    else
        return fail(err, "'action' must be save, restore or erase");
    return is_plain_name(name) ||
           fail(err, "'filename' must be a name of at most 200 bytes, with no folder and no leading dot");
}

/* Each key has a folder of its own, so that none can read, replace or even find another's files. A server's
 * only key may also restore a file that was saved without a key. */
static bool locate_file(file_path *path, const slot_task *task, const service *s, span name, error *err)
{
    tenant asker = task->asker;
    const char *top = s->options->slot_folder;
    file_path keyless = path_format("%s/%s", top, name.data);
    file_path own_folder = path_format("%s/key-%s", top, digest_hex(asker.id).text);
    *path = same_tenant(asker, KEYLESS_TENANT) ? keyless : path_format("%s/%s", own_folder.text, name.data);
    if (task->action == SLOT_SAVE)
        return same_tenant(asker, KEYLESS_TENANT) || folder_create(own_folder.text, 0700, err);
    if (asker.is_alone && access(path->text, F_OK) != 0 && access(keyless.text, F_OK) == 0)
        *path = keyless;
    return true;
}

static void run(slot_task *task, service s, struct evhttp_request *http)
{
    static const int STATUSES[] = {[SLOT_FAILED] = HTTP_INTERNAL,
                                   [SLOT_REFUSED] = HTTP_BADREQUEST,
                                   [SLOT_INTERRUPTED] = HTTP_SERVUNAVAIL};
    error err;
    if (!jobs_take_seat(s.jobs, http))
        return;
    if (slot_task_run(task, s.chat->scheduler, (engine_access){run_on_engine, &s}, &err))
        http_send_json(http, HTTP_OK, describe(task));
    else
        http_send_error(http, STATUSES[task->fault], err.message);
    jobs_leave_seat(s.jobs);
}

void route_slot_action(const service *s, struct evhttp_request *http, json_object *body)
{
    file_path path = {""};
    slot_task task = {.path = path.text, .asker = s->client->tenant};
    span name = json_text(json_get(body, "filename"));
    error err;
    if (!read_task(&task, s, http, name, &err))
        http_send_error(http, HTTP_BADREQUEST, err.message);
    else if (task.action != SLOT_ERASE && !s->options->slot_folder)
        http_send_error(http, HTTP_NOTIMPLEMENTED,
                        "start the server with --slot-save-path to save and restore slots");
    else if (task.action != SLOT_ERASE && !locate_file(&path, &task, s, name, &err))
        http_send_error(http, HTTP_INTERNAL, err.message);
    else
        run(&task, *s, http);
}
