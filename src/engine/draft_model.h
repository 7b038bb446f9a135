/* draft_model.h - a DFlash draft model, planned and loaded beside its target. It runs as a device of its own.
 *
 * It owns its file and its device, and a pool if it cannot share the target's. The engine owns it and runs it
 * on its thread; speculation/drafter.h makes the drafts. */
#pragma once

#include "engine/gpus.h"

/* The draft model's context for each slot. Its positions count from the first one that it was given, and
 * start again from 0 before they reach this. */
#define DRAFT_SPAN 16384

typedef struct {
    const char *path;            /* NULL for none */
    int gpu_layers;              /* or AUTOMATIC */
    int threads;                 /* 0 for the target's */
    const char *devices;         /* as gpu_choice's names; NULL for the target's */
    const plan_machine *assumed; /* a machine with those devices, if the target's is only assumed */
} draft_options;

typedef struct {
    gguf *file;
    model model;
    plan_machine machine; /* with the one GPU that it may use, or none */
    gpu card;             /* that GPU */
    int gpu;              /* its index among the target's GPUs; -1 if it is not among them */
    plan plan;
    size_t host_bytes, gpu_bytes; /* the memory that it adds to the target's */
    pool *own_pool, *pool;        /* `pool` is `own_pool`, or the target's if that is NULL */
    device *device;
} draft_model;

/* NULL on failure. */
draft_model *draft_model_open(const char *path, const model *target, error *err);
void draft_model_close(draft_model *d); /* accepts NULL */

/* Takes the local GPU with the most free memory, of those that the options name or else of the target's
 * `machine` and `gpus`. With none, it runs on the CPU. */
bool draft_model_choose_gpu(draft_model *d, const draft_options *options, const plan_machine *machine,
                            const gpu *gpus, error *err);

/* Call it after choosing the GPU and before planning the target. It takes the draft model's memory out of
 * `machine`, so that the target is planned for the rest. */
bool draft_model_plan(draft_model *d, const draft_options *options, const kernels *k,
                      const plan_request *target, plan_machine *machine, error *err);

/* Borrows `threads`, the target's pool, if the plan has the same `thread_count`. */
bool draft_model_allocate(draft_model *d, const kernels *k, pool *threads, int thread_count, error *err);

/* Positions whose taps are kept for each slot. Beyond the window's whole pages there are three more: one for
 * the rest of the window, one since the kept positions start at a page's start, and one for a step's
 * draft. */
static inline int draft_ring_rows(const model *draft)
{
    return (draft->shape.window / KV_PAGE + 3) * KV_PAGE;
}

/* The floats of one position's taps, [taps][hidden]. */
static inline size_t draft_tap_values(const model *draft)
{
    return (size_t)draft->encoder.fusion.cols;
}
