/* cpu.h - the stage that runs on this machine's cores. It comes first: it embeds the tokens, and runs the
 * layers that no GPU has. It also computes experts for the GPUs' layers.
 *
 * It owns its layers' keys and values, and the scratch of a pass; the weights and threads are borrowed.
 * One thread at a time starts work on it: the engine's, or a GPU's worker while the engine's waits. */
#pragma once

#include "device/host_experts.h"

/* Allocates for the plan's host share. It borrows what `setting` points to. Returns NULL on failure. */
stage *cpu_open(const stage_setting *setting, error *err);

/* `cpu` must be from cpu_open, and stays the owner. */
host_experts *cpu_as_host(stage *cpu);

/* Sets the machine's read_rate and multiply_rate for the planner, in about a tenth of a second. It needs no
 * stage, and leaves the rates as they were if memory is short. */
void cpu_measure(plan_machine *machine, const kernels *k, pool *threads, int thread_count);
