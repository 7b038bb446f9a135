/* cpu.h - the stage that runs on this machine's cores. It comes first: it embeds the tokens, and runs the
 * layers that no GPU has. It also computes experts for the GPUs' layers. */
#pragma once

#include "device/stage.h"

stage *cpu_open(const stage_setting *setting, error *err);

/* It lives in the stage's scratch. */
baton cpu_baton(stage *cpu);

/* Fills the baton's choices from a layer's router output, [rows][experts]. */
void cpu_route(stage *cpu, int layer, float *scores, int rows);

/* Writes to `sum` what the baton's choices make of `normed`. Both are [rows][hidden]. */
void cpu_run_experts(stage *cpu, int layer, float *normed, int rows, float *sum);

/* Times the cores, in a tenth of a second, for the planner. */
void cpu_measure(plan_machine *machine, const kernels *k, pool *threads, int thread_count);
