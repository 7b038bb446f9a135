/* The matrix of a benchmark. Each cell runs in a process of its own, so that a crash or a lost GPU costs only
 * it. */
#include "cli/bench.h"

#include "base/numbers.h"
#include "measure/record.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    options options; /* the cell's */
    json_object *results;
    bool has_header, any_ran;
    error first_failure;
} matrix_run;

static void take(matrix_run *m, json_object *result)
{
    if (!m->options.json && !m->has_header)
        bench_print_header(!m->options.plain_table);
    m->has_header = true;
    if (json_push(m->results, result) && !m->options.json)
        bench_print_row(result, !m->options.plain_table);
}

/* Its last line is the cause of any failure. */
static void be_child(const options *o, const char *cell, int depth, int descriptor)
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
    if (child < 0)
        return fail(cause, "cannot start a process: %s", strerror(errno));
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

static void run_depth(matrix_run *m, const char *cell, int depth, bool is_alone)
{
    const number_list *prompts = &m->options.bench.prompts, *generations = &m->options.bench.generations;
    error cause = {""};
    int done = run_child(m, cell, depth, &cause);
    m->any_ran |= done > 0;
    if (cause.message[0] && !m->first_failure.message[0])
        m->first_failure = cause;
    for (int i = m->options.chat.engine.draft.path ? prompts->count : 0;
         cause.message[0] && (m->any_ran || !is_alone) && i < prompts->count + generations->count; i++) {
        int prefilled = i < prompts->count ? prompts->values[i] : 0,
            decoded = i < prompts->count ? 0 : generations->values[i - prompts->count];
        if (prefilled + decoded == 0 || done-- > 0)
            continue;
        json_object *result = bench_result(cell, prefilled, decoded, depth);
        json_put_string(result, "error", cause.message);
        take(m, result);
    }
}

static void run_cell(matrix_run *m, const options *o, span devices, span kv_type, bool drafts)
{
    engine_options *chosen = &m->options.chat.engine;
    file_path names = path_format("%.*s", (int)devices.size, devices.data),
              type = path_format("%.*s", (int)kv_type.size, kv_type.data);
    error cell;
    error_set(&cell, "%s%s%s%s", names.text, devices.size && kv_type.size ? " " : "", type.text,
              !drafts                       ? ""
              : devices.size + kv_type.size ? " draft"
                                            : "draft");
    for (char *c = names.text; (c = strchr(c, '/'));)
        *c = ',';
    m->options = *o;
    chosen->gpus.names = devices.size ? names.text : chosen->gpus.names;
    chosen->draft.path = drafts ? chosen->draft.path : NULL;
    for (int side = 0; kv_type.size && side < KV_SIDES; side++)
        type_named(type.text, &chosen->plan.kv_types[side]);
    bool is_alone = !o->bench.devices && !o->bench.kv_types && o->bench.depths.count == 1;
    for (int i = 0; i < o->bench.depths.count; i++)
        run_depth(m, cell.message, o->bench.depths.values[i], is_alone);
    chosen->gpus.names = NULL;
}

static bool run_matrix(const options *o, json_object *results, error *err)
{
    matrix_run m = {.results = results};
    span devices = span_of(o->bench.devices ? o->bench.devices : "");
    do {
        span device_names = span_take_until(&devices, ','),
             types = span_of(o->bench.kv_types ? o->bench.kv_types : "");
        do {
            span type = span_take_until(&types, ',');
            for (int drafts = 0; drafts <= (o->chat.engine.draft.path != NULL); drafts++)
                run_cell(&m, o, device_names, type, drafts);
        } while (types.size);
    } while (devices.size);
    return m.any_ran || fail(err, "%s", m.first_failure.message);
}

static bool add_weights(const options *o, json_object *record, error *err)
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

bool bench_main(const options *o, error *err)
{
    if (list_largest(&o->bench.prompts) + list_largest(&o->bench.generations) == 0)
        return fail(err, "-p and -n are both 0, so there is nothing to time");
    if (o->record.path && o->bench.chart && paths_are_same(o->record.path, o->bench.chart))
        return fail(err, "%s: --out would overwrite the chart", o->record.path);
    if ((o->record.path && !record_check_path(o->record.path, err)) ||
        (o->bench.chart && !record_check_path(o->bench.chart, err)))
        return false;
    json_object *record = record_new(o->remote.url ? "bench of a server" : "bench", o->arguments),
                *results = json_put_array(record, "results");
    bool ok = o->remote.url ? bench_remote(o, record, err) : run_matrix(o, results, err), measured = false;
    for (size_t i = 0; i < json_length(results); i++)
        measured |= json_get(json_at(results, i), "joules_per_token") != NULL;
    if (ok && o->json)
        print_json_and_free(json_object_get(results));
    else if (ok && !measured)
        fputs("energy: not measured\n", stderr);
    ok = ok && (!o->bench.chart || bench_write_chart(results, o->bench.chart, err)) &&
         (!o->record.path || (add_weights(o, record, err) && record_save(record, o->record.path, err))) &&
         all_rows_ran(results, err);
    json_object_put(record);
    return ok;
}
