/* sample.h - a made-up model on a card, with a layer for each of some weight types. It runs as a real one
 * does, through a stage, so what is checked or timed is what serves users. */
#pragma once

#include "device/cuda/state.h"

typedef struct {
    int hidden, kv_heads, heads[LAYER_KINDS], window, width, experts, used, vocabulary;
    int context, step_rows;
    int cached; /* if not 0, the first layer that our CPU kernels can run has only this many experts on the
                   card */
} sample_sizes;

typedef struct {
    sample_sizes sizes;
    model model;
    plan plan;
    kernels kernels;
    sequences sequences;
    pool *pool;
    uint8_t *blocks[TYPE_ID_LIMIT]; /* all matrices of a type overlap in these */
    size_t block_count[TYPE_ID_LIMIT];
    float *vectors;
    stage *cpu;
    cuda_stage *stage;
    step_row *rows;
    float *logits; /* [FEW_ROWS][vocabulary] */
} sample;

/* `watcher` is told of every launch, and may be NULL. It has at least two layers, so that both kinds occur.
 */
sample *sample_open(card *c, const sample_sizes *sizes, const tensor_type *types, int count,
                    const tensor_type *kv_types, launch_watcher *watcher, error *err);
void sample_close(sample *s); /* accepts NULL */

/* Appends rows to its one sequence. Up to FEW_ROWS of the last have logits. */
bool sample_step(sample *s, int rows, error *err);
