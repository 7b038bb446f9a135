/* sampler.c - a draw lists candidates, cuts the list, and picks from what is left by weight.
 *
 * There are three ways to make the list, by how many top-k keeps. A few are found by insertion, in one scan.
 * More are found by radix selection. With no top-k, the list takes every logit above a bound that top-p and
 * min-p give. */
#include "engine/sampler.h"

#include "base/finite.h"
#include "base/numbers.h"
#include "base/shortage.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

/* A list up to this long is sorted before the draw. The distribution is the same in any order, but in sorted
 * order a seed's token is least likely to change when the logits do, as they do between devices. */
#define SHORT_LIST 256
/* Beyond any logit, yet so far from FLT_MAX that many biases on one token stay finite. */
#define GREATEST_BIAS 1e9

bool sampler_open(sampler *s, const sampling *settings, int vocabulary, error *err)
{
    *s = (sampler){
        .settings = *settings,
        .random = {seed_is_random(settings->seed) ? random_entropy() : mix_bits((uint64_t)settings->seed)},
        .vocabulary = vocabulary,
        .counts = calloc((size_t)vocabulary, sizeof *s->counts)};
    if (s->counts && candidates_open(&s->kept, vocabulary))
        return true;
    sampler_close(s);
    return out_of_memory(err);
}

void sampler_close(sampler *s)
{
    candidates_close(&s->kept);
    free(s->counts);
    *s = (sampler){0};
}

sample_candidate sampler_bias(int token, double amount)
{
    return (sample_candidate){token, (float)fmax(fmin(amount, GREATEST_BIAS), -GREATEST_BIAS)};
}

bool logits_are_finite(const float *logits, int vocabulary, error *err)
{
    return all_finite(logits, (size_t)vocabulary) ||
           fail(err, "the model gave logits that are not finite; its weights may be corrupt");
}

/* Counts each token of the window, and then penalises it at its first appearance, which clears its count. */
static void apply_penalties(sampler *s, float *logits, const int *history, int length)
{
    const sampling *c = &s->settings;
    int first = c->penalty_window >= 0 && length > c->penalty_window ? length - c->penalty_window : 0;
    for (int i = first; i < length; i++)
        s->counts[history[i]]++;
    for (int i = first; i < length; i++) {
        int token = history[i], count = s->counts[token];
        if (count == 0)
            continue;
        double logit = logits[token];
        logit = logit > 0 ? logit / c->repeat_penalty : logit * c->repeat_penalty;
        logit -= count * c->frequency_penalty + c->presence_penalty;
        logits[token] = (float)fmax(fmin(logit, FLT_MAX), -FLT_MAX);
        s->counts[token] = 0;
    }
}

void sampler_adjust(sampler *s, float *logits, const int *history, int length, const struct vocabulary *texts)
{
    const sampling *c = &s->settings;
    for (int i = 0; i < c->bias_count; i++)
        logits[c->biases[i].token] += c->biases[i].logit;
    if (c->repeat_penalty != 1 || c->frequency_penalty != 0 || c->presence_penalty != 0)
        apply_penalties(s, logits, history, length);
    dry_penalise(&c->dry, texts, history, length, logits, s->counts);
}

/* Writes the `wanted` likeliest tokens that the filter allows to `best`, in order, and returns how many there
 * are. It keeps them sorted while it scans, so it suits a short list. The filter, which may be NULL, is asked
 * only about tokens that would enter the list. */
static int list_best(sample_candidate *best, int wanted, const float *logits, int vocabulary,
                     const token_filter *filter)
{
    assert(wanted > 0);
    int count = 0;
    float least = -INFINITY;
    for (int token = logits_next_from(logits, vocabulary, 0, least); token < vocabulary;
         token = logits_next_from(logits, vocabulary, token + 1, least)) {
        if (filter && !filter->allows(filter->context, token))
            continue;
        count = min_int(count + 1, wanted); /* a full list loses its last */
        int at = count - 1;
        for (; at > 0 && logits[token] > best[at - 1].logit; at--)
            best[at] = best[at - 1];
        best[at] = (sample_candidate){token, logits[token]};
        if (count == wanted)
            least = nextafterf(best[wanted - 1].logit, INFINITY);
    }
    return count;
}

static int top_k_of(const sampler *s)
{
    const sampling *c = &s->settings;
    if (c->temperature <= 0)
        return 1;
    return c->top_k > 0 ? min_int(c->top_k, s->vocabulary) : s->vocabulary;
}

/* The logit that has this share of the peak's probability. */
static float logit_with_share(float peak, double share)
{
    return share > 0 ? (float)(peak + log(fmin(share, 1))) : -FLT_MAX;
}

static int draw_from_kept(sampler *s, float peak)
{
    if (s->kept.count == 1)
        return s->kept.list[0].token;
    if (s->kept.count <= SHORT_LIST)
        candidates_sort(&s->kept);
    double total = candidates_weigh(&s->kept, (weighing){peak, s->settings.temperature});
    return candidates_token_at(&s->kept, rng_uniform(&s->random) * total);
}

/* Applies top-p and min-p to the list that top-k has left, and draws. -1 if that list is empty. */
static int draw_from_top_k(sampler *s)
{
    const sampling *c = &s->settings;
    if (s->kept.count == 0)
        return -1;
    float peak = candidates_peak(&s->kept);
    if (c->top_p < 1)
        candidates_keep_weight(&s->kept, c->top_p * candidates_weigh(&s->kept, (weighing){peak, 1}));
    candidates_drop_below(&s->kept, logit_with_share(peak, c->min_p));
    return draw_from_kept(s, peak);
}

/* For no top-k. Both top-p and min-p keep the likeliest, so min-p can go first and shorten the list, as long
 * as top-p's share is still one of the whole vocabulary's weight. */
static int draw_from_vocabulary(sampler *s, const float *logits)
{
    const sampling *c = &s->settings;
    weighing plain = {logits_peak(logits, s->vocabulary), 1};
    double total = c->top_p < 1 ? logits_total_weight(logits, s->vocabulary, plain) : 0;
    /* The tokens with less than this weight, however many, together weigh less than what top-p leaves out. */
    double negligible = (1 - c->top_p) * total / s->vocabulary;
    candidates_list_from(&s->kept, logits, s->vocabulary,
                         logit_with_share(plain.peak, fmax(c->min_p, negligible)));
    if (c->top_p < 1) {
        candidates_weigh(&s->kept, plain);
        candidates_keep_weight(&s->kept, c->top_p * total);
    }
    return draw_from_kept(s, plain.peak);
}

int sampler_draw(sampler *s, const float *logits, const token_filter *filter)
{
    int wanted = filter ? min_int(top_k_of(s), MAX_FILTERED_CANDIDATES) : top_k_of(s);
    if (wanted <= MAX_FILTERED_CANDIDATES)
        s->kept.count = list_best(s->kept.list, wanted, logits, s->vocabulary, filter);
    else if (wanted < s->vocabulary)
        candidates_list_likeliest(&s->kept, logits, s->vocabulary, wanted);
    else
        return draw_from_vocabulary(s, logits);
    return draw_from_top_k(s);
}

int sampler_draw_among(sampler *s, const float *logits, const int *tokens, int count)
{
    assert(count >= 0 && count <= s->vocabulary);
    for (int i = 0; i < count; i++)
        s->kept.list[i] = (sample_candidate){tokens[i], logits[tokens[i]]};
    s->kept.count = count;
    candidates_sort(&s->kept);
    s->kept.count = min_int(count, top_k_of(s));
    return draw_from_top_k(s);
}

void logprobs_of_logits(token_logprobs *out, const float *logits, int vocabulary, int token, int wanted)
{
    assert(wanted <= MAX_ALTERNATIVES && token >= 0 && token < vocabulary);
    /* At least one is listed, since the likeliest gives the peak. */
    out->count = min_int(list_best(out->likeliest, max_int(wanted, 1), logits, vocabulary, NULL), wanted);
    float peak = out->likeliest[0].logit;
    float offset = (float)(peak + log(logits_total_weight(logits, vocabulary, (weighing){peak, 1})));
    out->chosen = (sample_candidate){token, logits[token] - offset};
    for (int i = 0; i < out->count; i++)
        out->likeliest[i].logit -= offset;
}

void logprobs_of_draw(token_logprobs *out, sampler *s, int token, int wanted)
{
    assert(wanted <= MAX_ALTERNATIVES);
    candidate_list *kept = &s->kept;
    /* A temperature of 0 leaves one candidate, and cannot be divided by. */
    weighing how = {candidates_peak(kept), kept->count > 1 ? s->settings.temperature : 1};
    double offset = log(candidates_weigh(kept, how));
    *out = (token_logprobs){.chosen = {token, 0}, .count = min_int(wanted, kept->count)};
    for (const sample_candidate *one = kept->list; one < kept->list + kept->count; one++)
        if (one->token == token)
            out->chosen.logit = (float)((one->logit - how.peak) / how.temperature - offset);
    candidates_keep_likeliest(kept, out->count);
    candidates_sort(kept);
    for (int i = 0; i < out->count; i++)
        out->likeliest[i] = (sample_candidate){
            kept->list[i].token, (float)((kept->list[i].logit - how.peak) / how.temperature - offset)};
}
