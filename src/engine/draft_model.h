/* draft_model.h - a DFlash draft model, planned and loaded beside its target. It runs as a device of its own.
 *
 * The engine owns it, and runs it on its thread. */
#pragma once

#include "engine/gpus.h"

/* A draft's positions count from wherever its context starts, and start again before they pass this. */
#define DRAFT_SPAN 16384

typedef struct {
    const char *path;            /* NULL for none */
    int gpu_layers;              /* or AUTOMATIC */
    int threads;                 /* 0 for the target's */
    const char *devices;         /* as gpu_choice's names; NULL for the target's */
    const plan_machine *assumed; /* has those devices, if the target's machine is only assumed */
} draft_options;

typedef struct {
    gguf *file;
    model model;
    plan_machine machine; /* with the one GPU that it may use, or none */
    gpu card;             /* that one */
    int gpu;              /* its place among the target's; -1 if it is not among them */
    plan plan;
    size_t host_bytes, gpu_bytes; /* that it adds to the target's */
    pool *own_pool, *pool;
    device *device;
} draft_model;

/* NULL on failure. */
draft_model *draft_model_open(const char *path, const model *target, error *err);
void draft_model_close(draft_model *d); /* accepts NULL */

/* Takes the roomiest local GPU of those that the options name, or else of the target's `machine` and `gpus`.
 */
bool draft_model_choose_gpu(draft_model *d, const draft_options *options, const plan_machine *machine,
                            const gpu *gpus, error *err);

/* Then plans it before the target, and takes its memory out of the machine that the target is then planned
 * for. */
bool draft_model_plan(draft_model *d, const draft_options *options, const kernels *k,
                      const plan_request *target, plan_machine *machine, error *err);

bool draft_model_allocate(draft_model *d, const kernels *k, pool *threads, int thread_count, error *err);

/* Positions whose taps are kept for each slot: the window, in whole pages, with room for a step's drafts. */
static inline int draft_ring_rows(const model *draft)
{
    return (draft->shape.window / KV_PAGE + 3) * KV_PAGE;
}

static inline size_t draft_tap_values(const model *draft)
{
    return (size_t)draft->encoder.fusion.cols;
}
