/* bench.c - `lagoon bench`: goes through the matrix of devices, KV types, draft model, settings and depths.
 *
 * Each cell runs each depth in a process of its own, so that a crash or a lost GPU costs only those rows. The
 * child sends its results through a pipe, a line of JSON for each. */
#include "cli/bench.h"

#include "base/log.h"
#include "base/numbers.h"
#include "measure/record.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    bench_options options; /* the cell's */
    json_object *results;
    json_object *rivals; /* those of the results that differ from this cell's only in their setting */
    buffer setting;      /* the cell's; empty unless there are several */
    buffer *verdicts;    /* the lines that name the best settings, printed at the end */
    bool has_header, any_ran;
    error first_failure;
} matrix_run;

/* Takes ownership of a result, and prints its row. */
static void take(matrix_run *m, json_object *result)
{
    if (!m->options.json && !m->has_header)
        bench_print_header(!m->options.plain_table);
    m->has_header = true;
    if (m->setting.size)
        json_put_text(result, "setting", buffer_span(&m->setting));
    json_push(m->rivals, json_object_get(result));
    if (json_push(m->results, result) && !m->options.json)
        bench_print_row(result, !m->options.plain_table);
}

/* Runs the cell and exits. The last line that it writes is the cause of any failure. */
static void be_child(const bench_options *o, const char *cell, int depth, int descriptor)
{
    error err;
    FILE *out = fdopen(descriptor, "w");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (out && !bench_cell(o, cell, depth, out, &err))
        fprintf(out, "%s\n", err.message);
    _exit(!out || fclose(out) != 0);
}

/* Returns how many results came. `cause` stays empty if all did. */
static int run_child(matrix_run *m, const char *cell, int depth, error *cause)
{
    int ends[2], status = 0, count = 0;
    fflush(stdout);
    pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0) {
        error_set(cause, "cannot start a process: %s", strerror(errno));
        return 0;
    }
    if (child == 0)
        be_child(&m->options, cell, depth, ends[1]);
    close(ends[1]);
    FILE *in = fdopen(ends[0], "r");
    char *line = NULL;
    for (size_t size = 0; in && getline(&line, &size, in) > 0;) {
        json_object *result;
        if (line[0] == '{' && json_parse(span_of(line), &result, &(error){0})) {
            take(m, result);
            count++;
        } else {
            error_set(cause, "%.*s", (int)strcspn(line, "\n"), line);
        }
    }
    free(line);
    if (in)
        fclose(in);
    if (waitpid(child, &status, 0) == child && status && !cause->message[0])
        error_set(cause, "it crashed: %s",
                  WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited early");
    return count;
}

/* Runs one depth of a cell, and adds a row that says "FAILED" for each test that it did not reach. If that
 * `is_alone` in the matrix and nothing ran, the command's own error says it all. */
static void run_depth(matrix_run *m, const char *cell, int depth, bool is_alone)
{
    const number_list *prompts = &m->options.prompts, *generations = &m->options.generations;
    error cause = {""};
    int done = run_child(m, cell, depth, &cause);
    m->any_ran |= done > 0;
    if (!cause.message[0])
        return;
    if (!m->first_failure.message[0])
        m->first_failure = cause;
    if (is_alone && !m->any_ran)
        return;
    /* The tests are in the child's order: prompts, which it skips with a draft model, and then replies. */
    int first = m->options.chat.engine.draft.path ? prompts->count : 0;
    for (int i = first; i < prompts->count + generations->count; i++) {
        int prefilled = i < prompts->count ? prompts->values[i] : 0,
            decoded = i < prompts->count ? 0 : generations->values[i - prompts->count];
        if (prefilled + decoded == 0)
            continue;
        if (done > 0) {
            done--;
            continue;
        }
        json_object *result = bench_result(cell, prefilled, decoded, depth);
        json_put_string(result, "error", cause.message);
        take(m, result);
    }
}

static void add_words(buffer *name, span words)
{
    buffer_printf(name, "%s%.*s", name->size && words.size ? " " : "", (int)words.size, words.data);
}

/* `base` has the cell's devices, KV type and draft model, and `name` says which of those differ. */
static void run_settings(matrix_run *m, const bench_options *base, span name)
{
    int settings = bench_setting_count(base);
    bool is_alone = !base->devices && !base->kv_types && base->depths.count == 1 && settings == 1;
    m->rivals = json_new_array();
    for (int setting = 0; setting < settings; setting++) {
        buffer cell = {0};
        m->options = *base;
        bench_apply_setting(base, setting, &m->options.chat.engine.plan, &m->setting);
        add_words(&cell, name);
        add_words(&cell, buffer_span(&m->setting));
        for (int i = 0; i < base->depths.count; i++)
            run_depth(m, buffer_span(&cell).data, base->depths.values[i], is_alone);
        buffer_free(&cell);
        buffer_free(&m->setting);
    }
    if (settings > 1 && json_length(m->rivals)) {
        buffer_printf(m->verdicts, name.size ? "\nwith %.*s:\n" : "\n", SPAN_ARGS(name));
        bench_judge_settings(m->rivals, settings, m->verdicts);
    }
    json_object_put(m->rivals);
}

/* An empty `devices` or `kv_type` keeps the command line's. Devices that work together are joined by "/". */
static void run_cells(matrix_run *m, const bench_options *o, span devices, span kv_type, bool drafts)
{
    bench_options base = *o;
    engine_options *chosen = &base.chat.engine;
    file_path names = path_format("%.*s", (int)devices.size, devices.data),
              type = path_format("%.*s", (int)kv_type.size, kv_type.data);
    buffer name = {0};
    add_words(&name, devices);
    add_words(&name, kv_type);
    add_words(&name, span_of(drafts ? "draft" : ""));
    for (char *c = names.text; (c = strchr(c, '/'));)
        *c = ',';
    chosen->gpus.names = devices.size ? names.text : chosen->gpus.names;
    chosen->draft.path = drafts ? chosen->draft.path : NULL;
    for (int side = 0; kv_type.size && side < KV_SIDES; side++)
        type_named(type.text, &chosen->plan.kv_types[side]);
    run_settings(m, &base, buffer_span(&name));
    buffer_free(&name);
}

static bool run_matrix(const bench_options *o, json_object *results, buffer *verdicts, error *err)
{
    matrix_run m = {.results = results, .verdicts = verdicts};
    span devices = span_of(o->devices ? o->devices : "");
    do {
        span device_names = span_take_until(&devices, ','), types = span_of(o->kv_types ? o->kv_types : "");
        do {
            span type = span_take_until(&types, ',');
            run_cells(&m, o, device_names, type, false);
            if (o->chat.engine.draft.path)
                run_cells(&m, o, device_names, type, true);
        } while (types.size);
    } while (devices.size);
    return m.any_ran || fail(err, "%s", m.first_failure.message);
}

static bool add_weights(const bench_options *o, json_object *record, error *err)
{
    const char *paths[] = {o->remote.url ? o->record.weights : o->chat.engine.path,
                           o->chat.engine.draft.path};
    for (int i = 0; i < COUNT_OF(paths); i++)
        if (paths[i] && !record_add_weights(record, paths[i], err))
            return false;
    return true;
}

static bool all_rows_ran(json_object *results, error *err)
{
    size_t failed = 0;
    json_object *first = NULL;
    for (size_t i = json_length(results); i-- > 0;)
        if (json_get(json_at(results, i), "error")) {
            first = json_at(results, i);
            failed++;
        }
    return !first || fail(err, "%zu of %zu rows failed; the first, %s: %s", failed, json_length(results),
                          json_text(json_get(first, "test")).data, json_text(json_get(first, "error")).data);
}

/* A sweep names a best setting even where the settings cannot differ, so say when that is. */
static void warn_of_idle_sweeps(const bench_options *o, json_object *results)
{
    const number_list *steps = &o->step_rows;
    int whole_prompts = 0;
    bool used_gpu = false;
    for (int i = 0; i < steps->count; i++)
        if (steps->values[i] >= list_largest(&o->prompts))
            whole_prompts++;
    for (size_t i = 0; i < json_length(results); i++) {
        span backends = json_text(json_get(json_at(results, i), "backends"));
        used_gpu |= backends.size && !span_is(backends, "CPU");
    }
    if (whole_prompts > 1)
        log_warning("%d values of -ub take the longest prompt in one step; a larger -p tells them apart",
                    whole_prompts);
    if (o->cpu_expert_layers.count > 1 && !used_gpu)
        log_warning("-ncmoe changes nothing without a GPU");
    if (bench_setting_count(o) > 1 && o->repetitions == 1)
        log_warning("one repetition does not show the noise, so the best setting may be chance");
}

bool bench_main(const bench_options *o, error *err)
{
    if (list_largest(&o->prompts) + list_largest(&o->generations) == 0)
        return fail(err, "-p and -n are both 0, so there is nothing to time");
    if (o->record.path && o->chart && paths_are_same(o->record.path, o->chart))
        return fail(err, "%s: --out would overwrite the chart", o->record.path);
    if ((o->record.path && !record_check_path(o->record.path, err)) ||
        (o->chart && !record_check_path(o->chart, err)))
        return false;
    json_object *record = record_new(o->remote.url ? "bench of a server" : "bench", o->record.arguments),
                *results = json_put_array(record, "results");
    buffer verdicts = {0};
    bool measured = false,
         ok = o->remote.url ? bench_remote(o, record, err) : run_matrix(o, results, &verdicts, err);
    if (!o->remote.url) /* records without this timed the model's steps alone */
        json_put_string(record, "method", "requests");
    if (ok) {
        fputs(buffer_span(&verdicts).data, o->json ? stderr : stdout);
        fflush(stdout);
        warn_of_idle_sweeps(o, results);
    }
    buffer_free(&verdicts);
    for (size_t i = 0; i < json_length(results); i++)
        measured |= json_get(json_at(results, i), "joules_per_token") != NULL;
    if (ok && o->json)
        print_json_and_free(json_object_get(results));
    else if (ok && !measured)
        fputs("energy: not measured\n", stderr);
    ok = ok && (!o->chart || bench_write_chart(results, o->chart, err)) &&
         (!o->record.path || (add_weights(o, record, err) && record_save(record, o->record.path, err))) &&
         all_rows_ran(results, err);
    json_object_put(record);
    return ok;
}
