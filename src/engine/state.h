/* state.h - what an engine holds. Private to this folder. */
#pragma once

#include "engine/engine.h"
#include "engine/expert_usage.h"
#include "engine/load_quantization.h"

struct engine {
    gguf *file;
    model model;
    kernels kernels;
    plan_machine machine;
    gpu gpus[MAX_GPUS];
    plan plan;
    plan_words advice;
    draft_model *draft; /* may be NULL */
    load_quantization load_quantization;
    expert_usage usage;
    bool lock_weights;
    pool *pool;
    device *device;
    int *tokens; /* [context] */
    int length;
    step_row *rows;
    atomic_bool interrupt; /* see engine_interrupt */
};
