/* ggml_footprint.h - the size of everything but weights that a stage on ggml allocates.
 *
 * The stage allocates exactly these bytes, and fails a step that would overrun them. A pure function, for
 * any thread. */
#pragma once

#include "plan/gpu_sizing.h"

/* Attention covers a multiple of this many cells: CUDA's quick kernels need it, and shapes change rarely. */
#define CELL_UNIT 256
/* The head computes this many rows at a time. */
#define HEAD_ROWS 16
/* The fewest rows that attention is cut into. */
#define LEAST_ATTENTION_ROWS 32

typedef struct {
    int global_cells;   /* positions that a global layer holds, for all sequences */
    int ring_cells;     /* positions that a window layer holds for one sequence */
    int ring_chunk;     /* rows that can be stored in a ring before any of them attends */
    int copy_cells;     /* the most heads times cells in one attention call that copies quantized KV as f16 */
    size_t mask_values; /* rows times cells, in the global layers of one pass */
    int stream_experts; /* in each of the two buffers that host experts stream through */
    size_t stream_bytes;   /* of one such buffer */
    size_t compute_bytes;  /* for the intermediate results of graphs */
    size_t exchange_bytes; /* for inputs and outputs; the host has a mirror of it */
} ggml_footprint;

ggml_footprint footprint_ggml(const model *m, const capacity *c, gpu_duties duties);
