/* gpus.h - the table of back ends, and the choice among the devices that they find.
 *
 * It is called at the start, before the engine has a thread. The devices last as long as the process. */
#pragma once

#include "device/backend.h"

#include <stdio.h>

typedef struct {
    const char *names;   /* separated by commas, or "none"; NULL for every suitable one */
    const char *workers; /* HOST:PORT of RPC workers, separated by commas; may be NULL */
    bool only_one;
    int main; /* which one that is */
} gpu_choice;

/* What the GPUs will run, so that each can be checked for it first. */
typedef struct {
    const model *models[2];
    int count;
    const tensor_type *kv_types;
} gpu_workload;

/* Fills in the machine's GPUs, and one of `gpus` for each. A device that fails its check is left out, with a
 * warning; with no `work`, none is checked. With no GPU, `why_none` says why. */
bool gpus_find(const gpu_choice *choice, const gpu_workload *work, plan_machine *machine, gpu *gpus,
               error *why_none, error *err);

/* Prints every device that could be chosen. */
bool gpus_print(const gpu_choice *choice, FILE *to, error *err);

/* Checks and rates the kernels of the chosen devices, in words. Fails if one is wrong, or there is none. */
bool gpus_report(const gpu_choice *choice, FILE *to, error *err);

/* A line for each back end. */
void gpus_print_versions(FILE *to);

/* For a device that is only assumed. */
const gpu_sizing *gpus_sizing_by_name(const char *name);
