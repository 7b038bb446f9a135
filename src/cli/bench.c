/* Tests are llama-bench's: a prompt, or tokens one at a time, after `depth` tokens of context. */
#include "base/clock.h"
#include "base/numbers.h"
#include "cli/options.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    int prompt, generation, depth; /* one of the first two is 0 */
} test;

typedef struct {
    engine *engine;
    rng random;
    int *tokens; /* [step rows] */
    const options *options;
    json_object *results;
} bench;

/* Random tokens, so that the experts vary as they do in use. */
static bool feed(bench *b, int total, int step_rows, bool logits_each_step, error *err)
{
    engine *e = b->engine;
    for (int left = total, count; left > 0; left -= count) {
        count = min_int(left, step_rows);
        for (int i = 0; i < count; i++)
            b->tokens[i] = rng_below(&b->random, e->model.shape.vocabulary);
        if (!engine_step(e, b->tokens, count, logits_each_step || count == left, e->logits, err))
            return false;
    }
    return true;
}

static bool time_once(bench *b, test t, double *seconds, error *err)
{
    int step_rows = b->engine->plan.capacity.step_rows;
    if (!feed(b, t.depth - engine_rewind(b->engine, t.depth), step_rows, false, err))
        return false;
    double started = clock_seconds();
    bool ok = feed(b, t.prompt, step_rows, false, err) && feed(b, t.generation, 1, true, err);
    *seconds = clock_seconds() - started;
    return ok;
}

static json_object *describe(const bench *b, test t)
{
    const engine *e = b->engine;
    const capacity *c = &e->plan.capacity;
    json_object *result = json_push(b->results, json_object_new_object());
    json_put_string(result, "build_commit", "lagoon-" LAGOON_VERSION);
    buffer used = {0};
    for (int g = 0; g < e->plan.gpu_count; g++)
        if (share_has_work(&e->plan.gpus[g])) {
            buffer_puts(&used, used.size ? "," : "");
            buffer_puts(&used, e->machine.gpus[g].name);
        }
    json_put_text(result, "backends", used.size ? buffer_span(&used) : span_of("CPU"));
    buffer_free(&used);
    json_put_string(result, "kernels", e->kernels.name);
    json_put_string(result, "model_filename", e->file->path);
    json_put_string(result, "model_type", family_name(shape_family(&e->model.shape, e->file)));
    json_put_integer(result, "model_size", (int64_t)e->file->tensor_bytes);
    json_put_integer(result, "n_ubatch", c->step_rows);
    json_put_integer(result, "n_threads", c->threads);
    json_put_string(result, "type_k", type_find(c->kv_types[KV_KEYS])->name);
    json_put_string(result, "type_v", type_find(c->kv_types[KV_VALUES])->name);
    json_put(result, "use_mmap", json_object_new_boolean(e->plan.residence != RESIDENCE_COPIED));
    json_put_integer(result, "n_prompt", t.prompt);
    json_put_integer(result, "n_gen", t.generation);
    json_put_integer(result, "n_depth", t.depth);
    return result;
}

static bool run_test(bench *b, test t, error *err)
{
    int tokens = t.prompt + t.generation, runs = b->options->bench.repetitions;
    double total_seconds = 0, sum = 0, squares = 0, seconds;
    if (tokens == 0)
        return true;
    json_object *result = describe(b, t), *samples = json_put(result, "samples_ts", json_object_new_array());
    for (int run = 0; run < runs; run++) {
        if (!time_once(b, t, &seconds, err))
            return false;
        double rate = tokens / seconds;
        json_push(samples, json_object_new_double(rate));
        total_seconds += seconds;
        sum += rate;
        squares += rate * rate;
    }
    double mean = sum / runs, deviation = runs > 1 ? sqrt(fmax(squares - sum * mean, 0) / (runs - 1)) : 0;
    json_put_integer(result, "avg_ns", (int64_t)(1e9 * total_seconds / runs));
    json_put_real(result, "avg_ts", mean);
    json_put_real(result, "stddev_ts", deviation);
    if (!b->options->json) {
        char name[48];
        snprintf(name, sizeof name, "%s%d", t.prompt ? "pp" : "tg", tokens);
        printf("| %-10s | %7d | %10.2f ± %-7.2f |\n", name, t.depth, mean, deviation);
        fflush(stdout);
    }
    return true;
}

static int largest(const number_list *list)
{
    int most = 0;
    for (int i = 0; i < list->count; i++)
        most = max_int(most, list->values[i]);
    return most;
}

static bool run_tests(bench *b, error *err)
{
    const options *o = b->options;
    if (!feed(b, min_int(b->engine->plan.capacity.context, 32), b->engine->plan.capacity.step_rows, false,
              err))
        return false; /* that was a warm-up */
    if (!o->json)
        printf("| test       |   depth |        tokens/s      |\n| ---------- | ------: | "
               "-------------------: |\n");
    for (const int *depth = o->bench.depths.values; depth < o->bench.depths.values + o->bench.depths.count;
         depth++) {
        for (int i = 0; i < o->bench.prompts.count; i++)
            if (!run_test(b, (test){o->bench.prompts.values[i], 0, *depth}, err))
                return false;
        for (int i = 0; i < o->bench.generations.count; i++)
            if (!run_test(b, (test){0, o->bench.generations.values[i], *depth}, err))
                return false;
    }
    if (o->json)
        print_json_and_free(json_object_get(b->results));
    return true;
}

bool bench_main(const options *o, error *err)
{
    engine_options chosen = o->chat.engine;
    int longest = max_int(largest(&o->bench.prompts), largest(&o->bench.generations));
    if (longest == 0)
        return fail(err, "-p and -n are both 0, so there is nothing to time");
    chosen.plan.context = largest(&o->bench.depths) + longest;
    bench b = {.engine = engine_open(&chosen, err), .options = o};
    if (!b.engine)
        return false;
    engine_describe(b.engine);
    b.tokens = calloc((size_t)b.engine->plan.capacity.step_rows, sizeof *b.tokens);
    b.results = json_object_new_array();
    bool ok = (b.engine->plan.capacity.context >= chosen.plan.context ||
               fail(err, "%s: the tests need a context of %d tokens", chosen.path, chosen.plan.context)) &&
              ((b.tokens && b.results) || fail(err, "not enough memory")) && engine_load(b.engine, err) &&
              run_tests(&b, err);
    json_object_put(b.results);
    free(b.tokens);
    engine_close(b.engine);
    return ok;
}
