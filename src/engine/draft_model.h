/* draft_model.h - a DFlash draft model, planned and loaded beside its target. It runs as a device of its own.
 */
#pragma once

#include "engine/gpus.h"

/* A draft's positions count from wherever its context starts, and start again before they pass this. */
#define DRAFT_SPAN 16384

typedef struct {
    const char *path; /* NULL for none */
    int gpu_layers;   /* or AUTOMATIC */
    int threads;      /* 0 for the target's */
} draft_options;

typedef struct {
    gguf *file;
    model model;
    int gpu; /* which of the machine's it may use; -1 for none */
    plan plan;
    size_t host_bytes, gpu_bytes; /* that it adds to the target's */
    pool *own_pool, *pool;
    device *device;
} draft_model;

/* NULL on failure. */
draft_model *draft_model_open(const char *path, const model *target, error *err);
void draft_model_close(draft_model *d); /* accepts NULL */

/* Plans it first, and takes its memory out of the machine that the target is then planned for. */
bool draft_model_plan(draft_model *d, const draft_options *options, const kernels *k,
                      const plan_request *target, plan_machine *machine, error *err);

bool draft_model_allocate(draft_model *d, const kernels *k, pool *threads, int thread_count, const gpu *gpus,
                          error *err);

/* Positions whose taps are kept for each slot: the window, in whole pages, with room for a step's drafts. */
static inline int draft_ring_rows(const model *draft)
{
    return (draft->shape.window / KV_PAGE + 3) * KV_PAGE;
}

static inline size_t draft_tap_values(const model *draft)
{
    return (size_t)draft->encoder.fusion.cols;
}
