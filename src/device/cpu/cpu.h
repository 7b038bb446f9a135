/* cpu.h - the stage that runs on this machine's cores. It comes first: it embeds the tokens, and runs the
 * layers that no GPU has. It also computes experts for the GPUs' layers. */
#pragma once

#include "device/host_experts.h"

stage *cpu_open(const stage_setting *setting, error *err);

host_experts *cpu_as_host(stage *cpu);

/* Times the cores, in a tenth of a second, for the planner. */
void cpu_measure(plan_machine *machine, const kernels *k, pool *threads, int thread_count);
