/* report.c - usage, timings, logprobs and envelopes, under the names that OpenAI and
 * llama-server give them. */
#include "server/report.h"

#include <assert.h>
#include <math.h>

generation_result report_totals(const exchange *x)
{
    generation_result all = {0};
    for (const choice *c = x->choices; c < x->choices + x->choice_count; c++) {
        if (c->request == &c->own_request) {
            all.cached += c->so_far.cached;
            all.computed += c->so_far.computed;
            all.prompt_seconds += c->so_far.prompt_seconds;
        }
        all.generated += c->so_far.generated;
        all.drafted += c->so_far.drafted;
        all.accepted += c->so_far.accepted;
        all.generation_seconds = fmax(all.generation_seconds, c->so_far.generation_seconds);
    }
    return all;
}

void report_usage(json_object *into, const exchange *x)
{
    generation_result g = report_totals(x);
    json_object *usage = json_put_object(into, "usage");
    json_put_integer(usage, "prompt_tokens", g.cached + g.computed);
    json_put_integer(usage, "completion_tokens", g.generated);
    json_put_integer(usage, "total_tokens", g.cached + g.computed + g.generated);
    json_put_integer(json_put_object(usage, "prompt_tokens_details"), "cached_tokens", g.cached);
    int reasoning = 0;
    for (int i = 0; i < x->choice_count; i++) {
        assert(x->choices[i].ended);
        reasoning += x->choices[i].reply.reasoning_tokens;
    }
    if (!x->protocol->raw)
        json_put_integer(json_put_object(usage, "completion_tokens_details"), "reasoning_tokens", reasoning);
}

/* A rate can divide by zero, for which json_put_real writes 0. */
void report_timings(json_object *into, const generation_result *g)
{
    int decoded = g->generated > 0 ? g->generated - 1 : 0; /* the first token comes from the prompt's step */
    json_object *times = json_put_object(into, "timings");
    json_put_integer(times, "cache_n", g->cached);
    json_put_integer(times, "prompt_n", g->computed);
    json_put_real(times, "prompt_ms", 1e3 * g->prompt_seconds);
    json_put_real(times, "prompt_per_token_ms", 1e3 * g->prompt_seconds / g->computed);
    json_put_real(times, "prompt_per_second", g->computed / g->prompt_seconds);
    json_put_integer(times, "predicted_n", g->generated);
    json_put_real(times, "predicted_ms", 1e3 * g->generation_seconds);
    json_put_real(times, "predicted_per_token_ms", 1e3 * g->generation_seconds / decoded);
    json_put_real(times, "predicted_per_second", decoded / g->generation_seconds);
    json_put_integer(times, "draft_n", g->drafted);
    json_put_integer(times, "draft_n_accepted", g->accepted);
}

void report_outcome(json_object *into, const exchange *x)
{
    generation_result all = report_totals(x);
    guard_set used = 0;
    report_timings(into, &all);
    for (int i = 0; i < x->choice_count; i++) {
        assert(x->choices[i].ended); /* until then its reply is the engine's thread's */
        used |= x->choices[i].reply.guards_used;
    }
    if (used)
        json_put(into, "guards", guards_to_json(used));
}

void report_progress(json_object *into, const choice *c)
{
    json_object *done = json_put_object(into, "prompt_progress");
    json_put_integer(done, "total", token_count(&c->request->tokens));
    json_put_integer(done, "cache", c->so_far.cached);
    json_put_integer(done, "processed", c->so_far.cached + c->so_far.computed);
    json_put_integer(done, "time_ms", (int64_t)(1e3 * c->so_far.prompt_seconds));
}

span report_token_text(const choice *c, int token)
{
    const vocabulary *v = tokenizer_vocabulary(c->exchange->service->chat->tokenizer);
    return vocabulary_ends_turn(v, token) ? span_of("") : vocabulary_bytes(v, token);
}

/* Writes a token's entry without its closing brace. Here `token.logit` is the logarithm of a probability. */
static void write_token(buffer *out, const choice *c, sample_candidate token)
{
    span text = report_token_text(c, token.token);
    bool as_probability = c->request->logprobs_of_draw;
    buffer_puts(out, "{\"id\": ");
    json_write_integer(out, token.token);
    buffer_puts(out, ", \"token\": ");
    json_write_text(out, text);
    buffer_puts(out, ", \"bytes\": ");
    json_write_bytes(out, text);
    buffer_puts(out, as_probability ? ", \"prob\": " : ", \"logprob\": ");
    json_write_real(out, as_probability ? expf(token.logit) : token.logit);
}

/* Each token's entry is written at once. As a tree, its alternatives would take json-c 80 KiB. */
json_object *report_logprobs(choice *c)
{
    int first = c->logprobs_sent;
    buffer entry = {0};
    c->logprobs_sent = BUFFER_COUNT(&c->logprobs, token_logprobs);
    json_object *list = c->request->alternatives == NO_LOGPROBS ? NULL : json_new_array();
    for (int i = first; list && i < c->logprobs_sent; i++) {
        const token_logprobs *logprobs = &BUFFER_ITEMS(&c->logprobs, token_logprobs)[i];
        buffer_truncate(&entry, 0);
        write_token(&entry, c, logprobs->chosen);
        buffer_puts(&entry, c->request->logprobs_of_draw ? ", \"top_probs\": [" : ", \"top_logprobs\": [");
        for (int rank = 0; rank < logprobs->count; rank++) {
            buffer_puts(&entry, rank ? ", " : "");
            write_token(&entry, c, logprobs->likeliest[rank]);
            buffer_puts(&entry, "}");
        }
        buffer_puts(&entry, "]}");
        json_push(list, json_new_written(buffer_span(&entry)));
    }
    buffer_free(&entry);
    return list;
}

json_object *report_settings(const sampling *s, int max_tokens)
{
    json_object *settings = json_new_object();
    json_put_integer(settings, "n_predict", max_tokens);
    json_put_integer(settings, "max_tokens", max_tokens);
    json_put_integer(settings, "seed", s->seed);
    json_put_real(settings, "temperature", s->temperature);
    json_put_integer(settings, "top_k", s->top_k);
    json_put_real(settings, "top_p", s->top_p);
    json_put_real(settings, "min_p", s->min_p);
    json_put_integer(settings, "repeat_last_n", s->penalty_window);
    json_put_real(settings, "repeat_penalty", s->repeat_penalty);
    json_put_real(settings, "presence_penalty", s->presence_penalty);
    json_put_real(settings, "frequency_penalty", s->frequency_penalty);
    json_put_real(settings, "dry_multiplier", s->dry.multiplier);
    json_put_real(settings, "dry_base", s->dry.base);
    json_put_integer(settings, "dry_allowed_length", s->dry.allowed_length);
    json_put_integer(settings, "dry_penalty_last_n", s->dry.window);
    return settings;
}

json_object *report_envelope(const exchange *x, const char *object)
{
    json_object *envelope = json_new_object();
    json_put_string(envelope, "id", x->id);
    json_put_string(envelope, "object", object);
    json_put_integer(envelope, "created", x->created);
    json_put_text(envelope, "model", x->model);
    json_put_string(envelope, "system_fingerprint", "lagoon-" LAGOON_VERSION);
    json_put_array(envelope, "choices");
    return envelope;
}

json_object *report_choice(json_object *envelope, const choice *c, const char *finish)
{
    json_object *entry = json_push_object(json_get(envelope, "choices"));
    json_put_integer(entry, "index", c->index);
    json_put(entry, "finish_reason", finish ? json_new_string(finish) : NULL);
    return entry;
}

void report_last_chunk(exchange *x, json_object *chunk)
{
    for (int i = 0; i < x->choice_count; i++)
        if (!x->choices[i].ended || x->choices[i].reply.failed) {
            exchange_send(x, chunk);
            return;
        }
    if (x->with_usage) {
        json_object *usage_chunk = report_envelope(x, json_text(json_get(chunk, "object")).data);
        exchange_send(x, chunk);
        report_usage(usage_chunk, x);
        chunk = usage_chunk;
    }
    report_outcome(chunk, x);
    exchange_send(x, chunk);
    buffer_puts(&x->unsent, "data: [DONE]\n\n");
}
