#include "engine/engine.h"

#include "base/log.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "device/cpu/cpu.h"

#include <stdlib.h>

static bool make_plan(engine *e, const engine_options *options, error *err)
{
    plan_request request = options->plan;
    int trained = e->model.shape.context;
    if (request.context > trained) {
        log_warning("%s: the model reaches %d tokens, so that is the context; --rope-scale extends it",
                    e->file->path, trained);
        request.context = trained;
    }
    plan_machine machine = {machine_free_memory(), request.threads ? request.threads : machine_cores()};
    if (!plan_make(&e->plan, &e->model, &e->kernels, &request, machine, err))
        return false;
    if (e->plan.residence == RESIDENCE_ON_DEMAND)
        log_warning("%s: %.1f GiB of weights do not fit in %.1f GiB of free memory, and will be read from "
                    "disk as they are used",
                    e->file->path, in_gib(e->plan.weight_bytes), in_gib(machine.free_memory));
    return true;
}

static bool allocate(engine *e, error *err)
{
    const capacity *c = &e->plan.capacity;
    e->tokens = malloc((size_t)c->context * sizeof *e->tokens);
    e->rows = malloc((size_t)c->step_rows * sizeof *e->rows);
    e->logits = malloc((size_t)e->model.shape.vocabulary * sizeof *e->logits);
    if (!e->tokens || !e->rows || !e->logits)
        return fail(err, "not enough memory for a context of %d tokens", c->context);
    e->pool = pool_open(c->threads, err);
    e->device = e->pool ? cpu_open(&e->model, &e->kernels, e->pool, c, err) : NULL;
    return e->device != NULL;
}

static bool prepare(engine *e, const engine_options *options, error *err)
{
    const char *name = options->kernels ? options->kernels : getenv("LAGOON_KERNELS");
    if (!kernels_init(&e->kernels, name && *name ? name : NULL, err))
        return false;
    e->lock_weights = options->plan.lock;
    e->file = gguf_open(options->path, err);
    return e->file && model_bind(&e->model, e->file, options->yarn, err) &&
           cpu_check_types(e->file, &e->kernels, err) && make_plan(e, options, err) &&
           (allocate(e, err) || fail(err, "%s: %s", e->file->path, err->message));
}

engine *engine_open(const engine_options *options, error *err)
{
    engine *e = calloc(1, sizeof *e);
    if (!e)
        error_set(err, "%s: not enough memory to open it", options->path);
    else if (prepare(e, options, err))
        return e;
    engine_close(e);
    return NULL;
}

void engine_close(engine *e)
{
    if (!e)
        return;
    if (e->device)
        e->device->close(e->device);
    pool_close(e->pool);
    gguf_close(e->file);
    free(e->tokens);
    free(e->rows);
    free(e->logits);
    free(e);
}

bool engine_load(engine *e, error *err)
{
    return gguf_load(e->file, e->plan.residence, e->lock_weights, e->pool, err);
}

bool engine_step(engine *e, const int *tokens, int count, int wanted, float *logits, error *err)
{
    for (int i = 0; i < count; i++)
        e->rows[i] =
            (step_row){.position = e->length + i, .token = tokens[i], .wants_logits = i >= count - wanted};
    step s = {.rows = e->rows, .count = count, .interrupt = &e->interrupt};
    s.logits = logits;
    if (!e->device->run(e->device, &s, err)) {
        engine_rewind(e, e->length);
        return false;
    }
    memcpy(e->tokens + e->length, tokens, (size_t)count * sizeof *tokens);
    e->length += count;
    return true;
}

int engine_rewind(engine *e, int length)
{
    e->length = e->device->rewind(e->device, 0, length);
    return e->length;
}

void engine_describe(const engine *e)
{
    const shape *s = &e->model.shape;
    const capacity *c = &e->plan.capacity;
    log_info("model: %s, %d layers, %.1f GiB %s, YaRN factor %g", family_name(shape_family(s, e->file)),
             s->layer_count, in_gib(e->plan.weight_bytes),
             e->plan.residence == RESIDENCE_COPIED ? "read" : "mapped", s->global_rope.factor);
    log_info("context: %d of %d tokens, KV %s/%s up to %zu MiB, scratch %zu MiB", c->context, s->context,
             type_find(c->kv_types[KV_KEYS])->name, type_find(c->kv_types[KV_VALUES])->name,
             e->plan.kv_bytes / MIB, e->plan.scratch_bytes / MIB);
    log_info("cpu: %s kernels, %d threads, steps of %d tokens", e->kernels.name, c->threads, c->step_rows);
}
