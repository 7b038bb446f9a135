/* host_experts.h - all that a GPU's stage may ask of the CPU: the rows that pass between stages, and the
 * experts that stayed in RAM. The CPU's stage provides it. */
#pragma once

#include "device/stage.h"

typedef struct host_experts host_experts;

stage_buffers host_buffers(host_experts *h);

/* Fills the stage buffers' choices from a layer's router output, [rows][experts]. */
void host_route(host_experts *h, int layer, float *scores, int rows);

/* Adds to `sum` what the stage buffers' choices make of `normed`. Both are [rows][hidden]. */
void host_run_experts(host_experts *h, int layer, float *normed, int rows, float *sum);
