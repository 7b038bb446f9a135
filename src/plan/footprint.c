/* footprint.c - counts pages, and carves a step's scratch out of one block, sized for the largest layer. */
#include "plan/footprint.h"

#include "base/numbers.h"

#include <assert.h>

page_counts footprint_pages(const shape *s, const capacity *c)
{
    int context_pages = divide_up(c->context, KV_PAGE);
    return (page_counts){
        .global = context_pages + c->sequences - 1, /* each sequence can end in a partly used page */
        /* One page more than a chunk can see, since neither of its ends need be at a page's. */
        .ring = min_int(divide_up(s->window - 1 + ATTENTION_CHUNK, KV_PAGE) + 1, context_pages)};
}

size_t footprint_head_bytes(const capacity *c)
{
    return type_row_bytes(c->kv_types[KV_KEYS], HEAD_SIZE) +
           type_row_bytes(c->kv_types[KV_VALUES], HEAD_SIZE);
}

kv_footprint footprint_kv(const shape *s, const capacity *c, int layers)
{
    assert(layers >= 0 && layers <= s->layer_count);
    kv_footprint f = {.pages = footprint_pages(s, c),
                      .page_bytes = KV_PAGE * footprint_head_bytes(c),
                      .side_offsets = {0, kv_side_bytes(c->kv_types[KV_KEYS])}};
    for (int l = 0; l < layers; l++)
        f.sliding_layers += s->layers[l].sliding;
    f.global_layers = layers - f.sliding_layers;
    size_t all_heads = f.page_bytes * (size_t)s->kv_heads;
    f.global_bytes = all_heads * (size_t)f.pages.global * (size_t)f.global_layers;
    f.ring_bytes = all_heads * (size_t)f.pages.ring * (size_t)f.sliding_layers * (size_t)c->sequences;
    return f;
}

/* The most that any layer needs for one row. */
typedef struct {
    size_t heads;
    size_t gates, wide; /* floats, for the members of `scratch` with these names */
    size_t packed[INPUT_FORMAT_COUNT], packed_hidden; /* bytes, likewise */
} row_needs;

/* The bytes of one input row in the format that this matrix's kernel reads. Floats are read where
 * they lie. */
static size_t packed_bytes(const kernels *k, const matrix *m)
{
    input_format format = k->matmul[m->type].input;
    return format == INPUT_F32 ? 0 : input_row_bytes(format, m->cols);
}

static void need_input(row_needs *n, const kernels *k, const matrix *m)
{
    size_t *bytes = &n->packed[k->matmul[m->type].input];
    *bytes = max_size(*bytes, packed_bytes(k, m));
}

static row_needs count_needs(const model *m, const kernels *k)
{
    row_needs n = {0};
    size_t used = (size_t)m->shape.experts_used;
    need_input(&n, k, &m->head);
    need_input(&n, k, &m->encoder.fusion);
    n.wide = (size_t)m->encoder.fusion.cols;
    for (int l = 0; l < m->shape.layer_count; l++) {
        const layer_weights *w = &m->layers[l];
        const matrix *readers[] = {&w->query,        &w->key,       &w->value,       &w->gate,
                                   &w->output,       &w->router,    &w->common.gate, &w->common.up,
                                   &w->experts.gate, &w->experts.up};
        for (int i = 0; i < COUNT_OF(readers); i++)
            need_input(&n, k, readers[i]);
        n.heads = max_size(n.heads, (size_t)m->shape.layers[l].heads);
        n.gates = max_size(n.gates, (size_t)w->gate.rows);
        n.wide = max_size(n.wide, max_size((size_t)w->query.rows, (size_t)w->common.down.cols +
                                                                      used * (size_t)w->experts.down.cols));
        n.packed_hidden = max_size(n.packed_hidden, packed_bytes(k, &w->common.down) +
                                                        used * packed_bytes(k, &w->experts.down));
    }
    return n;
}

typedef struct {
    uint8_t *base;
    size_t used;
} arena;

/* Takes the next part of the arena. Each starts on its own cache line. */
static void *carve(arena *a, size_t count, size_t size)
{
    void *part = a->base ? a->base + a->used : NULL;
    a->used += round_up(count * size, 64);
    return part;
}

size_t footprint_scratch(scratch *out, uint8_t *base, const model *m, const kernels *k, const capacity *c)
{
    const shape *s = &m->shape;
    row_needs n = count_needs(m, k);
    size_t rows = (size_t)c->step_rows, choices = rows * (size_t)s->experts_used;
    arena a = {0};
    a.base = base;
    out->residual = carve(&a, rows * (size_t)s->hidden, sizeof(float));
    out->normed = carve(&a, rows * (size_t)s->hidden, sizeof(float));
    out->wide = carve(&a, rows * n.wide, sizeof(float));
    out->keys = carve(&a, rows * (size_t)s->kv_heads * HEAD_SIZE, sizeof(float));
    out->values = carve(&a, rows * (size_t)s->kv_heads * HEAD_SIZE, sizeof(float));
    out->gates = carve(&a, rows * n.gates, sizeof(float));
    for (int format = 0; format < INPUT_FORMAT_COUNT; format++)
        out->packed[format] = carve(&a, rows, n.packed[format]);
    out->packed_hidden = carve(&a, rows, n.packed_hidden);
    out->global_angles = carve(&a, rows, sizeof(rope_angles));
    out->sliding_angles = carve(&a, rows, sizeof(rope_angles));
    out->partition_sums =
        carve(&a, n.heads * ATTENTION_PARTITIONS * ATTENTION_SPLIT_ROWS, sizeof(attention_sum));
    out->live = carve(&a, rows, sizeof(int));
    out->router_scores = carve(&a, rows * (size_t)s->experts, sizeof(float));
    out->choices = carve(&a, choices, sizeof(expert_choice));
    out->routed_rows = carve(&a, choices, sizeof(int));
    out->routed_weights = carve(&a, choices, sizeof(float));
    out->threads = carve(&a, (size_t)c->threads, sizeof(thread_scratch));
    return a.used;
}
