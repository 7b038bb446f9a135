#include "engine/sampler.h"

#include "base/finite.h"
#include "base/numbers.h"
#include "base/shortage.h"

#include <math.h>
#include <stdlib.h>

/* Up to this top-k, keeping a sorted list while scanning beats sorting the vocabulary. */
#define SHORT_LIST 256

bool sampler_open(sampler *s, const sampling *settings, int vocabulary, error *err)
{
    *s = (sampler){
        .settings = *settings,
        .random = {settings->seed == SEED_RANDOM ? random_entropy() : mix_bits((uint64_t)settings->seed)},
        .vocabulary = vocabulary,
        .candidates = malloc((size_t)vocabulary * sizeof *s->candidates),
        .counts = calloc((size_t)vocabulary, sizeof *s->counts)};
    if (s->candidates && s->counts)
        return true;
    sampler_close(s);
    return out_of_memory(err);
}

void sampler_close(sampler *s)
{
    free(s->candidates);
    free(s->counts);
    *s = (sampler){0};
}

bool logits_are_finite(const float *logits, int vocabulary, error *err)
{
    return all_finite(logits, (size_t)vocabulary) ||
           fail(err, "the model gave logits that are not finite; its weights may be corrupt");
}

void sampler_adjust(sampler *s, float *logits, const int *history, int length)
{
    const sampling *c = &s->settings;
    for (int i = 0; i < c->bias_count; i++)
        logits[c->biases[i].token] += c->biases[i].logit;
    int first = c->penalty_window >= 0 && length > c->penalty_window ? length - c->penalty_window : 0;
    for (int i = first; i < length; i++)
        s->counts[history[i]]++;
    for (int i = first; i < length; i++) {
        int token = history[i], count = s->counts[token];
        if (count == 0)
            continue;
        double logit = logits[token];
        logit = logit > 0 ? logit / c->repeat_penalty : logit * c->repeat_penalty;
        logits[token] = (float)(logit - count * c->frequency_penalty - c->presence_penalty);
        s->counts[token] = 0;
    }
}

static int likeliest_first(const void *a, const void *b)
{
    const sample_candidate *left = a, *right = b;
    if (left->logit != right->logit)
        return left->logit > right->logit ? -1 : 1;
    return left->token - right->token;
}

static bool passes(const token_filter *filter, int token)
{
    return !filter || filter->allows(filter->context, token);
}

static int list_best(sample_candidate *best, int wanted, const float *logits, int vocabulary,
                     const token_filter *filter)
{
    int count = 0;
    for (int token = 0; token < vocabulary; token++) {
        if ((count == wanted && logits[token] <= best[wanted - 1].logit) || !passes(filter, token))
            continue;
        int at = count < wanted ? count++ : wanted - 1;
        for (; at > 0 && logits[token] > best[at - 1].logit; at--)
            best[at] = best[at - 1];
        best[at] = (sample_candidate){token, logits[token]};
    }
    return count;
}

static int top_k_of(const sampler *s)
{
    const sampling *c = &s->settings;
    return c->temperature <= 0 ? 1 : c->top_k > 0 && c->top_k < s->vocabulary ? c->top_k : s->vocabulary;
}

/* Lists the top-k candidates. They are sorted, unless nothing will cut the list. */
static int apply_top_k(sampler *s, const float *logits, const token_filter *filter)
{
    const sampling *c = &s->settings;
    int wanted = filter ? min_int(top_k_of(s), MAX_FILTERED_CANDIDATES) : top_k_of(s);
    if (wanted <= SHORT_LIST)
        return list_best(s->candidates, wanted, logits, s->vocabulary, filter);
    int count = 0;
    for (int token = 0; token < s->vocabulary; token++)
        s->candidates[count++] = (sample_candidate){token, logits[token]};
    if (wanted < count || c->top_p < 1)
        qsort(s->candidates, (size_t)count, sizeof *s->candidates, likeliest_first);
    return min_int(wanted, count);
}

static double weight(const sample_candidate *c, double peak, double temperature)
{
    return exp(((double)c->logit - peak) / temperature);
}

static double total_weight(const sample_candidate *list, int count, double peak, double temperature)
{
    double total = 0;
    for (int i = 0; i < count; i++)
        total += weight(&list[i], peak, temperature);
    return total;
}

/* The shortest start of the list that has the given share of its weight; at least one candidate. */
static int start_with_share(const sample_candidate *list, int count, double share, double peak,
                            double temperature)
{
    double missing = share * total_weight(list, count, peak, temperature);
    int taken = 0;
    do
        missing -= weight(&list[taken++], peak, temperature);
    while (missing > 0 && taken < count);
    return taken;
}

/* From the top-k candidates. */
static int draw_from_list(sampler *s, int count)
{
    const sampling *c = &s->settings;
    sample_candidate *list = s->candidates;
    if (count == 0)
        return -1;
    double peak = -INFINITY;
    for (int i = 0; i < count; i++)
        peak = fmax(peak, list[i].logit);
    if (c->top_p < 1)
        count = start_with_share(list, count, c->top_p, peak, 1);
    s->kept = 0;
    for (int i = 0; i < count; i++)
        if (c->min_p <= 0 || weight(&list[i], peak, 1) >= c->min_p)
            list[s->kept++] = list[i];
    return list[s->kept > 1
                    ? start_with_share(list, s->kept, rng_uniform(&s->random), peak, c->temperature) - 1
                    : 0]
        .token;
}

int sampler_draw(sampler *s, const float *logits, const token_filter *filter)
{
    return draw_from_list(s, apply_top_k(s, logits, filter));
}

int sampler_draw_among(sampler *s, const float *logits, const int *tokens, int count)
{
    for (int i = 0; i < count; i++)
        s->candidates[i] = (sample_candidate){tokens[i], logits[tokens[i]]};
    qsort(s->candidates, (size_t)count, sizeof *s->candidates, likeliest_first);
    return draw_from_list(s, min_int(count, top_k_of(s)));
}

void odds_of_logits(token_odds *out, const float *logits, int vocabulary, int token, int wanted)
{
    out->count = min_int(list_best(out->likeliest, max_int(wanted, 1), logits, vocabulary, NULL), wanted);
    double peak = out->likeliest[0].logit, total = 0;
    for (int i = 0; i < vocabulary; i++)
        total += expf(logits[i] - (float)peak);
    float offset = (float)(peak + log(total));
    out->chosen = (sample_candidate){token, logits[token] - offset};
    for (int i = 0; i < out->count; i++)
        out->likeliest[i].logit -= offset;
}

void odds_of_draw(token_odds *out, sampler *s, int token, int wanted)
{
    sample_candidate *list = s->candidates;
    qsort(list, (size_t)s->kept, sizeof *list, likeliest_first);
    double temperature = s->kept > 1 ? s->settings.temperature : 1, peak = list[0].logit;
    double total = total_weight(list, s->kept, peak, temperature);
    *out = (token_odds){.chosen = {token, 0}, .count = min_int(wanted, s->kept)};
    for (int i = 0; i < s->kept; i++) {
        sample_candidate one = {list[i].token, (float)((list[i].logit - peak) / temperature - log(total))};
        if (i < out->count)
            out->likeliest[i] = one;
        if (one.token == token)
            out->chosen = one;
    }
}
