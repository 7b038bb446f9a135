/* stream.c - running the host's experts on the GPU, for a step long enough to use most of them.
 *
 * They go over in batches, through two buffers: the pool gathers one batch into pinned memory while the one
 * before it is uploaded and the one before that is computed. Each (row, expert) pair is computed as a row of
 * its own, and at the end every row collects its pairs.
 *
 * It runs on the engine's thread, but for `gather`. Its graphs are written anew each time, since they depend
 * on the choices. */
#include "base/numbers.h"
#include "device/ggml/program.h"

#include <assert.h>

/* A call is one run of a network over some pairs, and takes at most CALL_TENSORS to describe. Each matrix is
 * gathered in GATHER_PARTS tasks. */
enum { MATRICES = 3, CALL_TENSORS = 36, GATHER_PARTS = 4 };

/* Experts that lie in one network's frames together. */
typedef struct {
    gpu_network network;
    int count;
    int experts[SHAPE_MAX_EXPERTS]; /* for each frame; NO_EXPERT for one to leave alone */
} batch;

typedef struct {
    builder builder;
    const program *program;
    const feed_forward *source;   /* the layer's experts in RAM */
    const expert_choice *choices; /* [rows][used] */
    int layer, used, rows;
    int pairs_in_expert[SHAPE_MAX_EXPERTS];
    tensor *results;  /* [hidden, pairs], in the order that they are computed */
    tensor *found_at; /* [rows, used], padded: which of those is each choice of each row */
    int computed;     /* pairs so far */
    batch batches[2]; /* what each stream buffer holds */
    int gathering;    /* which of them the pool is filling */
} streaming;

static const matrix *source_matrix(const streaming *s, int index)
{
    const matrix *all[MATRICES] = {&s->source->gate, &s->source->up, &s->source->down};
    return all[index];
}

static gpu_matrix *network_matrix(gpu_network *n, int index)
{
    gpu_matrix *all[MATRICES] = {&n->gate, &n->up, &n->down};
    return all[index];
}

static size_t offset_in(const mirrored *memory, const tensor *t)
{
    return (size_t)((const char *)t->data - (const char *)memory->bytes->data);
}

/* A task of the pool: copies one part of one matrix of one expert into the buffer's mirror. */
static void gather(void *context, int task, int thread)
{
    (void)thread;
    streaming *s = context;
    batch *next = &s->batches[s->gathering];
    const mirrored *memory = &s->builder.stage->streams[s->gathering];
    int frame = task / (MATRICES * GATHER_PARTS), index = task / GATHER_PARTS % MATRICES;
    matrix m = matrix_expert(*source_matrix(s, index), next->experts[frame]);
    size_t part = (size_t)(task % GATHER_PARTS), bytes = matrix_bytes(&m);
    size_t start = bytes * part / GATHER_PARTS, end = bytes * (part + 1) / GATHER_PARTS;
    uint8_t *stack = memory->mirror + offset_in(memory, network_matrix(&next->network, index)->values);
    memcpy(stack + (size_t)frame * bytes + start, m.data + start, end - start);
}

/* Gives `t` the bytes from *offset on in one of the two buffers, and returns where they are on the host. */
static void *lay_out(const mirrored *memory, tensor *t, size_t *offset)
{
    uint8_t *mirror = memory->mirror + *offset;
    t->buffer = memory->on_device;
    t->data = (char *)memory->bytes->data + *offset;
    size_t padded = round_up(ggml.backend_buffer_get_alloc_size(t->buffer, t), GPU_ALIGNMENT);
    memset(mirror + ggml.nbytes(t), 0, padded - ggml.nbytes(t)); /* CUDA reads the padding */
    *offset += padded;
    return mirror;
}

/* Takes the next experts, from *expert on, that are needed and not held. Lays them out in buffer `half`, and
 * returns the bytes; 0 when none is left. */
static size_t plan_batch(streaming *s, int half, int *expert)
{
    gpu_stage *g = s->builder.stage;
    batch *next = &s->batches[half];
    for (next->count = 0;
         *expert < g->setting.model->shape.experts && next->count < g->footprint.stream_experts; ++*expert)
        if (s->pairs_in_expert[*expert] && expert_cache_frame(&g->experts, s->layer, *expert) == NO_FRAME)
            next->experts[next->count++] = *expert;
    size_t offset = 0;
    for (int i = 0; next->count && i < MATRICES; i++) {
        const matrix *m = source_matrix(s, i);
        gpu_matrix *made = network_matrix(&next->network, i);
        *made = (gpu_matrix){
            ggml.new_tensor_3d(s->builder.tensors, (enum ggml_type)m->type, m->cols, m->rows, next->count)};
        lay_out(&g->streams[half], made->values, &offset);
        if (!m->scale)
            continue;
        made->scale = ggml.new_tensor_2d(s->builder.tensors, GGML_TYPE_F32, 1, next->count);
        float *scales = lay_out(&g->streams[half], made->scale, &offset);
        for (int frame = 0; frame < next->count; frame++)
            scales[frame] = m->scale[next->experts[frame]];
    }
    return offset;
}

/* On the host: [rows], where the result of each row's `choice`th expert is. */
static int32_t *found_at(const streaming *s, int choice)
{
    return (int32_t *)((char *)mirror_of(s->builder.stage, s->found_at) +
                       (size_t)choice * s->found_at->nb[1]);
}

/* Writes the operations for `count` pairs. It looks for them in the choices from *next on, and advances that.
 * `frame_of`, [experts], is NO_FRAME for an expert that is not in this batch. */
static void write_call(streaming *s, const batch *from, const int *frame_of, int count, int *next)
{
    builder *b = &s->builder;
    size_t mark = b->compute_used;
    tensor *rows = exchanged(b, ggml.new_tensor_1d(b->tensors, GGML_TYPE_I32, count));
    tensor *frames = exchanged(b, ggml.new_tensor_2d(b->tensors, GGML_TYPE_I32, 1, count));
    tensor *weights = exchanged(b, ggml.new_tensor_3d(b->tensors, GGML_TYPE_F32, 1, 1, count));
    int32_t *row_values = mirror_of(b->stage, rows), *frame_values = mirror_of(b->stage, frames);
    float *weight_values = mirror_of(b->stage, weights);
    for (int pair = 0; pair < count; ++*next) {
        assert(*next < s->rows * s->used);
        expert_choice choice = s->choices[*next];
        if (frame_of[choice.expert] == NO_FRAME)
            continue;
        row_values[pair] = *next / s->used;
        frame_values[pair] = frame_of[choice.expert];
        weight_values[pair] = choice.weight;
        found_at(s, *next % s->used)[*next / s->used] = s->computed + pair;
        pair++;
    }
    exchange_push(b->stage, rows, weights);
    tensor *x = fresh(b, ggml.get_rows(b->tensors, s->program->normed, rows));
    tensor place = {.buffer = s->results->buffer,
                    .data = (char *)s->results->data + (size_t)s->computed * s->results->nb[1]};
    ggml.set_output(network_result(b, from->network, ggml.reshape_3d(b->tensors, x, x->ne[0], 1, count),
                                   frames, weights, &place));
    s->computed += count;
    b->compute_used = mark;
}

static bool end_and_submit(builder *b)
{
    struct ggml_cgraph *graph = end_graph(b);
    return !b->failed && submit(b->stage, graph, b->err);
}

/* Starts one graph for all the pairs whose experts are in the batch. */
static bool compute(streaming *s, const batch *from)
{
    int frame_of[SHAPE_MAX_EXPERTS], pairs = 0, next = 0;
    for (int e = 0; e < SHAPE_MAX_EXPERTS; e++)
        frame_of[e] = NO_FRAME;
    for (int frame = 0; frame < from->count; frame++)
        if (from->experts[frame] != NO_EXPERT) {
            frame_of[from->experts[frame]] = frame;
            pairs += s->pairs_in_expert[from->experts[frame]];
        }
    for (; pairs > 0; pairs -= s->rows) /* scratch has room for a step's rows at a time */
        write_call(s, from, frame_of, min_int(pairs, s->rows), &next);
    return end_and_submit(&s->builder);
}

static bool compute_held(streaming *s)
{
    const gpu_stage *g = s->builder.stage;
    const cached_layer *held = &g->experts.layers[s->layer];
    batch all = {.network = g->layers[s->layer].experts, .count = held->frames};
    for (int frame = 0; frame < held->frames; frame++)
        all.experts[frame] = held->busy[frame] ? NO_EXPERT : held->expert_in[frame];
    return compute(s, &all);
}

/* Each round gathers into one buffer, waits for the other's upload and for this one's last graph, and then
 * starts the other's graph and this one's upload. */
static bool compute_streamed(streaming *s)
{
    gpu_stage *g = s->builder.stage;
    for (int half = 0, expert = 0;; half = !half) {
        size_t bytes = plan_batch(s, half, &expert);
        s->gathering = half;
        pool_run(g->setting.pool, gather, s, s->batches[half].count * MATRICES * GATHER_PARTS);
        ggml.backend_synchronize(g->uploader);
        ggml.backend_synchronize(g->backend);
        if (!compute(s, &s->batches[!half])) /* first, since its small copies would queue behind the upload */
            return false;
        if (!bytes)
            return true;
        ggml.backend_tensor_set_async(g->uploader, g->streams[half].bytes, g->streams[half].mirror, 0, bytes);
    }
}

/* Adds each row's results to the residual, in the order of its choices. */
static bool collect(streaming *s)
{
    builder *b = &s->builder;
    size_t mark = b->compute_used;
    tensor *residual = s->program->residual;
    assert(s->computed == s->rows * s->used);
    exchange_push(b->stage, s->found_at, s->found_at);
    for (int choice = 0; choice < s->used; choice++) {
        tensor *indices = ggml.view_1d(b->tensors, s->found_at, s->rows, (size_t)choice * s->found_at->nb[1]);
        tensor *part = fresh(b, ggml.get_rows(b->tensors, s->results, indices));
        residual = over(ggml.add(b->tensors, residual, part), residual);
        b->compute_used = mark;
    }
    return end_and_submit(b);
}

bool stream_experts(gpu_stage *g, const program *p, int layer, error *err)
{
    const model *m = g->setting.model;
    int used = m->shape.experts_used, rows = p->shape.rows;
    size_t graphs = (size_t)(m->shape.experts / g->footprint.stream_experts) + (size_t)used + 4;
    if (!g->stream_tensors)
        g->stream_tensors = tensors_open(builder_bytes(graphs * CALL_TENSORS + 4 * (size_t)used, graphs));
    ggml.reset(g->stream_tensors);
    streaming s = {
        .builder = {.stage = g, .tensors = g->stream_tensors, .exchange_used = p->exchange_used, .err = err},
        .program = p,
        .source = &m->layers[layer].experts,
        .choices = host_buffers(g->host).choices,
        .layer = layer,
        .used = used,
        .rows = rows};
    for (int i = 0; i < rows * used; i++)
        s.pairs_in_expert[s.choices[i].expert]++;
    for (int e = 0; g->setting.plan->residence == RESIDENCE_ON_DEMAND && e < m->shape.experts; e++)
        if (s.pairs_in_expert[e] && expert_cache_frame(&g->experts, layer, e) == NO_FRAME)
            model_read_expert_ahead(m, layer, e);
    builder *b = &s.builder;
    s.results =
        fresh(b, ggml.new_tensor_2d(b->tensors, GGML_TYPE_F32, m->shape.hidden, (int64_t)rows * used));
    s.found_at = exchanged(b, ggml.new_tensor_2d(b->tensors, GGML_TYPE_I32,
                                                 (int64_t)round_up((size_t)rows, WANTED_STRIDE), used));
    return compute_held(&s) && compute_streamed(&s) && collect(&s);
}
