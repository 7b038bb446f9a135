/* stage.c - the `stage` interface on ggml: running a program, and doing the host's work between its graphs.
 *
 * Each entry packs its arguments into a small struct, so that its body can run under catch_abort. The
 * engine's thread calls them. */
#include "base/numbers.h"
#include "device/ggml/aborts.h"
#include "device/ggml/program.h"

#include <assert.h>
#include <stdlib.h>

/* Moves the choices that this device holds from the stage buffers into the program, leaving NO_EXPERT behind.
 * The graph's shape is fixed, so any other choice becomes a spare frame at a weight of zero. That frame must
 * not be refilling, and CUDA needs a row's frames to be distinct. */
static void claim_choices(gpu_stage *g, const program *p, int layer)
{
    int used = g->setting.model->shape.experts_used;
    expert_choice *choices = host_buffers(g->host).choices;
    int32_t *frames = mirror_of(g, p->frames);
    float *weights = mirror_of(g, p->weights);
    bool taken[SHAPE_MAX_EXPERTS];
    for (int row = 0; row < p->shape.rows; row++, choices += used, frames += used, weights += used) {
        memcpy(taken, g->experts.layers[layer].busy, (size_t)g->experts.layers[layer].frames * sizeof *taken);
        for (int i = 0; i < used; i++) {
            frames[i] = choices[i].expert == NO_EXPERT
                            ? NO_FRAME
                            : expert_cache_frame(&g->experts, layer, choices[i].expert);
            weights[i] = frames[i] == NO_FRAME ? 0 : choices[i].weight;
            if (frames[i] != NO_FRAME) {
                taken[frames[i]] = true;
                choices[i].expert = NO_EXPERT;
            }
        }
        for (int i = 0, spare = 0; i < used; i++) {
            if (frames[i] != NO_FRAME)
                continue;
            while (taken[spare])
                spare++;
            assert(spare < g->experts.layers[layer].frames); /* the plan and the cache leave enough */
            frames[i] = spare;
            taken[spare] = true;
        }
    }
    exchange_push(g, p->frames, p->weights);
}

/* Waits for the router's scores, and chooses on the host. The normed rows come too unless the experts are
 * streamed, when they are needed only on the device. */
static void route(gpu_stage *g, const program *p, int layer)
{
    expert_place place = g->setting.plan->experts[layer];
    stage_buffers shared = host_buffers(g->host);
    exchange_pull(g, p->scores, p->streams ? p->scores : p->normed);
    host_route(g->host, layer, mirror_of(g, p->scores), p->shape.rows);
    if (place.home == EXPERTS_DIVIDED)
        memcpy(shared.normed, mirror_of(g, p->normed), ggml.nbytes(p->normed));
    else if (place.frames)
        expert_cache_use(&g->experts, layer, shared.choices, p->shape.rows);
    if (place.frames && !p->streams)
        claim_choices(g, p, layer);
}

static bool run_host_experts(gpu_stage *g, const program *p, int layer, error *err)
{
    if (p->streams)
        return stream_experts(g, p, layer, err);
    memset(mirror_of(g, p->host_sum), 0, ggml.nbytes(p->host_sum));
    host_run_experts(g->host, layer, mirror_of(g, p->normed), p->shape.rows, mirror_of(g, p->host_sum));
    exchange_push(g, p->host_sum, p->host_sum);
    return true;
}

/* Advances *out past what it writes. */
static bool take_logits(gpu_stage *g, const tensor *logits, float **out, error *err)
{
    ggml.backend_tensor_get_async(g->backend, logits, *out, 0, ggml.nbytes(logits));
    ggml.backend_synchronize(g->backend);
    g->gave_nan = !logits_check(*out, (size_t)ggml.nelements(logits), err);
    *out += ggml.nelements(logits);
    return !g->gave_nan;
}

typedef struct {
    gpu_stage *stage;
    const step *step;
    bool interrupted;
} running;

static bool run_segments(running *r, const program *p, error *err)
{
    gpu_stage *g = r->stage;
    float *logits = r->step->logits;
    bool ok = true;
    for (const segment *s = p->segments; s && ok && !r->interrupted; s = s->next) {
        if (!submit(g, s->graph, err))
            return false;
        switch (s->then) {
        case THEN_WAIT: ggml.backend_synchronize(g->backend); break;
        case THEN_ROUTE: route(g, p, s->layer); break;
        case THEN_HOST_EXPERTS: ok = run_host_experts(g, p, s->layer, err); break;
        case THEN_TAP:
            exchange_pull(g, p->residual, p->residual);
            step_write_taps(r->step, s->layer, mirror_of(g, p->residual), (size_t)p->residual->ne[0]);
            break;
        case THEN_LOGITS: ok = take_logits(g, s->logits, &logits, err); break;
        }
        r->interrupted = step_is_interrupted(r->step);
    }
    return ok;
}

static bool run_pass(void *context, error *err)
{
    running *r = context;
    gpu_stage *g = r->stage;
    stage_buffers shared = host_buffers(g->host);
    pass_shape form;
    inputs_shape(g, r->step, &form);
    const program *p = program_for(g, &form, err);
    if (!p)
        return false;
    inputs_push(g, p, r->step);
    /* The previous stage left this layer's input, and the choices that it could not serve. */
    if (g->share->continues_divided) {
        memcpy(mirror_of(g, p->normed), shared.normed, ggml.nbytes(p->normed));
        exchange_push(g, p->normed, p->normed);
        claim_choices(g, p, g->share->first_layer - 1);
    }
    if (!run_segments(r, p, err))
        return false;
    if (r->interrupted) {
        ggml.backend_synchronize(g->backend);
    } else if (!g->share->head) {
        exchange_pull(g, p->residual, p->residual);
        memcpy(shared.residual, mirror_of(g, p->residual), ggml.nbytes(p->residual));
    }
    return refiller_tend(g->refiller, err);
}

static stage_result gpu_run(stage *self, const step *s, error *err)
{
    running r = {.stage = (gpu_stage *)self, .step = s};
    if (!catch_abort(r.stage->name, run_pass, &r, &r.stage->aborted, err))
        return r.stage->gave_nan ? STAGE_POISONED : STAGE_LOST;
    return r.interrupted ? STAGE_INTERRUPTED : STAGE_DONE;
}

typedef struct {
    const gpu_stage *stage;
    const page_transfer *transfer;
    size_t offset;
} copying;

static bool copy(void *context, error *err)
{
    (void)err;
    const copying *c = context;
    pages_copy(c->stage, c->transfer, c->offset);
    return true;
}

static bool gpu_copy(stage *self, const page_transfer *t, size_t offset, error *err)
{
    gpu_stage *g = (gpu_stage *)self;
    return catch_abort(g->name, copy, &(copying){g, t, offset}, &g->aborted, err);
}

static int gpu_rows_in_pass(stage *self, const step *s)
{
    return inputs_rows_in_pass((gpu_stage *)self, s);
}

typedef struct {
    gpu_stage *stage;
    upload_progress *progress;
} uploading;

static bool upload(void *context, error *err)
{
    const uploading *u = context;
    gpu_stage *g = u->stage;
    if (!memory_upload(g, u->progress, err) || !grow_device_allocator(g, err))
        return false;
    if (!g->share->cache_bytes)
        return true;
    g->refiller = refiller_start(&g->experts, g->name, memory_refill, g, err);
    return g->refiller != NULL;
}

static bool gpu_upload(stage *self, upload_progress *p, error *err)
{
    gpu_stage *g = (gpu_stage *)self;
    return catch_abort(g->name, upload, &(uploading){g, p}, &g->aborted, err);
}

static bool release(void *context, error *err)
{
    (void)err;
    gpu_stage *g = context;
    programs_free(g);
    ggml.free(g->stream_tensors);
    ggml.backend_free(g->uploader);
    ggml.backend_free(g->backend);
    memory_free(g);
    return true;
}

static void gpu_close(stage *self)
{
    gpu_stage *g = (gpu_stage *)self;
    refiller_stop(g->refiller, g->aborted); /* it may be waiting for a lock that ggml will never let go */
    expert_cache_report(&g->experts, g->name);
    if (g->aborted || g->refill_aborted || !catch_abort(g->name, release, g, &g->aborted, &(error){0}))
        return; /* other threads may still be inside it */
    expert_cache_close(&g->experts);
    free(g);
}

/* Writes the programs at the extremes, so that what the device cannot run fails at the start: a full step as
 * deep as its masks reach, as many rows as they allow at the end of the context, and one row there. */
static bool check_programs(gpu_stage *g, error *err)
{
    const ggml_footprint *f = &g->footprint;
    int full = g->setting.plan->capacity.step_rows,
        deep = (int)min_size(f->mask_values / (size_t)f->global_cells, (size_t)full);
    int shallow =
        (int)min_size(f->mask_values / (size_t)full / CELL_UNIT * CELL_UNIT, (size_t)f->global_cells);
    const struct {
        int rows, cells;
    } trials[] = {{full, shallow}, {deep, f->global_cells}, {1, f->global_cells}};
    for (int i = 0; i < COUNT_OF(trials); i++) {
        int rows = trials[i].rows;
        pass_shape form = {
            .rows = rows, .wanted = g->share->head ? min_int(rows, HEAD_ROWS) : 0, .run_count = 1};
        form.runs[0] =
            (run){.rows = rows,
                  .cells = {[GLOBAL_LAYERS] = {0, trials[i].cells}, [WINDOW_LAYERS] = {0, f->ring_cells}}};
        if (!program_for(g, &form, err))
            return false;
    }
    return true;
}

/* Only back ends that compute on the CPU have this entry. ISO C cannot cast its address to a function's. */
static void use_our_thread_count(gpu_stage *g)
{
    void *entry = ggml.backend_reg_get_proc_address(ggml.backend_dev_backend_reg(g->device),
                                                    "ggml_backend_set_n_threads");
    ggml_backend_set_n_threads_t set;
    memcpy(&set, &entry, sizeof entry);
    if (entry)
        set(g->backend, g->setting.plan->capacity.threads);
}

static bool check_types(const gguf *file, error *err)
{
    for (const gguf_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++)
        if ((int)t->type >= GGML_TYPE_COUNT)
            return fail(err, "this ggml is older than the type %s; update it, or give -dev none",
                        type_find(t->type)->name);
    return true;
}

static bool start(void *context, error *err)
{
    gpu_stage *g = context;
    bool streams = g->footprint.stream_bytes > 0;
    g->backend = ggml.backend_dev_init(g->device, NULL);
    g->uploader = streams ? ggml.backend_dev_init(g->device, NULL) : NULL;
    if (!g->backend || (streams && !g->uploader))
        return fail(err, "cannot start the device");
    use_our_thread_count(g);
    if (!check_types(g->setting.model->file, err) ||
        !expert_cache_open(&g->experts, &g->setting.model->shape, g->setting.usage, err) ||
        !memory_allocate(g, err))
        return false;
    log_info("%s: %.2f MiB allocated of %.2f planned", g->name, (double)memory_allocated(g) / MIB,
             (double)share_bytes(g->share) / MIB);
    return check_programs(g, err);
}

stage *open_stage(void *handle, const stage_setting *setting, int index, host_experts *host, error *err)
{
    gpu_stage *g = calloc(1, sizeof *g);
    if (!g) {
        error_set(err, "not enough memory for a device");
        return NULL;
    }
    g->interface = (stage){.run = gpu_run,
                           .copy = gpu_copy,
                           .upload = gpu_upload,
                           .rows_in_pass = gpu_rows_in_pass,
                           .close = gpu_close,
                           .experts = &g->experts.counts};
    g->setting = *setting;
    g->share = &setting->plan->gpus[index];
    g->footprint = footprint_ggml(setting->model, &setting->plan->capacity, g->share->duties);
    g->host = host;
    g->device = handle;
    g->name = ggml.backend_dev_name(g->device);
    if (catch_abort(g->name, start, g, &g->aborted, err))
        return &g->interface;
    gpu_close(&g->interface);
    return NULL;
}
