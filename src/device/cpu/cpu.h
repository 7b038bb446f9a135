/* cpu.h - the stage that runs on this machine's cores. It comes first: it embeds the tokens, and runs the
 * layers that no GPU has. It also computes experts for the GPUs' layers.
 *
 * It owns its layers' keys and values, and the scratch of a pass; the weights and threads are borrowed.
 * One thread at a time starts work on it: the engine's, or a GPU's worker while the engine's waits. */
#pragma once

#include "device/host_experts.h"

stage *cpu_open(const stage_setting *setting, error *err);

host_experts *cpu_as_host(stage *cpu);

/* Times the cores, in a tenth of a second, for the planner. */
void cpu_measure(plan_machine *machine, const kernels *k, pool *threads, int thread_count);
