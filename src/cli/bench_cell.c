/* bench_cell.c - times every test of one cell at one depth, in a child process that owns the engine.
 *
 * Tests are llama-bench's: a prompt, or tokens one at a time, after `depth` tokens of context. Each run is a
 * request, timed from when the scheduler gets it until it has let go of its slot. So the time has all that
 * the server's engine thread spends on one: the steps, the sampler, and copying pages to the prompt cache. */
#include "base/clock.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/bench.h"
#include "device/cpu/cpu.h"
#include "measure/energy.h"
#include "server/plan_report.h"

/* A draft can be judged only on a real reply. */
#define DRAFT_TASK "Write a C function that parses an ISO 8601 date, with tests."
#define DRAFT_TASK_ROOM 512 /* tokens of context for it, once rendered */
#define WARM_UP_TOKENS 32

typedef struct {
    int prompt, generation, depth; /* one of the first two is 0 */
} test;

typedef struct {
    const bench_options *options;
    chat chat;
    engine *engine; /* the chat's */
    bench_text text;
    size_t read;      /* tokens of the text, beyond the depth, that earlier runs have had */
    int runs;         /* so far; also the seed */
    double bandwidth; /* bytes a second; 0 if it is not known */
} bench;

static void add_text(const bench *b, buffer *tokens, size_t first, int count)
{
    for (size_t at = first; at < first + (size_t)count; at++)
        buffer_append(tokens, &(int){bench_text_token(&b->text, at)}, sizeof(int));
}

static void ignore_part(void *context, reply_part part, span text)
{
    (void)context;
    (void)part;
    (void)text;
}

/* Continues the tokens, with the server's default sampler. Always in one slot, which then keeps the depth. */
static bool complete(bench *b, const buffer *tokens, int generated, generation_result *out, error *err)
{
    json_object *body = json_new_object();
    json_put_integer(body, "max_tokens", generated);
    json_put_integer(body, "seed", b->runs);
    json_put_integer(body, "id_slot", 0);
    json_put_bool(body, "ignore_eos", true);
    request r;
    reply_result done = {0};
    bool ok = request_read(&r, body, read_completion_request, &b->chat.defaults, b->chat.tokenizer, err);
    buffer_add(&r.tokens, buffer_span(tokens));
    ok = ok && no_shortage(err) && chat_reply(&b->chat, &r, (reply_sink){ignore_part}, NULL, &done, err);
    *out = done.generation;
    request_free(&r);
    json_object_put(body);
    return ok;
}

/* Stops the meter, and updates the mean energy for a token. The mean is over all repetitions, so one without
 * a reading removes it. */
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

/* The text goes on from where the last run left it, but a token that counts the runs comes first, so that the
 * prompt cache has none of it. */
static void add_new_text(bench *b, buffer *tokens, int depth, int count)
{
    buffer_append(tokens, &(int){b->runs % b->text.vocabulary}, sizeof(int));
    add_text(b, tokens, (size_t)depth + b->read, count - 1);
    b->read += (size_t)count;
}

/* One repetition. The depth is evaluated first, untimed, so that the timed request finds it in the slot. A
 * prompt's last step yields a token, and a reply's first step reads one: both tests take a step for each
 * token that they count, and no other. */
static bool time_plain(bench *b, test t, json_object *result, error *err)
{
    buffer tokens = {0};
    generation_result done;
    b->runs++;
    add_text(b, &tokens, 0, t.depth);
    bool ok = t.depth == 0 || complete(b, &tokens, 0, &done, err);
    if (t.prompt)
        add_new_text(b, &tokens, t.depth, t.prompt);
    else
        add_text(b, &tokens, (size_t)t.depth, 1);
    meter *m = meter_start(b->options->record.meter);
    double started = clock_seconds();
    ok = ok && complete(b, &tokens, max_int(t.generation, 1), &done, err);
    if (ok) {
        bench_add_sample(result, done.computed + done.generated - 1, clock_seconds() - started);
        json_put_integer(result, "cache_n", done.cached);
        json_put_integer(result, "prompt_n", done.computed);
        json_put_integer(result, "predicted_n", done.generated);
    }
    add_energy(result, m, t.prompt + t.generation);
    buffer_free(&tokens);
    return ok;
}

/* One repetition with a draft model: a greedy reply to DRAFT_TASK, after the depth. Only the generation is
 * timed. The same tokens come first each time, so the cache has them. */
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
    add_text(b, &deep, 0, t.depth);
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

/* How many of the first layers were asked to keep their experts in RAM, which is what -ncmoe counts. */
static int leading_host_layers(const plan_request *asked, const shape *s)
{
    int layers = 0;
    while (layers < s->layer_count && asked->experts_on_host[layers])
        layers++;
    return layers;
}

static void describe(const bench *b, json_object *result)
{
    const engine *e = b->engine;
    const capacity *c = &engine_plan(e)->capacity;
    buffer used = {0};
    for (int g = 0; g < engine_plan(e)->gpu_count; g++)
        if (share_has_work(&engine_plan(e)->gpus[g]))
            buffer_printf(&used, "%s%s", used.size ? "," : "", engine_machine(e)->gpus[g].name);
    json_put_string(result, "build_commit", "lagoon-" LAGOON_VERSION);
    json_put_text(result, "backends", used.size ? buffer_span(&used) : span_of("CPU"));
    buffer_free(&used);
    json_put_string(result, "kernels", engine_kernels(e)->name);
    json_put_string(result, "model_filename", engine_file(e)->path);
    json_put_string(result, "model_type", family_name(shape_family(&engine_model(e)->shape, engine_file(e))));
    json_put_integer(result, "model_size", (int64_t)engine_file(e)->tensor_bytes);
    json_put_integer(result, "n_ubatch", c->step_rows);
    json_put_integer(result, "n_threads", c->threads);
    json_put_string(result, "type_k", type_find(c->kv_types[KV_KEYS])->name);
    json_put_string(result, "type_v", type_find(c->kv_types[KV_VALUES])->name);
    json_put_bool(result, "use_mmap", engine_plan(e)->residence != RESIDENCE_COPIED);
    json_put_integer(result, "n_cpu_moe",
                     leading_host_layers(&b->options->chat.engine.plan, &engine_model(e)->shape));
    json_put_string(result, "tokens", b->text.text.size ? "text" : "random");
    json_put(result, "plan", plan_to_json(e, NULL));
}

/* Compares the speed with the memory's limit. A generated token must read its weights, and the keys and
 * values in use, which are taken at the middle of the reply. */
static void add_share_of_bandwidth(const bench *b, test t, json_object *result)
{
    const engine *e = b->engine;
    const shape *s = &engine_model(e)->shape;
    size_t depth = (size_t)t.depth + (size_t)t.generation / 2, bytes = depth * plan_kv_bytes_per_token(e);
    bytes += min_size(depth, (size_t)s->window) * (size_t)(shape_sliding_layers(s) * s->kv_heads) *
             footprint_head_bytes(&engine_plan(e)->capacity);
    for (int i = 0; i <= engine_plan(e)->gpu_count; i++)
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
    if (t.prompt + t.generation == 0 || (t.prompt && engine_draft(b->engine)))
        return true;
    json_object *result = bench_result(cell, t.prompt, t.generation, t.depth);
    bool ok = true;
    describe(b, result);
    for (int run = 0; ok && run < b->options->repetitions; run++)
        ok = engine_draft(b->engine) ? time_drafted(b, t, result, err) : time_plain(b, t, result, err);
    ok = gguf_check_unchanged(engine_file(b->engine), err) && ok;
    blob_store *pages = b->chat.cache.pages;
    json_put_integer(result, "prompt_cache_bytes", pages ? (int64_t)blob_store_memory_bytes(pages) : 0);
    if (ok && t.generation && !engine_draft(b->engine))
        add_share_of_bandwidth(b, t, result);
    if (ok) {
        fprintf(out, "%s\n", json_object_to_json_string_ext(result, JSON_C_TO_STRING_PLAIN));
        fflush(out);
    }
    json_object_put(result);
    return ok;
}

static bool warm_up(bench *b, int depth, error *err)
{
    buffer tokens = {0};
    add_new_text(b, &tokens, depth, min_int(engine_plan(b->engine)->capacity.context - 1, WARM_UP_TOKENS));
    bool ok = complete(b, &tokens, 2, &(generation_result){0}, err);
    buffer_free(&tokens);
    return ok;
}

static bool run_tests(bench *b, const char *cell, int depth, FILE *out, error *err)
{
    const bench_options *o = b->options;
    engine *e = b->engine;
    b->bandwidth = o->bandwidth * 1e9;
    if (b->bandwidth == 0 && !plan_uses_gpu(engine_plan(e))) {
        plan_machine measured = *engine_machine(e);
        cpu_measure(&measured, engine_kernels(e), engine_pool(e), engine_plan(e)->capacity.threads);
        b->bandwidth = measured.read_rate;
    }
    bool ok = warm_up(b, depth, err);
    for (int i = 0; ok && i < o->prompts.count; i++)
        ok = run_test(b, cell, (test){o->prompts.values[i], 0, depth}, out, err);
    for (int i = 0; ok && i < o->generations.count; i++)
        ok = run_test(b, cell, (test){0, o->generations.values[i], depth}, out, err);
    return ok;
}

bool bench_cell(const bench_options *o, const char *cell, int depth, FILE *out, error *err)
{
    chat_options chosen = o->chat;
    int needed = depth + max_int(list_largest(&o->prompts), list_largest(&o->generations)) + 1 +
                 (chosen.engine.draft.path ? DRAFT_TASK_ROOM : 0);
    bench b = {.options = o};
    chosen.engine.plan.context = max_int(chosen.engine.plan.context, needed);
    chosen.cache.disk_mib = 0;            /* it would push out the user's own prompts */
    chosen.speculation.by_lookup = false; /* what that gains depends on the text alone */
    bool ok = chat_open(&b.chat, &chosen, err);
    b.engine = b.chat.engine;
    ok = ok &&
         (engine_plan(b.engine)->capacity.context >= needed ||
          fail(err, "%s: the tests need a context of %d tokens", chosen.engine.path, needed)) &&
         bench_text_open(&b.text, b.chat.tokenizer, err) && engine_load(b.engine, err) &&
         run_tests(&b, cell, depth, out, err);
    buffer_free(&b.text.text);
    chat_close(&b.chat);
    return ok;
}
