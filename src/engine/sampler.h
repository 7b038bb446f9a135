/* sampler.h - choosing a token from logits.
 *
 * The order is llama.cpp's: penalties, top-k, top-p, min-p, and only then temperature. */
#pragma once

#include "base/error.h"
#include "base/random.h"

#define SEED_RANDOM (-1)

typedef struct {
    double temperature; /* 0 takes the likeliest token */
    int top_k;          /* 0 keeps all */
    double top_p, min_p;
    double repeat_penalty, presence_penalty, frequency_penalty;
    int penalty_window; /* how many recent tokens, the prompt's included, are penalised; -1 for all */
    int64_t seed;
} sampling;

/* poolside's settings for its own benchmarks. */
#define SAMPLING_DEFAULTS                                                                                    \
    ((sampling){.temperature = 1,                                                                            \
                .top_k = 20,                                                                                 \
                .top_p = 1,                                                                                  \
                .repeat_penalty = 1,                                                                         \
                .penalty_window = 64,                                                                        \
                .seed = SEED_RANDOM})

typedef struct {
    int token;
    float logit;
} sample_candidate;

typedef struct {
    sampling settings;
    rng random;
    int vocabulary;
    sample_candidate *candidates;
    int *counts; /* all zero between calls */
} sampler;

bool sampler_open(sampler *s, const sampling *settings, int vocabulary, error *err);
void sampler_close(sampler *s);

/* Changes `logits`. Fails if one is not finite. */
bool sampler_pick(sampler *s, float *logits, const int *history, int length, int *token, error *err);
