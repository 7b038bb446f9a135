/* sample.h - a made-up model on a card, with a layer for each of some weight types. It runs as a real one
 * does, through a stage, so what is checked or timed is what serves users.
 *
 * A sample owns its weights, its two stages and all that they borrow. One thread at a time. */
#pragma once

#include "device/cuda/state.h"

typedef struct {
    int hidden, kv_heads, heads[LAYER_KINDS], window;
    int width; /* of every expert, the shared one too */
    int experts, used, vocabulary;
    int context, step_rows;
    int cached; /* if not 0, layer 0 keeps its experts in RAM, and has this many frames on the card */
} sample_sizes;

typedef struct {
    sample_sizes sizes;
    model model;
    plan plan;
    kernels kernels;
    sequences sequences;
    pool *pool;
    uint8_t *blocks[TYPE_ID_LIMIT];    /* random weights; all matrices of a type overlap in these */
    size_t block_count[TYPE_ID_LIMIT]; /* for a float type, 32 values count as a block */
    float *vectors;                    /* random numbers near 1, in which all norms and scales overlap */
    stage *cpu;                        /* embeds the tokens, and runs the experts in RAM */
    cuda_stage *stage;
    step_row *rows; /* [step_rows] */
    float *logits;  /* [FEW_ROWS][vocabulary] */
} sample;

/* Layer i has weights of types[i % count]. Global and window layers alternate, and there are at least two, so
 * that both kinds occur. `kv_types` is [KV_SIDES]. `watcher` is told of every launch, and may be NULL. */
sample *sample_open(card *c, const sample_sizes *sizes, const tensor_type *types, int count,
                    const tensor_type *kv_types, launch_watcher *watcher, error *err);
void sample_close(sample *s); /* accepts NULL */

/* Appends `rows` rows to its one sequence. The last FEW_ROWS of them, or all if they are
 * fewer, get logits. */
bool sample_step(sample *s, int rows, error *err);
