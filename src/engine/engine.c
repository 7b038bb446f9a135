/* engine.c - an engine's life: plan, allocate, load, and perhaps sleep and wake.
 *
 * Planning needs only the files' headers and allocating touches no weights, so a bad file or option is
 * refused before the slow part, which is loading. A draft model goes through each of these beside its
 * target. */
#include "engine/state.h"

#include "base/log.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "device/cpu/cpu.h"
#include "engine/pipeline.h"

#include <assert.h>
#include <stdlib.h>

/* Finds this machine's GPUs, memory and cores, and starts the pool. */
static bool survey(engine *e, const engine_options *options, error *err)
{
    const plan_request *r = &options->plan;
    gpu_workload work = {{&e->model, e->draft ? &e->draft->model : NULL}, e->draft ? 2 : 1, r->kv_types};
    error why_none;
    if (r->gpu_layers != 0 && !gpus_find(&options->gpus, &work, &e->machine, e->gpus, &why_none, err))
        return false;
    if (r->gpu_layers > 0 && e->machine.gpu_count == 0 && !options->gpus.names)
        log_warning("-ngl %d was given, but %s, so the model runs on the CPU", r->gpu_layers,
                    why_none.message);
    e->machine.free_memory = machine_free_memory();
    e->machine.cores = r->threads ? r->threads : machine_cores();
    e->pool = pool_open(min_int(e->machine.cores, POOL_MAX_THREADS), err);
    return e->pool != NULL;
}

/* Fills in the speeds of the CPU and of each local GPU. */
static bool measure(engine *e, error *err)
{
    cpu_measure(&e->machine, &e->kernels, e->pool, e->plan.capacity.threads);
    for (int g = 0; g < e->machine.gpu_count; g++)
        if (!e->machine.gpus[g].remote &&
            !e->gpus[g].backend->measure(e->gpus[g].handle, &e->machine.gpus[g], err))
            return false;
    return true;
}

static bool check_split(const per_gpu *split, int gpu_count, error *err)
{
    double total = 0;
    for (int g = 0; g < gpu_count; g++)
        total += split->values[g];
    if (split->count > gpu_count && gpu_count > 0)
        log_warning("--tensor-split has %d shares, but there are only GPUs for the first %d", split->count,
                    gpu_count);
    if (split->count > 0 && gpu_count > 0 && !(total > 0))
        return fail(err, "--tensor-split gives no GPU a share");
    return true;
}

/* A plan that does not fit is no failure here, since `lagoon plan` shows it. It leaves its reason in
 * `err`. */
static bool make_plan(engine *e, const engine_options *options, const plan_machine *assumed, error *err)
{
    plan_request request = options->plan;
    int trained = e->model.shape.context;
    if (request.context > trained) {
        log_warning("%s: the model reaches %d tokens, so that is the context; --rope-scale extends it",
                    e->file->path, trained);
        request.context = trained;
    }
    if (assumed)
        e->machine = *assumed;
    else if (!survey(e, options, err))
        return false;
    if (!check_split(&request.split, e->machine.gpu_count, err))
        return false;

    /* The draft model is planned first, and the target gets the memory that it leaves. */
    if (e->draft && !(draft_model_choose_gpu(e->draft, &options->draft, &e->machine, e->gpus, err) &&
                      draft_model_plan(e->draft, &options->draft, &e->kernels, &request, &e->machine, err)))
        return false;

    /* Measuring takes time, so it waits until a first plan shows that the speeds matter. */
    bool fits = plan_make(&e->plan, &e->model, &e->kernels, &request, &e->machine, err);
    if (fits && !assumed && (plan_is_hybrid(&e->plan) || options->always_measures)) {
        if (!measure(e, err))
            return false;
        plan_make(&e->plan, &e->model, &e->kernels, &request, &e->machine, err);
    }
    e->advice = plan_advice(&e->plan, &e->model, &e->kernels, &request, &e->machine);
    return true;
}

static bool check_tensor_types(engine *e, const gguf *file, error *err)
{
    for (const gguf_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++)
        if (!e->kernels.matmul[t->type].run)
            return fail(err, "%s: tensor %.*s has the type %s, which is not one for weights", t->path,
                        SPAN_ARGS(t->name), type_find(t->type)->name);
    return true;
}

/* Opens and checks the files, and plans. */
static bool prepare(engine *e, const engine_options *options, const plan_machine *assumed, error *err)
{
    const char *name = options->kernels ? options->kernels : getenv("LAGOON_KERNELS");
    if (!kernels_init(&e->kernels, name && *name ? name : NULL, err))
        return false;
    e->lock_weights = options->plan.lock;
    e->file = gguf_open(options->path, err);
    if (!e->file || !model_bind(&e->model, e->file, options->yarn, err) ||
        !check_tensor_types(e, e->file, err) ||
        (options->quantizes_attention && !load_quantization_plan(&e->load_quantization, &e->model, err)))
        return false;
    if (options->draft.path) {
        e->draft = draft_model_open(options->draft.path, &e->model, err);
        if (!e->draft || !check_tensor_types(e, e->draft->file, err))
            return false;
    }
    return make_plan(e, options, assumed, err);
}

engine *engine_make_plan(const engine_options *options, const plan_machine *assumed, error *err)
{
    engine *e = calloc(1, sizeof *e);
    if (!e)
        error_set(err, "%s: not enough memory to open it", options->path);
    else if (prepare(e, options, assumed, err))
        return e;
    engine_close(e);
    return NULL;
}

static bool allocate(engine *e, error *err)
{
    const capacity *c = &e->plan.capacity;
    if (e->plan.residence == RESIDENCE_ON_DEMAND)
        log_warning("%s: %.1f GiB of weights do not fit in %.1f GiB of free memory, and will be read from "
                    "disk as they are used",
                    e->file->path, in_gib(e->plan.host.weight_bytes), in_gib(e->machine.free_memory));
    e->rows = malloc((size_t)c->step_rows * sizeof *e->rows);
    if (!e->rows)
        return fail(err, "not enough memory for steps of %d tokens", c->step_rows);
    e->device = pipeline_open(&e->model, &e->kernels, &e->plan, e->pool, e->gpus, e->usage.counts, err);
    return e->device && (!e->draft || draft_model_allocate(e->draft, &e->kernels, e->pool, c->threads, err));
}

engine *engine_open(const engine_options *options, error *err)
{
    engine *e = engine_make_plan(options, NULL, err);
    if (e && e->plan.fits) {
        if (options->usage_folder && plan_caches_experts(&e->plan))
            expert_usage_load(&e->usage, &e->model, options->usage_folder);
        if (allocate(e, err))
            return e;
        error_set(err, "%s: %s", e->file->path, err->message);
    }
    engine_close(e);
    return NULL;
}

void engine_close(engine *e)
{
    /* A thread may still be inside a stuck device, so all that it borrows is left allocated. */
    if (!e || (e->device && e->device->stuck))
        return;
    if (e->device)
        e->device->close(e->device);
    expert_usage_close(&e->usage);
    draft_model_close(e->draft);
    load_quantization_free(&e->load_quantization);
    pool_close(e->pool);
    gguf_close(e->file);
    free(e->rows);
    free(e);
}

typedef struct {
    const gguf *file;
    buffer spans; /* of span: the weights in that file that the CPU reads */
} wanted_parts;

static void list_span(void *context, const void *data, size_t bytes)
{
    wanted_parts *wanted = context;
    if (gguf_holds(wanted->file, data))
        buffer_append(&wanted->spans, &(span){data, bytes}, sizeof(span));
}

/* Loads what the CPU reads of one file. Both plans are asked, since a draft model uses its target's head. */
static bool load_host_weights(const engine *e, gguf *file, residence how, error *err)
{
    wanted_parts wanted = {file};
    plan_visit_host_weights(&e->plan, &e->model, list_span, &wanted);
    if (e->draft)
        plan_visit_host_weights(&e->draft->plan, &e->draft->model, list_span, &wanted);
    bool ok = gguf_load(file, &wanted.spans, how, e->lock_weights, e->pool, err);
    buffer_free(&wanted.spans);
    return ok;
}

/* Converting and uploading come first. They read the mapping and then discard its memory pages, which would
 * destroy the private copy that loading can put at the same addresses. */
bool engine_load(engine *e, error *err)
{
    draft_model *d = e->draft;
    if (!load_quantization_run(&e->load_quantization, e->file, e->pool, err) ||
        !pipeline_upload(e->device, err) || (d && !pipeline_upload(d->device, err)))
        return false;
    load_quantization_release_from(&e->load_quantization, e->plan.host.end_layer);
    if (!load_host_weights(e, e->file, e->plan.residence, err) ||
        (d && !load_host_weights(e, d->file, d->plan.residence, err)))
        return false;
    pipeline_settle(e->device);
    return true;
}

bool engine_sleep(engine *e, error *err)
{
    draft_model *d = e->draft;
    pipeline_close_stages(e->device);
    if (d)
        pipeline_close_stages(d->device);
    load_quantization_release_from(&e->load_quantization, 0);
    return gguf_unload(e->file, err) && (!d || gguf_unload(d->file, err));
}

bool engine_wake(engine *e, error *err)
{
    return pipeline_open_stages(e->device, err) &&
           (!e->draft || pipeline_open_stages(e->draft->device, err)) && engine_load(e, err);
}

bool engine_step(engine *e, const int *tokens, int count, int wanted, float *logits, error *err)
{
    assert(count <= e->plan.capacity.step_rows && wanted >= 0 && wanted <= count);
    for (int i = 0; i < count; i++)
        e->rows[i] =
            (step_row){.position = e->length + i, .token = tokens[i], .wants_logits = i >= count - wanted};
    step s = {.rows = e->rows, .count = count, .interrupt = &e->interrupt};
    s.logits = logits;
    if (!e->device->run(e->device, &s, err)) {
        engine_rewind(e, e->length);
        return false;
    }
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
    const plan *p = &e->plan;
    const capacity *c = &p->capacity;
    size_t kv_bytes = p->host.kv_bytes, scratch_bytes = p->host.scratch_bytes;
    for (int g = 0; g < p->gpu_count; g++) {
        kv_bytes += p->gpus[g].kv_bytes;
        scratch_bytes += p->gpus[g].scratch_bytes;
    }
    log_info("model: %s, %d layers, %.3g GiB %s, YaRN factor %g", family_name(shape_family(s, e->file)),
             s->layer_count, in_gib(e->file->tensor_bytes),
             p->residence == RESIDENCE_COPIED ? "read" : "mapped", s->global_rope.factor);
    log_info("context: %d of %d tokens in %d slot%s, KV %s/%s up to %zu MiB, scratch %zu MiB", c->context,
             s->context, c->sequences, c->sequences > 1 ? "s" : "", type_find(c->kv_types[KV_KEYS])->name,
             type_find(c->kv_types[KV_VALUES])->name, kv_bytes / MIB, scratch_bytes / MIB);
    log_info("cpu: %s kernels, %d thread%s, steps of %d tokens", e->kernels.name, c->threads,
             c->threads > 1 ? "s" : "", c->step_rows);
    for (int g = 0; g < p->gpu_count; g++)
        log_info("%s: %s", e->machine.gpus[g].name, plan_duties(p, s, &p->gpus[g]).text);
    if (e->advice.text[0])
        log_info("note: %s", e->advice.text);
    if (e->load_quantization.saved)
        log_info("attention: converted to Q8_0, which saves %zu MiB", e->load_quantization.saved / MIB);
    if (e->draft)
        log_info("draft: %d layers, %zu MiB, on %s", e->draft->model.shape.layer_count,
                 e->draft->file->tensor_bytes / MIB,
                 plan_uses_gpu(&e->draft->plan) ? e->draft->machine.gpus[0].name : "the CPU");
}
