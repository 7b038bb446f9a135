/* gpus.h - the devices that ggml reports, and the stage that runs layers on one.
 *
 * Only this folder includes ggml's headers. In a build without ggml, absent.c stands in for the rest of it.
 */
#pragma once

#include "device/stage.h"

#include <stdio.h>

typedef struct {
    const char *names;   /* separated by commas, or "none"; NULL for every suitable one */
    const char *workers; /* HOST:PORT of RPC workers, separated by commas; may be NULL */
    bool only_one;
    int main; /* which one that is */
} gpu_choice;

typedef struct gpu gpu;

/* ggml's, or NULL in a build without it. */
const char *gpus_library_version(void);

/* Fills in the machine's GPUs, and a handle for each. The handles last as long as the process. */
bool gpus_find(const gpu_choice *choice, plan_machine *machine, gpu **handles, error *err);

/* Prints every device that could be chosen. */
bool gpus_print(const gpu_choice *choice, FILE *to, error *err);

/* Times a handoff and an upload, for the planner. */
bool gpu_measure(gpu *handle, plan_gpu *described, error *err);

/* Allocates the plan's share `index`, and checks that the device can run it. Borrows the CPU's stage. */
stage *gpu_open(gpu *handle, const stage_setting *setting, int index, stage *cpu, error *err);
