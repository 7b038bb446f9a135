/* attention.c - the attention half of a layer, as a graph. It is written on the engine's thread, and owns
 * nothing.
 *
 * It is cut into pieces of some rows and some KV heads: so that a ring need not hold a whole step, so that no
 * kernel runs long at depth, and so that CUDA's f16 copy of quantized KV is of one head rather than all. */
#include "base/numbers.h"
#include "device/ggml/program.h"

#include <math.h>

/* Multiply-adds for one row, one cell and one KV head. */
static double work_of(const gpu_stage *g, layer_kind kind)
{
    const shape *s = &g->setting.model->shape;
    int heads = 0;
    for (int layer = 0; layer < s->layer_count; layer++)
        if (s->layers[layer].sliding == (kind == WINDOW_LAYERS))
            heads = max_int(heads, s->layers[layer].heads);
    return 2.0 * HEAD_SIZE * heads / s->kv_heads;
}

int attention_chunk_rows(const gpu_stage *g, layer_kind kind, const run *r)
{
    /* A global layer's chunk is as many units of LEAST_ATTENTION_ROWS as make one head a long graph. */
    int units =
        (int)fmin(GRAPH_WORK / work_of(g, kind) / r->cells[kind].count / LEAST_ATTENTION_ROWS, r->rows);
    int most = kind == WINDOW_LAYERS ? g->footprint.ring_chunk : max_int(units, 1) * LEAST_ATTENTION_ROWS;
    return min_int(most, r->rows);
}

int attention_heads_at_once(const gpu_stage *g, layer_kind kind, int rows, int cells)
{
    const tensor_type *types = g->setting.plan->capacity.kv_types;
    int heads = (int)fmin(GRAPH_WORK / work_of(g, kind) / rows / cells, g->setting.model->shape.kv_heads);
    bool is_quantized = types[KV_KEYS] != TYPE_F16 || types[KV_VALUES] != TYPE_F16;
    if (is_quantized && rows > 1) /* a single row reads quantized KV without a copy */
        heads = min_int(heads, g->footprint.copy_cells / cells);
    return max_int(heads, 1);
}

/* `x` is [heads * HEAD_SIZE, rows]. The result is [HEAD_SIZE, heads, rows], in other memory, since ggml fuses
 * no operations that end where they began. */
static tensor *norm_and_rotate(writer *w, tensor *x, tensor *norm, layer_kind kind)
{
    builder *b = &w->builder;
    const model *m = b->stage->setting.model;
    bool global = kind == GLOBAL_LAYERS;
    const rope_settings *r = global ? &m->shape.global_rope : &m->shape.sliding_rope;
    tensor *heads =
        normalised(b, ggml.reshape_3d(b->tensors, x, HEAD_SIZE, x->ne[0] / HEAD_SIZE, x->ne[1]), norm, NULL);
    /* YaRN goes in as our own divisors and scale: ggml's parameters for it would apply the scale again. So
     * its frequency scale is 1 and its extension factor 0, which leaves the two betas at the end unused. */
    float scale = (float)(global ? m->global_rope.scale : m->sliding_rope.scale);
    return over(ggml.rope_ext(b->tensors, heads, w->program->positions, global ? b->stage->yarn : NULL,
                              r->dims, GGML_ROPE_TYPE_NEOX, r->original_context, (float)r->base, 1, 0, scale,
                              32, 1),
                heads);
}

/* Writes a chunk's keys or values into `cache`, converting them to its type. `rows` has those of the whole
 * pass, [HEAD_SIZE * kv_heads, rows]. */
static void store(builder *b, const chunk *c, tensor *cache, tensor *rows)
{
    size_t row_bytes = (size_t)cache->ne[2] * HEAD_SIZE * sizeof(float);
    tensor *heads = ggml.view_2d(b->tensors, rows, HEAD_SIZE, c->places->ne[0], HEAD_SIZE * sizeof(float),
                                 (size_t)c->first_row * row_bytes);
    ggml.set_rows(b->tensors, ggml.reshape_2d(b->tensors, cache, HEAD_SIZE, cache->ne[1] * cache->ne[2]),
                  heads, c->places);
}

/* What one attention operation covers. */
typedef struct {
    const chunk *chunk;
    int first_head, heads; /* of the KV heads */
} piece;

/* A view of the piece's keys or values: [HEAD_SIZE, cells, KV heads]. */
static tensor *cached(builder *b, tensor *cache, piece p)
{
    return ggml.view_3d(b->tensors, cache, HEAD_SIZE, p.chunk->cells.count, p.heads, cache->nb[1],
                        cache->nb[2],
                        (size_t)p.chunk->cells.first * cache->nb[1] + (size_t)p.first_head * cache->nb[2]);
}

/* A view of the piece's queries: [HEAD_SIZE, query heads, rows]. */
static tensor *queries_of(builder *b, const gpu_layer *l, tensor *queries, piece p)
{
    int64_t group = queries->ne[1] / l->kv[KV_KEYS]->ne[2];
    return ggml.view_3d(
        b->tensors, queries, HEAD_SIZE, p.heads * group, p.chunk->rows, queries->nb[1], queries->nb[2],
        (size_t)p.chunk->first_row * queries->nb[2] + (size_t)(p.first_head * group) * queries->nb[1]);
}

/* The result has the shape of queries_of. */
static tensor *attend(builder *b, const gpu_layer *l, tensor *queries, piece p)
{
    tensor *by_head = ggml.permute(b->tensors, queries_of(b, l, queries, p), 0, 2, 1, 3);
    tensor *keys = cached(b, l->kv[KV_KEYS], p), *values = cached(b, l->kv[KV_VALUES], p);
    tensor *result =
        ggml.flash_attn_ext(b->tensors, by_head, keys, values, p.chunk->mask, 1 / sqrtf(HEAD_SIZE), 0, 0);
    ggml_sum_in_f32(result);
    b->work += 2 * (double)ggml.nelements(result) * p.chunk->cells.count;
    return fresh(b, result);
}

/* Stores each chunk's keys and values, `sides`, and then attends, unless `queries` is NULL. Each piece's
 * result takes the place of its queries. */
static void attend_in_pieces(writer *w, const gpu_layer *l, layer_kind kind, tensor *queries, tensor **sides)
{
    builder *b = &w->builder;
    int kv_heads = (int)l->kv[KV_KEYS]->ne[2];
    size_t mark = b->compute_used;
    for (const chunk *c = w->program->chunks[kind]; c; c = c->next) {
        for (kv_side side = KV_KEYS; side < KV_SIDES; side++)
            store(b, c, l->kv[side], sides[side]);
        int most = attention_heads_at_once(b->stage, kind, c->rows, c->cells.count);
        for (int head = 0; queries && head < kv_heads; head += most) {
            piece p = {c, head, min_int(most, kv_heads - head)};
            tensor *result = attend(b, l, queries, p);
            ggml.cpy(b->tensors, result, queries_of(b, l, queries, p));
            b->compute_used = mark;
            end_if_long(w);
        }
    }
}

void write_attention(writer *w, int layer, bool only_store)
{
    builder *b = &w->builder;
    const gpu_layer *l = &b->stage->layers[layer];
    const shape *s = &b->stage->setting.model->shape;
    layer_kind kind = s->layers[layer].sliding ? WINDOW_LAYERS : GLOBAL_LAYERS;
    const chunk *first = w->program->chunks[kind];
    b->compute_used = 0;

    /* Project, normalise and rotate. */
    tensor *normed = normalised(b, w->residual, l->attention_norm, NULL);
    tensor *sides[KV_SIDES], *queries = NULL, *gates = NULL;
    sides[KV_KEYS] = product(b, l->key, normed, NULL, NULL);
    sides[KV_VALUES] = product(b, l->value, normed, NULL, NULL);
    if (!only_store) {
        queries = product(b, l->query, normed, NULL, NULL);
        gates = product(b, l->gate, normed, NULL, NULL);
        queries = norm_and_rotate(w, queries, l->query_norm, kind);
        gates = over(ggml.softplus(b->tensors, gates), gates);
    }
    sides[KV_KEYS] = norm_and_rotate(w, sides[KV_KEYS], l->key_norm, kind);
    if (only_store) {
        attend_in_pieces(w, l, kind, NULL, sides);
        return;
    }

    /* Store and attend. A single piece needs no copy of its result. Between several, a graph may end. */
    tensor *attended; /* [HEAD_SIZE, heads, rows] */
    if (!first->next &&
        attention_heads_at_once(b->stage, kind, first->rows, first->cells.count) == s->kv_heads) {
        attend_in_pieces(w, l, kind, NULL, sides);
        attended = attend(b, l, queries, (piece){first, 0, s->kv_heads});
    } else {
        attended = carried(b, queries);
        gates = carried(b, gates);
        for (kv_side side = KV_KEYS; side < KV_SIDES; side++)
            sides[side] = carried(b, sides[side]);
        attend_in_pieces(w, l, kind, attended, sides);
    }

    /* Gate and project. A head has one gate, or one for each of its values. */
    int64_t heads = attended->ne[1], rows = attended->ne[2];
    gates = ggml.reshape_3d(b->tensors, gates, gates->ne[0] / heads, heads, rows);
    attended = over(ggml.mul(b->tensors, attended, gates), attended);
    add_to_residual(
        w, product(b, l->output, ggml.reshape_2d(b->tensors, attended, HEAD_SIZE * heads, rows), NULL, NULL));
}
