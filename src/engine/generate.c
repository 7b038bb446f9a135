#include "engine/generate.h"

#include "base/clock.h"
#include "base/numbers.h"

static bool is_cancelled(const generation *g, generation_result *result)
{
    if (g->cancel && atomic_load(g->cancel))
        result->end = END_CANCELLED;
    return result->end == END_CANCELLED;
}

static bool prefill(engine *e, const generation *g, generation_result *result, error *err)
{
    int common = 0; /* the last token is always evaluated, for its logits */
    while (g->reuse && common < min_int(e->length, g->prompt_length - 1) &&
           e->tokens[common] == g->prompt[common])
        common++;
    if (is_cancelled(g, result))
        return true;
    result->cached = engine_rewind(e, common);
    while (e->length < g->prompt_length && !is_cancelled(g, result)) {
        int left = g->prompt_length - e->length, count = min_int(left, e->plan.capacity.step_rows);
        if (!engine_step(e, g->prompt + e->length, count, count == left, e->logits, err))
            return false;
        result->computed += count;
    }
    return true;
}

static bool decode(engine *e, const generation *g, sampler *s, generation_result *result, error *err)
{
    int room = e->plan.capacity.context - g->prompt_length;
    int limit = g->max_tokens == NO_LIMIT ? room : min_int(g->max_tokens, room);
    while (result->generated < limit && !is_cancelled(g, result)) {
        int token;
        if (!sampler_pick(s, e->logits, e->tokens, e->length, &token, err)) {
            engine_rewind(e, 0); /* the cache may hold what caused it */
            return false;
        }
        result->generated++;
        if (!g->accept(g->context, token)) {
            result->end = END_STOPPED;
            break;
        }
        if (result->generated < limit && !engine_step(e, &token, 1, 1, e->logits, err))
            return false;
    }
    return true;
}

bool generate(engine *e, const generation *g, generation_result *result, error *err)
{
    sampler s;
    *result = (generation_result){.end = END_LIMIT};
    if (!sampler_open(&s, &g->sampling, e->model.shape.vocabulary, err))
        return false;
    double started = clock_seconds();
    bool ok = prefill(e, g, result, err);
    double prefilled = clock_seconds();
    ok = ok && decode(e, g, &s, result, err);
    result->prompt_seconds = prefilled - started;
    result->generation_seconds = clock_seconds() - prefilled;
    sampler_close(&s);
    return ok;
}
