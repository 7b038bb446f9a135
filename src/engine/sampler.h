/* sampler.h - choosing a token from logits.
 *
 * The order is llama.cpp's: biases, penalties, DRY, top-k, top-p, min-p, and only then temperature. `logits`
 * is always [vocabulary].
 *
 * A reply owns one, with its scratch and random state. It is opened on the request's thread, and draws on the
 * engine's. */
#pragma once

#include "base/error.h"
#include "base/random.h"
#include "engine/candidates.h"
#include "engine/dry.h"

#define SEED_RANDOM (-1)

/* llama.cpp's seeds are unsigned, so its clients also send -1 as 4294967295. */
static inline bool seed_is_random(int64_t seed)
{
    return seed == SEED_RANDOM || seed == UINT32_MAX;
}

typedef struct {
    double temperature;  /* 0 takes the likeliest token */
    int top_k;           /* 0 keeps all */
    double top_p, min_p; /* a top_p of 1 and a min_p of 0 keep all */
    double repeat_penalty, presence_penalty, frequency_penalty;
    int penalty_window; /* how many recent tokens, the prompt's included, are penalised; -1 for all */
    int64_t seed;
    const sample_candidate *biases; /* [bias_count], added to the logits; borrowed */
    int bias_count;
    dry_settings dry;
} sampling;

/* poolside's settings for its own benchmarks. */
#define SAMPLING_DEFAULTS                                                                                    \
    ((sampling){.temperature = 1,                                                                            \
                .top_k = 20,                                                                                 \
                .top_p = 1,                                                                                  \
                .repeat_penalty = 1,                                                                         \
                .penalty_window = 64,                                                                        \
                .seed = SEED_RANDOM,                                                                         \
                .dry = DRY_DEFAULTS})

typedef struct {
    sampling settings;
    rng random;
    int vocabulary;
    candidate_list kept; /* those that the last draw chose among */
    int *counts;         /* [vocabulary]; all zero between calls */
} sampler;

bool sampler_open(sampler *s, const sampling *settings, int vocabulary, error *err);
void sampler_close(sampler *s);

/* An entry for `biases`. An amount of -INFINITY bans the token. */
sample_candidate sampler_bias(int token, double amount);

bool logits_are_finite(const float *logits, int vocabulary, error *err);

/* Applies the biases and the penalties. `history` is [length]. Only DRY reads `texts`. */
void sampler_adjust(sampler *s, float *logits, const int *history, int length,
                    const struct vocabulary *texts);

/* Says which tokens may be drawn. It is asked only about those that are likely enough to matter. */
typedef struct {
    bool (*allows)(void *context, int token);
    void *context;
} token_filter;

#define MAX_FILTERED_CANDIDATES 64

/* `filter` may be NULL. With one, top-k is at most MAX_FILTERED_CANDIDATES of the tokens that it allows,
 * since asking about the whole vocabulary would take longer than the model does. Returns -1 if it allows
 * nothing. */
int sampler_draw(sampler *s, const float *logits, const token_filter *filter);

/* As if the vocabulary had only these tokens, which are all different. Returns -1 if there are none. */
int sampler_draw_among(sampler *s, const float *logits, const int *tokens, int count);

#define MAX_ALTERNATIVES 64

/* A token's log-probability, and the likeliest tokens with theirs in place of logits. */
typedef struct {
    sample_candidate chosen;
    int count;
    sample_candidate likeliest[MAX_ALTERNATIVES];
} token_logprobs;

/* The log-probabilities as the model gave them, for `token` and the `wanted` likeliest, which are at most
 * MAX_ALTERNATIVES. */
void logprobs_of_logits(token_logprobs *out, const float *logits, int vocabulary, int token, int wanted);

/* The same as they were in the last draw, after every filter and the temperature. It cuts the sampler's list,
 * so call it once for a draw. */
void logprobs_of_draw(token_logprobs *out, sampler *s, int token, int wanted);
