/* placement.h - sharing a model out among the processors, for given sizes. Private to this folder. */
#pragma once

#include "plan/plan.h"

/* Left to the rest of the machine, where the choice is ours. */
#define COURTESY ((size_t)512 << 20)

/* And where there is more to give. */
static inline size_t ample_spare(size_t host_capacity)
{
    return COURTESY + host_capacity / 16;
}

typedef struct {
    const model *model;
    const kernels *kernels;
    const plan_request *request;
    const plan_machine *machine;
} planner;

/* The choices that the planner searches over. */
typedef struct {
    int context, step_rows;
    int cpu_layers; /* one more than the model has leaves the head to the CPU too */
    bool spill;     /* routed experts go to the GPUs only where there is room */
    bool squeeze;   /* leave each GPU only what its driver needs, unless the user chose margins */
} trial;

/* Fills in everything but `fits` and the residence. False if a GPU is too small. */
bool placement_make(plan *p, const planner *with, trial t);
