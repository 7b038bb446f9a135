/* parts.c - the accessors of engine.h, through which other folders see an engine. They own nothing. */
#include "engine/state.h"

const model *engine_model(const engine *e)
{
    return &e->model;
}

const plan *engine_plan(const engine *e)
{
    return &e->plan;
}

const plan_machine *engine_machine(const engine *e)
{
    return &e->machine;
}

const kernels *engine_kernels(const engine *e)
{
    return &e->kernels;
}

const gguf *engine_file(const engine *e)
{
    return e->file;
}

const char *engine_advice(const engine *e)
{
    return e->advice.text;
}

draft_model *engine_draft(const engine *e)
{
    return e->draft;
}

device *engine_device(const engine *e)
{
    return e->device;
}

pool *engine_pool(const engine *e)
{
    return e->pool;
}

int engine_length(const engine *e)
{
    return e->length;
}

void engine_interrupt(engine *e)
{
    atomic_store(&e->interrupt, true);
}

bool engine_is_interrupted(const engine *e)
{
    return atomic_load(&e->interrupt);
}
