/* host_experts.h - all that a GPU's stage may ask of the CPU: the rows that pass between stages, and the
 * experts that stayed in RAM.
 *
 * The CPU's stage provides it and owns the memory. One thread at a time calls it: the engine's, or a GPU's
 * worker while the engine's waits. The work is shared with the pool, and is done when a call returns. */
#pragma once

#include "device/stage.h"

typedef struct host_experts host_experts;

/* The pointers stay valid until the CPU's stage is closed. */
stage_buffers host_buffers(host_experts *h);

/* Fills the stage buffers' choices from a layer's router output before its sigmoid, [rows][experts]. */
void host_route(host_experts *h, int layer, float *scores, int rows);

/* Runs the experts in the stage buffers' choices on `normed`, and adds their weighted outputs to `sum`. Both
 * are [rows][hidden]. Choices of NO_EXPERT are skipped. */
void host_run_experts(host_experts *h, int layer, float *normed, int rows, float *sum);
