/* bench_remote.c - timing another server from outside, by when the pieces of a streamed reply arrive.
 *
 * Every prompt is random words from its start, so that no cache has it. One request gives two results:
 * prefill until the first token, and decode from there on. A depth is only a longer prompt. */
#include "base/numbers.h"
#include "cli/bench.h"
#include "measure/energy.h"

#include <math.h>

/* The length of the prompt that shows how many tokens the server makes of a word. */
#define SAMPLE_WORDS 200

static const char *const WORDS[] = {"the",  "value", "of",   "each", "file", "is",  "read", "and",
                                    "then", "a",     "test", "runs", "with", "new", "data", "in"};

static bool ask(const bench_options *o, json_object *record, int words, int tokens, timed_reply *out,
                error *err)
{
    rng random = {random_entropy()};
    buffer text = {0};
    for (int i = 0; i < words; i++)
        buffer_printf(&text, "%s ", WORDS[rng_below(&random, COUNT_OF(WORDS))]);
    buffer_puts(&text, "\nWrite a long story.");
    json_object *body = json_new_object(), *question = json_push_object(json_put_array(body, "messages"));
    json_share(body, "model", record, "model");
    json_put_string(question, "role", "user");
    json_put_text(question, "content", buffer_span(&text));
    json_put_integer(body, "max_tokens", tokens);
    json_put_bool(body, "ignore_eos", true);
    json_put_bool(body, "cache_prompt", false);
    bool ok = client_time(&o->remote, body, out, err);
    json_object_put(body);
    buffer_free(&text);
    return ok;
}

/* Tests keep the names that were asked for, so that runs compare; the counts beside them are the server's. */
static bool run_test(const bench_options *o, json_object *record, int words, json_object *prefill,
                     json_object *decode, error *err)
{
    int tokens = max_int(list_largest(&o->generations), 8), generated = 0;
    double waited = 0;
    timed_reply r = {0};
    meter *m = meter_start(o->record.meter);
    bool ok = true;
    for (int run = 1; run <= o->repetitions; run++) {
        ok = ask(o, record, words, tokens, &r, err);
        if (!ok)
            break;
        bench_add_sample(prefill, r.prompt_tokens - r.cached_tokens, r.first_seconds);
        if (r.last_seconds > r.first_seconds)
            bench_add_sample(decode, r.completion_tokens - 1, r.last_seconds - r.first_seconds);
        waited += r.first_seconds;
        json_put_real(prefill, "first_token_seconds", waited / run);
        generated += r.completion_tokens;
    }
    double joules = energy_put(decode, meter_stop(m));
    if (joules >= 0 && generated)
        json_put_real(decode, "joules_per_token", joules / generated);
    json_put_integer(prefill, "n_prompt", r.prompt_tokens - r.cached_tokens);
    json_put_integer(prefill, "n_depth", r.cached_tokens);
    json_put_integer(decode, "n_gen", r.completion_tokens);
    json_put_integer(decode, "n_depth", r.prompt_tokens);
    return ok;
}

bool bench_remote(const bench_options *o, json_object *record, error *err)
{
    timed_reply bare, sample; /* with no words, to count the template's tokens, and with SAMPLE_WORDS */
    if (!client_introduce(&o->remote, record, o->record.path && !o->record.weights, err) ||
        !ask(o, record, 0, 8, &bare, err) || !ask(o, record, SAMPLE_WORDS, 8, &sample, err))
        return false;
    if (!o->json)
        bench_print_header(!o->plain_table);
    double tokens_per_word = fmax((double)(sample.prompt_tokens - bare.prompt_tokens) / SAMPLE_WORDS, 0.1);
    for (int d = 0; d < o->depths.count; d++)
        for (int p = 0; p < o->prompts.count; p++) {
            int length = max_int(o->depths.values[d] + o->prompts.values[p], 1);
            json_object *pair[] = {bench_result("", length, 0, 0),
                                   bench_result("", 0, max_int(list_largest(&o->generations), 8), length)};
            bool ok = run_test(o, record, max_int((int)((length - bare.prompt_tokens) / tokens_per_word), 8),
                               pair[0], pair[1], err);
            bool wanted[] = {o->prompts.values[p] > 0, list_largest(&o->generations) > 0};
            for (int i = 0; i < COUNT_OF(pair); i++) {
                if (!wanted[i]) {
                    json_object_put(pair[i]);
                    continue;
                }
                if (!ok || !json_get(pair[i], "avg_ts")) {
                    json_put_string(pair[i], "error", ok ? "the reply came in one piece" : err->message);
                    json_put_array(pair[i], "samples_ts");
                }
                if (json_push(json_get(record, "results"), pair[i]) && !o->json)
                    bench_print_row(pair[i], !o->plain_table);
            }
        }
    return true;
}
