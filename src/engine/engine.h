/* engine.h - a model file, planned onto this machine and loaded into a device.
 *
 * It owns the file, the draft model, the pool and the device. One thread at a time evaluates, and that is
 * what "the engine's thread" means everywhere. Other threads may read the model and the plan, and interrupt
 * it.
 *
 * A scheduler drives the device itself. engine_step and engine_rewind are for programs that have no scheduler
 * and evaluate one sequence, such as `lagoon perplexity`. */
#pragma once

#include "engine/draft_model.h"

typedef struct {
    const char *path;
    const char *kernels; /* NULL for $LAGOON_KERNELS, or else the best */
    yarn_override yarn;
    gpu_choice gpus;
    plan_request plan;
    draft_options draft;
    bool quantizes_attention; /* to Q8_0, where the file has floats */
    bool always_measures;     /* the machine's speeds, even where the plan does not depend on them */
    const char *usage_folder; /* where the use of experts is kept between runs; may be NULL */
} engine_options;

#define ENGINE_DEFAULTS ((engine_options){.plan = PLAN_DEFAULTS, .draft.gpu_layers = AUTOMATIC})

typedef struct engine engine;

/* Checks the file and plans, for this machine or else for `assumed`. A plan that does not fit still gives an
 * engine, and `err` then says why it does not. The result is only to look at and close. */
engine *engine_make_plan(const engine_options *options, const plan_machine *assumed, error *err);

/* Checks the file, plans and allocates. It is quick, since it reads no weights. */
engine *engine_open(const engine_options *options, error *err);
void engine_close(engine *e); /* accepts NULL */

/* Brings the weights into memory as planned. Call it once, before the first step. */
bool engine_load(engine *e, error *err);

/* Gives back the memory of the weights, the KV cache and the scratch, on every device. Its sequences must be
 * empty. The plan, the model's shape and `device` stay as they are, but nothing may be evaluated until it
 * wakes. */
bool engine_sleep(engine *e, error *err);

/* Allocates and loads by the same plan. Meanwhile no other thread may read the file's metadata. If sleeping
 * or waking fails, the engine can only be closed. */
bool engine_wake(engine *e, error *err);

/* Appends at most plan.capacity.step_rows tokens to sequence 0. The last `wanted` of them write `logits`,
 * which is [wanted][vocabulary]. After a failure, engine_length says how many tokens are left. */
bool engine_step(engine *e, const int *tokens, int count, int wanted, float *logits, error *err);

/* Keeps as much as it can of the first `length` tokens, and returns how many that is. */
int engine_rewind(engine *e, int length);

/* Logs the model and the plan. */
void engine_describe(const engine *e);

/* The engine's parts, which are borrowed and last until it is closed. */
const model *engine_model(const engine *e);
const plan *engine_plan(const engine *e);
const plan_machine *engine_machine(const engine *e);
const kernels *engine_kernels(const engine *e);
const gguf *engine_file(const engine *e);
const char *engine_advice(const engine *e); /* what would run better; may be empty */
draft_model *engine_draft(const engine *e); /* may be NULL */
device *engine_device(const engine *e);
pool *engine_pool(const engine *e);
int engine_length(const engine *e); /* the tokens that engine_step has evaluated */

/* For shutting down, from any thread. The step under way fails and its sequences are emptied. It cannot be
 * undone. */
void engine_interrupt(engine *e);
bool engine_is_interrupted(const engine *e);
