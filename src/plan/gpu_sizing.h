/* gpu_sizing.h - what the planner needs to know of a GPU's back end: the memory that it takes beside weights.
 *
 * A back end's stage allocates by the same functions, so a plan cannot disagree with it. The tables are
 * constant and their functions pure. */
#pragma once

#include "plan/footprint.h"

/* No back end aligns tensors further. */
#define GPU_ALIGNMENT 256

/* What a stage may have to do beside running its own layers. Each needs scratch. */
typedef struct {
    bool hands_off; /* some experts run elsewhere, or for another stage */
    bool streams;   /* long steps upload the host's experts and run them here */
} gpu_duties;

typedef struct {
    size_t on_device, on_host; /* bytes */
} gpu_scratch;

typedef struct {
    gpu_scratch (*scratch)(const model *m, const capacity *c, gpu_duties duties);
    /* One layer's keys and values, for all sequences. */
    size_t (*kv_bytes)(const shape *s, const capacity *c, int layer);
    /* Global layers' pages that no sequence has reached yet hold cached experts meanwhile. */
    bool lends_kv;
    /* In a long step, the CPU computes some of the host's experts while the others are streamed. */
    bool shares_steps;
    /* It can stream experts from where they lie in RAM, once that is pinned. */
    bool pins_weights;
    /* With several GPUs, parts of a long step run on them at once. */
    bool overlaps_passes;
} gpu_sizing;

extern const gpu_sizing CUDA_SIZING, GGML_SIZING;
