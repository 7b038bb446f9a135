/* memory.c - everything that a stage on ggml allocates, and the copying of weights into it.
 *
 * Weights are first described, with a note in `sources` of where each comes from. ggml then allocates them
 * all as one buffer, and the upload goes through the two lists together. Only memory_refill runs on the
 * refilling thread. */
#include "base/numbers.h"
#include "device/ggml/aborts.h"
#include "device/ggml/state.h"

#include <assert.h>
#include <math.h>

/* Read from disk, copied and released this much at a time. */
#define UPLOAD_PIECE (64 * MIB)
/* At most: five vectors, and twelve matrices that may each have a scale. */
#define TENSORS_IN_LAYER 29

struct ggml_context *tensors_open(size_t bytes)
{
    return ggml.init((struct ggml_init_params){.mem_size = bytes, .no_alloc = true});
}

ggml_backend_buffer_t mirror_allocate(ggml_backend_dev_t owner, size_t bytes)
{
    ggml_backend_buffer_type_t pinned = ggml.backend_dev_host_buffer_type(owner);
    return ggml.backend_buft_alloc_buffer(pinned ? pinned : ggml.backend_cpu_buffer_type(), bytes);
}

/* Describes `count` matrices of a stack, from `m` on, and notes their source. */
static tensor *tensor_of(gpu_stage *g, const matrix *m, int count)
{
    buffer_append(&g->sources, m, sizeof *m);
    return ggml.new_tensor_3d(g->weight_tensors, (enum ggml_type)m->type, m->cols, m->rows, count);
}

static tensor *vector_of(gpu_stage *g, const float *values, int length)
{
    return tensor_of(g, &(matrix){(const uint8_t *)values, TYPE_F32, 1, length}, 1);
}

static gpu_matrix stack_of(gpu_stage *g, const matrix *m, int count)
{
    gpu_matrix made = {tensor_of(g, m, count)};
    if (m->scale)
        made.scale = tensor_of(g, &(matrix){(const uint8_t *)m->scale, TYPE_F32, count, 1}, 1);
    return made;
}

/* The statements keep the order of the tensors fixed, which an initializer would not. */
static gpu_network network_of(gpu_stage *g, const feed_forward *stacks, int first, int count)
{
    feed_forward f = feed_forward_expert(stacks, first);
    gpu_network made;
    made.gate = stack_of(g, &f.gate, count);
    made.up = stack_of(g, &f.up, count);
    made.down = stack_of(g, &f.down, count);
    return made;
}

static void hold_experts(gpu_stage *g, int layer, int first, int count)
{
    if (count > 0)
        g->layers[layer].experts = network_of(g, &g->setting.model->layers[layer].experts, first, count);
    expert_cache_hold(&g->experts, layer, first, count);
}

static void describe_layer(gpu_stage *g, int layer)
{
    const shape *s = &g->setting.model->shape;
    const capacity *c = &g->setting.plan->capacity;
    const layer_weights *w = &g->setting.model->layers[layer];
    gpu_layer *l = &g->layers[layer];
    l->attention_norm = vector_of(g, w->attention_norm, s->hidden);
    l->query_norm = vector_of(g, w->query_norm, HEAD_SIZE);
    l->key_norm = vector_of(g, w->key_norm, HEAD_SIZE);
    l->query = stack_of(g, &w->query, 1);
    l->key = stack_of(g, &w->key, 1);
    l->value = stack_of(g, &w->value, 1);
    l->output = stack_of(g, &w->output, 1);
    l->gate = stack_of(g, &w->gate, 1);
    l->feed_forward_norm = vector_of(g, w->feed_forward_norm, s->hidden);
    l->common = network_of(g, &w->common, 0, 1);
    const ggml_footprint *f = &g->footprint;
    int cells = s->layers[layer].sliding ? f->ring_cells * c->sequences : f->global_cells;
    for (kv_side side = KV_KEYS; side < KV_SIDES; side++)
        l->kv[side] = ggml.new_tensor_3d(g->kv_tensors, (enum ggml_type)c->kv_types[side], HEAD_SIZE, cells,
                                         s->kv_heads);
    if (s->layers[layer].dense)
        return;
    expert_place place = g->setting.plan->experts[layer];
    l->router = stack_of(g, &w->router, 1);
    l->router_bias = vector_of(g, w->router_bias, s->experts);
    hold_experts(g, layer, 0, place.home == EXPERTS_WITH_LAYER ? s->experts : place.frames);
}

static void describe_weights(gpu_stage *g)
{
    const model *m = g->setting.model;
    const rope_settings *rotation = &m->shape.global_rope;
    int first = g->share->first_layer;
    /* ggml computes each pair's plain frequency, and divides it by these. */
    for (int i = 0; i < m->global_rope.pairs; i++)
        g->yarn_divisors[i] =
            (float)(pow(rotation->base, -2.0 * i / rotation->dims) / m->global_rope.frequencies[i]);
    g->yarn = vector_of(g, g->yarn_divisors, m->global_rope.pairs);
    if (g->share->continues_divided) {
        assert(g->setting.plan->experts[first - 1].home == EXPERTS_DIVIDED);
        int kept = g->setting.plan->experts[first - 1].frames;
        hold_experts(g, first - 1, kept, m->shape.experts - kept);
    }
    for (int layer = first; layer < g->share->end_layer; layer++)
        describe_layer(g, layer);
    if (g->share->head) {
        g->output_norm = vector_of(g, m->output_norm, m->shape.hidden);
        g->head = stack_of(g, &m->head, 1);
    }
}

static bool allocate_mirrored(gpu_stage *g, mirrored *m, size_t bytes)
{
    m->on_device = ggml.backend_alloc_buffer(g->backend, bytes);
    m->on_host = mirror_allocate(g->device, bytes);
    if (!m->on_device || !m->on_host)
        return false;
    m->mirror = ggml.backend_buffer_get_base(m->on_host);
    m->bytes = ggml.new_tensor_1d(g->loose_tensors, GGML_TYPE_I8, (int64_t)bytes);
    return ggml.backend_tensor_alloc(m->on_device, m->bytes, ggml.backend_buffer_get_base(m->on_device)) ==
           GGML_STATUS_SUCCESS;
}

bool memory_allocate(gpu_stage *g, error *err)
{
    const ggml_footprint *f = &g->footprint;
    size_t layers = (size_t)(g->share->end_layer - g->share->first_layer);
    g->weight_tensors = tensors_open((layers + 1) * TENSORS_IN_LAYER * ggml.tensor_overhead());
    g->kv_tensors = tensors_open((layers + 1) * KV_SIDES * ggml.tensor_overhead());
    g->loose_tensors = tensors_open((1 + COUNT_OF(g->streams)) * ggml.tensor_overhead());
    describe_weights(g);
    g->weights = ggml.backend_alloc_ctx_tensors(g->weight_tensors, g->backend);
    g->kv = layers ? ggml.backend_alloc_ctx_tensors(g->kv_tensors, g->backend) : NULL;
    g->compute = ggml.backend_alloc_buffer(g->backend, f->compute_bytes);
    bool ok = !g->sources.failed && g->weights && (g->kv || !layers) && g->compute &&
              allocate_mirrored(g, &g->exchange, f->exchange_bytes);
    for (int i = 0; ok && f->stream_bytes && i < COUNT_OF(g->streams); i++)
        ok = allocate_mirrored(g, &g->streams[i], f->stream_bytes);
    if (!ok)
        return fail(err, "cannot allocate the %.1f GiB that were free a moment ago; raise --fit-target",
                    in_gib(share_bytes(g->share)));
    ggml.backend_buffer_set_usage(g->weights, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml.backend_buffer_set_usage(g->compute, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    return true;
}

size_t memory_allocated(const gpu_stage *g)
{
    ggml_backend_buffer_t all[] = {g->weights,
                                   g->kv,
                                   g->compute,
                                   g->exchange.on_device,
                                   g->streams[0].on_device,
                                   g->streams[1].on_device};
    size_t total = 0;
    for (int i = 0; i < COUNT_OF(all); i++)
        total += all[i] ? ggml.backend_buffer_get_size(all[i]) : 0;
    return total;
}

/* Uploads in pieces, so that little of the file is in RAM at once. A fused stack goes an expert at a time,
 * since its experts are not adjacent in the file. */
static bool upload_tensor(gpu_stage *g, tensor *t, const matrix *source, upload_progress *p, error *err)
{
    size_t each = source->gap ? matrix_bytes(source) : UPLOAD_PIECE;
    for (size_t offset = 0; offset < ggml.nbytes(t); offset += each) {
        span piece = {(const char *)source->data + offset + offset / each * source->gap,
                      min_size(each, ggml.nbytes(t) - offset)};
        if (!weights_fetch(&g->setting, piece, err))
            return false;
        ggml.backend_tensor_set(t, piece.data, offset, piece.size);
        weights_uploaded(&g->setting, piece, false, p);
    }
    return true;
}

bool memory_upload(gpu_stage *g, upload_progress *p, error *err)
{
    const matrix *source = BUFFER_ITEMS(&g->sources, matrix);
    for (tensor *t = ggml.get_first_tensor(g->weight_tensors); t;
         t = ggml.get_next_tensor(g->weight_tensors, t), source++)
        if (t == g->yarn) /* not a weight, so not part of the progress */
            ggml.backend_tensor_set(t, source->data, 0, ggml.nbytes(t));
        else if (!upload_tensor(g, t, source, p, err))
            return false;
    if (g->kv) /* unseen cells get a weight of zero, which would not cancel a stale NaN */
        ggml.backend_buffer_clear(g->kv, 0);
    return true;
}

typedef struct {
    const gpu_stage *stage;
    refill what;
} refilling;

static void copy_matrix(const refilling *r, gpu_matrix frames, matrix stack)
{
    matrix m = matrix_expert(stack, r->what.expert);
    size_t frame = (size_t)r->what.frame;
    ggml.backend_tensor_set(frames.values, m.data, frame * matrix_bytes(&m), matrix_bytes(&m));
    if (m.scale)
        ggml.backend_tensor_set(frames.scale, m.scale, frame * sizeof *m.scale, sizeof *m.scale);
}

static bool copy_expert(void *context, error *err)
{
    (void)err;
    const refilling *r = context;
    const feed_forward *from = &r->stage->setting.model->layers[r->what.layer].experts;
    gpu_network to = r->stage->layers[r->what.layer].experts;
    copy_matrix(r, to.gate, from->gate);
    copy_matrix(r, to.up, from->up);
    copy_matrix(r, to.down, from->down);
    expert_cached(&r->stage->setting, r->what.layer, r->what.expert);
    return true;
}

bool memory_refill(void *context, refill what, error *err)
{
    gpu_stage *g = context;
    return catch_abort(g->name, copy_expert, &(refilling){g, what}, &g->refill_aborted, err);
}

void memory_free(gpu_stage *g)
{
    mirrored *pairs[] = {&g->exchange, &g->streams[0], &g->streams[1]};
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        ggml.backend_buffer_free(pairs[i]->on_device);
        ggml.backend_buffer_free(pairs[i]->on_host);
    }
    ggml.backend_buffer_free(g->weights);
    ggml.backend_buffer_free(g->kv);
    ggml.backend_buffer_free(g->compute);
    ggml.free(g->weight_tensors);
    ggml.free(g->kv_tensors);
    ggml.free(g->loose_tensors);
    buffer_free(&g->sources);
}

static size_t offset_of(const gpu_stage *g, const tensor *t)
{
    return (size_t)((const char *)t->data - (const char *)g->exchange.bytes->data);
}

void *mirror_of(const gpu_stage *g, const tensor *t)
{
    return g->exchange.mirror + offset_of(g, t);
}

void exchange_push(const gpu_stage *g, const tensor *first, const tensor *last)
{
    ggml.backend_tensor_set(g->exchange.bytes, mirror_of(g, first), offset_of(g, first),
                            offset_of(g, last) + ggml.nbytes(last) - offset_of(g, first));
}

void exchange_pull(const gpu_stage *g, const tensor *first, const tensor *last)
{
    ggml.backend_tensor_get_async(g->backend, g->exchange.bytes, mirror_of(g, first), offset_of(g, first),
                                  offset_of(g, last) + ggml.nbytes(last) - offset_of(g, first));
    ggml.backend_synchronize(g->backend);
}
