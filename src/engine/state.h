/* state.h - the fields of an engine. Private to this folder; engine.h says who may use them. */
#pragma once

#include "engine/engine.h"
#include "engine/expert_usage.h"
#include "engine/load_quantization.h"

struct engine {
    gguf *file;
    model model;
    kernels kernels;
    plan_machine machine;
    gpu gpus[MAX_GPUS]; /* [machine.gpu_count] */
    plan plan;
    plan_words advice;  /* what would run better; may be empty */
    draft_model *draft; /* may be NULL */
    load_quantization load_quantization;
    expert_usage usage;
    bool lock_weights;
    pool *pool;
    device *device;
    int length;            /* of sequence 0, as engine_step and engine_rewind have left it */
    step_row *rows;        /* [step_rows], scratch in which engine_step or the scheduler writes a step */
    atomic_bool interrupt; /* see engine_interrupt */
};
