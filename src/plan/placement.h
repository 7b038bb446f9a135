/* placement.h - sharing a model out among the processors, for given sizes. Pure functions, private to
 * this folder. */
#pragma once

#include "plan/plan.h"

/* RAM that is left to the rest of the machine, where the choice is ours. */
#define COURTESY ((size_t)512 << 20)

/* What is left to it where RAM is plentiful. */
static inline size_t ample_spare(size_t host_capacity)
{
    return COURTESY + host_capacity / 16;
}

/* The arguments of plan_make, all borrowed. */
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

/* Fills in the capacity, the shares and the experts' places. False if a GPU is too small; whether the host is
 * large enough is for the caller to judge. */
bool placement_make(plan *p, const planner *with, trial t);
