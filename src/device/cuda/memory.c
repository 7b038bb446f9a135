/* memory.c - everything that a stage allocates, and where each matrix will lie.
 *
 * Each buffer of plan/cuda_footprint.h is an allocation. All weights share one more, and all pages another.
 * Those two are laid out by running the same code twice: first to count the bytes, and then to hand out
 * addresses. Nothing is copied here: matrices are only listed, for weights.c. */
#include "base/numbers.h"
#include "device/cuda/state.h"

/* Spare bytes after an arena. Unpacking a rare type can read a little past a matrix; see eight_at. */
#define OVERREAD 16

static_assert(CARD_BUFFERS + PINNED_BUFFERS + 2 * MOST_DOCKS + 2 <= MOST_ALLOCATIONS,
              "a link can list the buffers, both halves of each dock, and the two arenas");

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

/* Gives a matrix its place, and lists it for uploading. */
static uint8_t *list_upload(arena *a, const matrix *m)
{
    matrix_upload upload = {*m, take(a, cuda_matrix_bytes(m))};
    if (a->base)
        buffer_append(&a->stage->uploads, &upload, sizeof upload);
    return upload.home;
}

/* NULL if `values` is. */
static const float *place_vector(arena *a, const float *values, int length)
{
    matrix column = {(const uint8_t *)values, TYPE_F32, length, 1, sizeof(float)};
    return values ? (const float *)list_upload(a, &column) : NULL;
}

static card_matrix place_matrix(arena *a, const matrix *m)
{
    card_matrix placed = card_matrix_of(m);
    placed.data = list_upload(a, m);
    placed.tables = a->stage->tables[m->type];
    placed.scale = place_vector(a, m->scale, 1);
    return placed;
}

/* Describes rows that are packed in the FORMS buffers from `first` on, in just the forms that the matrices in
 * `readers` take. That list ends in NULL, and a matrix with no rows does not count. */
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

/* Gives a layer `frames` frames. The routed matrices get no address: a kernel finds each from
 * its expert's home. */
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
        /* Every expert's scale stays on the card, since any may come into a frame or be streamed. */
        routed[part].scale = place_vector(a, scales[part], g->shape->experts);
    }
    l->own_frames = frames;
    l->frames = take(a, (size_t)frames * cuda_expert_bytes(stack));
    /* This is for borrowed experts, whose input arrives normed. place_layer replaces it. */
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
    if (g->share->continues_divided)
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

/* Its base is NULL if nothing was placed, or if the link has failed. */
static arena fill_arena(cuda_stage *g, void (*place)(arena *a))
{
    arena counted = {g};
    place(&counted);
    arena real = {g, counted.used ? link_allocate(&g->link, counted.used + OVERREAD) : NULL};
    if (real.base)
        place(&real);
    assert(!real.base || real.used == counted.used);
    return real;
}

static void place_tables(cuda_stage *g)
{
    const code_tables *next = g->buffers[CARD_CODES];
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
        if (next && g->footprint.has_tables[type])
            g->tables[type] = next++;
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
    if (g->uploads.failed)
        link_fail(link, "not enough memory to list the weights");
    if (link->failed)
        return;

    /* Attention reads whole pages. Cells that a query does not see get a weight of zero, which would not
     * cancel a stale NaN. */
    link_clear(link, pages.base, pages.used);
    link_clear(link, g->buffers[CARD_SPILL], f->card[CARD_SPILL]);
    link_clear(link, g->buffers[CARD_COUNTERS], f->card[CARD_COUNTERS]);
    /* Only changes in these two tables are sent, so each must start like its pinned mirror. */
    link_clear(link, g->buffers[CARD_TABLE], f->card[CARD_TABLE]);
    link_clear(link, g->buffers[CARD_HOMES], f->card[CARD_HOMES]);
    memset(g->pinned[PINNED_TABLE], 0, f->pinned[PINNED_TABLE]);
    if (g->pinned[PINNED_HOMES]) /* a draft model has no experts */
        memset(g->pinned[PINNED_HOMES], 0, f->pinned[PINNED_HOMES]);
    frames_set_up(g);
    link_wait(link);
}
