/* plan.h - decides what fits, before any weight is read. A pure function of its arguments. */
#pragma once

#include "gguf/load.h"
#include "plan/footprint.h"

typedef enum { LOAD_AUTO, LOAD_MAP, LOAD_READ } load_mode;

/* What the user asked for. Zero leaves a choice to the planner. */
typedef struct {
    int context, step_rows, threads, sequences;
    tensor_type kv_types[KV_SIDES];
    load_mode load;
    bool lock;
} plan_request;

typedef struct {
    size_t free_memory;
    int cores;
} plan_machine;

typedef struct {
    capacity capacity;
    residence residence;
    size_t weight_bytes, kv_bytes, scratch_bytes;
} plan;

/* Refuses what cannot fit, naming what would. */
bool plan_make(plan *p, const model *m, const kernels *k, const plan_request *request, plan_machine machine,
               error *err);
