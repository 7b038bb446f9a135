/* Tests are llama-bench's: a prompt, or tokens one at a time, after `depth` tokens of context. */
#include "base/clock.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/bench.h"
#include "device/cpu/cpu.h"
#include "measure/energy.h"
#include "server/plan_report.h"

/* A draft can be judged only on real text. */
#define DRAFT_TASK "Write a C function that parses an ISO 8601 date, with tests."
#define DRAFT_TASK_ROOM 512

typedef struct {
    int prompt, generation, depth; /* one of the first two is 0 */
} test;

typedef struct {
    const options *options;
    engine *engine;
    chat chat; /* only with a draft model */
    rng random;
    int *tokens; /* [step rows] */
    double bandwidth;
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

/* The mean is over all repetitions, or there is none. */
static void add_energy(json_object *result, meter *m, int tokens)
{
    json_object *earlier = json_get(result, "joules_per_token");
    double before = json_object_get_double(earlier),
           runs = (double)json_length(json_get(result, "samples_ts"));
    double joules = energy_put(result, meter_stop(m));
    if (joules >= 0 && (earlier || runs == 1)) {
        json_put_real(result, "joules_per_token", before + (joules / tokens - before) / runs);
    } else if (result) {
        json_object_object_del(result, "joules_per_token");
        energy_put(result, NULL);
    }
}

static bool time_plain(bench *b, test t, json_object *result, error *err)
{
    int step_rows = b->engine->plan.capacity.step_rows;
    if (!feed(b, t.depth - engine_rewind(b->engine, t.depth), step_rows, false, err))
        return false;
    meter *m = meter_start(b->options->record.meter);
    double started = clock_seconds();
    bool ok = feed(b, t.prompt, step_rows, false, err) && feed(b, t.generation, 1, true, err);
    bench_add_sample(result, t.prompt + t.generation, clock_seconds() - started);
    add_energy(result, m, t.prompt + t.generation);
    return ok;
}

static void ignore_part(void *context, reply_part part, span text)
{
    (void)context;
    (void)part;
    (void)text;
}

/* The same random tokens come first each time, so the cache has them. */
static bool time_drafted(bench *b, test t, json_object *result, error *err)
{
    json_object *body = json_new_object(), *question = json_push_object(json_put_array(body, "messages"));
    json_put_string(question, "role", "user");
    json_put_string(question, "content", DRAFT_TASK);
    json_put_integer(body, "max_tokens", t.generation + 1);
    json_put_integer(body, "temperature", 0);
    json_put_bool(body, "ignore_eos", true);
    request r;
    reply_result done;
    buffer deep = {0};
    bool ok = chat_prepare(&b->chat, &r, body, err);
    for (int i = 0; i < t.depth; i++)
        buffer_append(&deep,
                      &(int){(int)(mix_bits((uint64_t)i) % (uint64_t)b->engine->model.shape.vocabulary)},
                      sizeof(int));
    buffer_add(&deep, buffer_span(&r.tokens));
    buffer_free(&r.tokens);
    r.tokens = deep;
    ok = ok && chat_reply(&b->chat, &r, (reply_sink){ignore_part}, NULL, &done, err);
    if (ok) {
        bench_add_sample(result, done.generation.generated - 1, done.generation.generation_seconds);
        json_put_integer(result, "draft_n", done.generation.drafted);
        json_put_integer(result, "draft_n_accepted", done.generation.accepted);
        energy_put(result, NULL);
    }
    request_free(&r);
    json_object_put(body);
    return ok;
}

static void describe(const bench *b, json_object *result)
{
    const engine *e = b->engine;
    const capacity *c = &e->plan.capacity;
    buffer used = {0};
    for (int g = 0; g < e->plan.gpu_count; g++)
        if (share_has_work(&e->plan.gpus[g]))
            buffer_printf(&used, "%s%s", used.size ? "," : "", e->machine.gpus[g].name);
    json_put_string(result, "build_commit", "lagoon-" LAGOON_VERSION);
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
    json_put_bool(result, "use_mmap", e->plan.residence != RESIDENCE_COPIED);
    json_put(result, "plan", plan_to_json(e, NULL));
}

/* What a generated token must read: its weights, and the keys and values in use. */
static void add_share_of_bandwidth(const bench *b, test t, json_object *result)
{
    const engine *e = b->engine;
    const shape *s = &e->model.shape;
    size_t depth = (size_t)t.depth + (size_t)t.generation / 2, bytes = depth * plan_kv_bytes_per_token(e);
    bytes += min_size(depth, (size_t)s->window) * (size_t)(shape_sliding_layers(s) * s->kv_heads) *
             footprint_head_bytes(&e->plan.capacity);
    for (int i = 0; i <= e->plan.gpu_count; i++)
        bytes += plan_row_at(e, i).share->token_bytes;
    json_put_integer(result, "bytes_read_per_token", (int64_t)bytes);
    if (b->bandwidth > 0) {
        json_put_real(result, "bandwidth", b->bandwidth);
        json_put_real(result, "bandwidth_share",
                      (double)bytes * json_object_get_double(json_get(result, "avg_ts")) / b->bandwidth);
    }
}

static bool run_test(bench *b, const char *cell, test t, FILE *out, error *err)
{
    if (t.prompt + t.generation == 0 || (t.prompt && b->engine->draft))
        return true;
    json_object *result = bench_result(cell, t.prompt, t.generation, t.depth);
    bool ok = true;
    describe(b, result);
    for (int run = 0; ok && run < b->options->bench.repetitions; run++)
        ok = (b->engine->draft ? time_drafted : time_plain)(b, t, result, err);
    ok = gguf_check_unchanged(b->engine->file, err) && ok;
    if (ok && t.generation && !b->engine->draft)
        add_share_of_bandwidth(b, t, result);
    if (ok) {
        fprintf(out, "%s\n", json_object_to_json_string_ext(result, JSON_C_TO_STRING_PLAIN));
        fflush(out);
    }
    json_object_put(result);
    return ok;
}

static bool run_tests(bench *b, const char *cell, int depth, FILE *out, error *err)
{
    const options *o = b->options;
    engine *e = b->engine;
    b->bandwidth = o->bench.bandwidth * 1e9;
    if (b->bandwidth == 0 && !plan_uses_gpu(&e->plan)) {
        cpu_measure(&e->machine, &e->kernels, e->pool, e->plan.capacity.threads);
        b->bandwidth = e->machine.read_rate;
    }
    bool ok = e->draft || feed(b, min_int(e->plan.capacity.context, 32), e->plan.capacity.step_rows, false,
                               err); /* a warm-up */
    for (int i = 0; ok && i < o->bench.prompts.count; i++)
        ok = run_test(b, cell, (test){o->bench.prompts.values[i], 0, depth}, out, err);
    for (int i = 0; ok && i < o->bench.generations.count; i++)
        ok = run_test(b, cell, (test){0, o->bench.generations.values[i], depth}, out, err);
    return ok;
}

bool bench_cell(const options *o, const char *cell, int depth, FILE *out, error *err)
{
    chat_options chosen = o->chat;
    bool drafts = chosen.engine.draft.path != NULL;
    int context = depth + max_int(list_largest(&o->bench.prompts), list_largest(&o->bench.generations)) +
                  (drafts ? DRAFT_TASK_ROOM : 0);
    bench b = {.options = o};
    chosen.engine.plan.context = context;
    chosen.cache.disk_mib = 0;
    chosen.speculation.by_lookup = false;
    bool ok = drafts ? chat_open(&b.chat, &chosen, err)
                     : (b.chat.engine = engine_open(&chosen.engine, err)) != NULL;
    b.engine = b.chat.engine;
    if (ok && !drafts)
        engine_describe(b.engine);
    b.tokens = ok ? calloc((size_t)b.engine->plan.capacity.step_rows, sizeof *b.tokens) : NULL;
    ok = ok &&
         (b.engine->plan.capacity.context >= context ||
          fail(err, "%s: the tests need a context of %d tokens", chosen.engine.path, context)) &&
         (b.tokens || out_of_memory(err)) && engine_load(b.engine, err) &&
         run_tests(&b, cell, depth, out, err);
    free(b.tokens);
    chat_close(&b.chat);
    return ok;
}
