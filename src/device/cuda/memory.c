/* Everything that a stage allocates, and where each matrix will lie. */
#include "base/numbers.h"
#include "device/cuda/state.h"

/* Unpacking a rare type can read this far past a matrix. */
#define OVERREAD 16

/* Hands out places in one allocation. Without a base it only counts. */
typedef struct {
    cuda_stage *stage;
    uint8_t *base;
    size_t used;
} arena;

static uint8_t *take(arena *a, size_t bytes)
{
    uint8_t *place = a->base ? a->base + a->used : NULL;
    a->used += round_up(bytes, GPU_ALIGNMENT);
    return place;
}

static uint8_t *consign(arena *a, const matrix *m)
{
    consignment c = {*m, take(a, cuda_matrix_bytes(m))};
    if (a->base)
        buffer_append(&a->stage->consignments, &c, sizeof c);
    return c.home;
}

/* NULL for no values. */
static const float *place_vector(arena *a, const float *values, int length)
{
    matrix column = {(const uint8_t *)values, TYPE_F32, length, 1, sizeof(float)};
    return values ? (const float *)consign(a, &column) : NULL;
}

static card_matrix place_matrix(arena *a, const matrix *m)
{
    card_matrix placed = card_matrix_of(m);
    placed.data = consign(a, m);
    placed.tables = a->stage->tables[m->type];
    placed.scale = place_vector(a, m->scale, 1);
    return placed;
}

/* Rows in the buffers from `first` on, in the forms that `readers` take. The list ends in NULL. */
static packed_rows packed_for(const cuda_stage *g, card_buffer first, const float *norm,
                              const card_matrix *const *readers)
{
    packed_rows p = {.norm = norm, .squares = g->buffers[CARD_SQUARES], .epsilon = g->shape->epsilon};
    for (; *readers; readers++)
        if ((*readers)->rows) {
            packed_form form = form_for((*readers)->type);
            p.forms[form] = g->buffers[(int)first + (int)form];
            p.width = (*readers)->cols;
        }
    return p;
}

#define PACKED_FOR(g, first, norm, ...) packed_for(g, first, norm, (const card_matrix *[]){__VA_ARGS__, NULL})

static void place_experts(arena *a, int layer, int frames)
{
    cuda_stage *g = a->stage;
    const feed_forward *stack = &g->setting.model->layers[layer].experts;
    card_layer *l = &g->layers[layer];
    card_matrix *routed = l->networks[ROUTED];
    card_matrices_of_expert(routed, stack);
    const float *scales[] = {stack->gate.scale, stack->up.scale, stack->down.scale};
    for (int part = 0; part < NETWORK_PARTS; part++) {
        routed[part].tables = g->tables[routed[part].type];
        routed[part].scale = place_vector(a, scales[part], g->shape->experts); /* also of those in RAM */
    }
    l->own_frames = frames;
    l->frames = take(a, (size_t)frames * cuda_expert_bytes(stack));
    l->feed_forward_in = PACKED_FOR(g, CARD_NORMED, NULL, &routed[GATE], &routed[UP]);
    l->hidden[ROUTED] = PACKED_FOR(g, CARD_ROUTED_HIDDEN, NULL, &routed[DOWN]);
}

static void place_layer(arena *a, int layer)
{
    cuda_stage *g = a->stage;
    const shape *s = g->shape;
    const layer_weights *w = &g->setting.model->layers[layer];
    expert_place place = g->setting.plan->experts[layer];
    card_layer *l = &g->layers[layer];
    card_matrix *common = l->networks[COMMON], *routed = l->networks[ROUTED];
    l->query_norm = place_vector(a, w->query_norm, HEAD_SIZE);
    l->key_norm = place_vector(a, w->key_norm, HEAD_SIZE);
    l->query = place_matrix(a, &w->query);
    l->key = place_matrix(a, &w->key);
    l->value = place_matrix(a, &w->value);
    l->gate = place_matrix(a, &w->gate);
    l->output = place_matrix(a, &w->output);
    common[GATE] = place_matrix(a, &w->common.gate);
    common[UP] = place_matrix(a, &w->common.up);
    common[DOWN] = place_matrix(a, &w->common.down);
    if (!s->layers[layer].dense) {
        l->router = place_matrix(a, &w->router);
        l->router_bias = place_vector(a, w->router_bias, s->experts);
        place_experts(a, layer, place.home == EXPERTS_WITH_LAYER ? s->experts : place.frames);
    }
    l->attention_in = PACKED_FOR(g, CARD_NORMED, place_vector(a, w->attention_norm, s->hidden), &l->query,
                                 &l->key, &l->value, &l->gate);
    l->attended = PACKED_FOR(g, CARD_HIDDEN, NULL, &l->output);
    l->feed_forward_in = PACKED_FOR(g, CARD_NORMED, place_vector(a, w->feed_forward_norm, s->hidden),
                                    &l->router, &common[GATE], &common[UP], &routed[GATE], &routed[UP]);
    l->hidden[COMMON] = PACKED_FOR(g, CARD_HIDDEN, NULL, &common[DOWN]);
}

static void place_weights(arena *a)
{
    cuda_stage *g = a->stage;
    const model *m = g->setting.model;
    int first = g->share->first_layer;
    if (g->share->borrows)
        place_experts(a, first - 1, m->shape.experts - g->setting.plan->experts[first - 1].frames);
    for (int layer = first; layer < g->share->end_layer; layer++)
        place_layer(a, layer);
    g->head_in = (packed_rows){.width = m->shape.hidden};
    if (g->share->head) {
        g->head = place_matrix(a, &m->head);
        g->head_in = PACKED_FOR(g, CARD_NORMED, place_vector(a, m->output_norm, m->shape.hidden), &g->head);
    }
}

static void place_pages(arena *a)
{
    cuda_stage *g = a->stage;
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++)
        g->layers[layer].pages = take(a, CUDA_SIZING.kv_bytes(g->shape, &g->setting.plan->capacity, layer));
}

static arena fill_arena(cuda_stage *g, void (*place)(arena *a))
{
    arena counted = {g};
    place(&counted);
    arena real = {g, counted.used ? link_allocate(&g->link, counted.used + OVERREAD) : NULL};
    if (real.base)
        place(&real);
    return real;
}

static void place_tables(cuda_stage *g)
{
    const code_tables *next = g->buffers[CARD_CODES];
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
        g->tables[type] = next && g->footprint.has_tables[type] ? next++ : NULL;
}

void memory_set_up(cuda_stage *g)
{
    const cuda_footprint *f = &g->footprint;
    card_link *link = &g->link;
    g->page_bytes = (size_t)(KV_PAGE * g->shape->kv_heads) * footprint_head_bytes(&g->setting.plan->capacity);
    for (int i = 0; i < CARD_BUFFERS; i++)
        g->buffers[i] = link_allocate(link, f->card[i]);
    for (int i = 0; i < PINNED_BUFFERS; i++)
        g->pinned[i] = link_allocate_pinned(link, f->pinned[i]);
    for (int i = 0; i < f->docks; i++)
        dock_open(&g->docks[i], link, f->dock_bytes);
    place_tables(g);
    fill_arena(g, place_weights);
    arena pages = fill_arena(g, place_pages);
    if (link->failed || (g->consignments.failed && !link_fail(link, "not enough memory to list the weights")))
        return;

    /* Cells that a query does not see get a weight of zero, which would not cancel a stale NaN. */
    link_clear(link, pages.base, pages.used);
    link_clear(link, g->buffers[CARD_SPILL], f->card[CARD_SPILL]);
    link_clear(link, g->buffers[CARD_COUNTERS], f->card[CARD_COUNTERS]);
    /* Only changes in these two are sent, so both sides must start alike. */
    link_clear(link, g->buffers[CARD_TABLE], f->card[CARD_TABLE]);
    link_clear(link, g->buffers[CARD_HOMES], f->card[CARD_HOMES]);
    memset(g->pinned[PINNED_TABLE], 0, f->pinned[PINNED_TABLE]);
    if (g->pinned[PINNED_HOMES]) /* a draft model has no experts */
        memset(g->pinned[PINNED_HOMES], 0, f->pinned[PINNED_HOMES]);
    frames_set_up(g);
    link_wait(link);
}
