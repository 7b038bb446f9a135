/* layers.c - the launches of a step, in order. kernels/arguments.h has the words, and each kernel's
 * file has its grid.
 *
 * Up to FEW_ROWS rows, a layer is seven launches: project, attend, merge, contract; route, expand, contract.
 * Each half ends by adding to the residual and packing it for the next. A long step has a launch for each
 * matrix instead, and one that finishes each half.
 *
 * With few rows this code may be recorded as a graph, and then does not run for later steps of that shape. So
 * whatever it looks at must be constant or be part of step_shape. */
#include "base/numbers.h"
#include "device/cuda/state.h"

_Static_assert(sizeof(card_choice) == sizeof(expert_choice) && MOST_EXPERTS == SHAPE_MAX_EXPERTS &&
                   HEAD == HEAD_SIZE && PAGE == KV_PAGE && sizeof(rope_angles) == HEAD * sizeof(float),
               "the kernels and the host agree");

static_assert(KERNEL_multiply_f32 + AS_RARE_TWICE == KERNEL_multiply_rare_twice,
              "there is a multiply kernel for each format");

/* The counters for arrives_last. Launches run one after another and leave them at 0, so
 * all can share them. */
static int *arrivals(const cuda_stage *g)
{
    return (int *)g->buffers[CARD_COUNTERS] + 1;
}

static int slabs_in(const card_matrix *m)
{
    return divide_up(m->rows, GROUP);
}

/* Into how many parts the chunks of a matrix's rows are split: enough for two blocks on every
 * multiprocessor, as long as each slice still has a chunk. It changes the rounding, so it must be the
 * same for any few rows. */
static int parts_for(const cuda_stage *g, const card_matrix *m)
{
    if (!is_few(g))
        return 1;
    if (g->always_splits)
        return min_int(MOST_PARTS, chunks_in(m->cols));
    int wanted = divide_up(2 * g->link.card->multiprocessors, slabs_in(m));
    int most = min_int(MOST_PARTS, chunks_in(m->cols) / FEW_SLICES);
    return max_int(min_int(wanted, most), 1);
}

static card_routing routing_with(const cuda_stage *g, const uint8_t *const *homes)
{
    return (card_routing){.choices = g->buffers[CARD_CHOICES],
                          .pairs = g->buffers[CARD_PAIRS],
                          .batches = g->buffers[CARD_BATCHES],
                          .batch_count = g->buffers[CARD_COUNTERS],
                          .homes = homes,
                          .experts = g->shape->experts,
                          .used = g->shape->experts_used};
}

static int most_batches(const cuda_stage *g)
{
    int batches = cuda_most_batches(g->shape, g->form.rows, is_few(g) ? FEW_ROWS : MANY_ROWS);
    assert((size_t)batches * sizeof(expert_batch) <= g->footprint.card[CARD_BATCHES]);
    return batches;
}

#ifndef NDEBUG
/* Whether rows are packed in the width and the form that a matrix reads. */
static bool can_multiply(const card_matrix *m, const packed_rows *in)
{
    return m->cols == in->width && m->cols % GROUP == 0 && in->forms[form_for(m->type)];
}
#endif

/* One matrix of a long step, with the kernel for its format. */
static void multiply(cuda_stage *g, multiply_args a)
{
    assert(can_multiply(&a.weights, &a.in));
    assert(!a.hidden.width || a.hidden.width == a.weights.rows);
    a.rows = g->form.rows;
    grid blocks = {divide_up(a.weights.rows, MANY_WARPS * GROUP),
                   a.weights.data ? divide_up(a.rows, MANY_ROWS) : most_batches(g)};
    link_launch(&g->link, (kernel_id)(KERNEL_multiply_f32 + a.weights.format), blocks, &a);
}

static void launch_projection(cuda_stage *g, const project_args *a)
{
    assert(a->rows > 0 && a->rows <= FEW_ROWS);
    int slabs = 0;
    for (int i = 0; i < COUNT_OF(a->matrices); i++) {
        assert(!a->matrices[i].rows || can_multiply(&a->matrices[i], &a->in));
        slabs += slabs_in(&a->matrices[i]);
    }
    LAUNCH(&g->link, project_few, a, slabs);
}

/* Arguments that add nothing, and only pack the residual as `next`. Callers fill in what there is to add. */
static finish_args finishing(const cuda_stage *g, const packed_rows *next)
{
    return (finish_args){.residual = input_on_card(g, g->at.residual),
                         .common = g->buffers[CARD_COMMON],
                         .choices = g->buffers[CARD_CHOICES],
                         .used = g->shape->experts_used,
                         .next = *next};
}

static void finish(cuda_stage *g, finish_args a)
{
    LAUNCH(&g->link, finish_rows, &a, divide_up(g->shape->hidden, ROW_WARPS * GROUP), g->form.rows);
}

/* How the residual must be packed for `layer`, or for the head if that is past the stage's last. */
static const packed_rows *input_of(const cuda_stage *g, int layer)
{
    return layer < g->share->end_layer ? &g->layers[layer].attention_in : &g->head_in;
}

/* K, V, Q and the gate, or with `only_stores` just the first two. */
static void project(cuda_stage *g, const card_layer *l, bool only_stores)
{
    project_args a = {
        {l->key, l->value, l->query, l->gate},
        {g->buffers[CARD_KEYS], g->buffers[CARD_VALUES], g->buffers[CARD_WIDE], g->buffers[CARD_GATES]},
        l->attention_in,
        .rows = g->form.rows};
    if (only_stores)
        a.matrices[2].rows = a.matrices[3].rows = 0;
    if (is_few(g)) {
        launch_projection(g, &a);
        return;
    }
    for (int i = 0; i < COUNT_OF(a.matrices) && a.matrices[i].rows; i++)
        multiply(g, (multiply_args){a.matrices[i], a.in, .out = a.outputs[i]});
}

static store_args storing(const cuda_stage *g, int layer)
{
    const model *m = g->setting.model;
    const tensor_type *types = g->setting.plan->capacity.kv_types;
    page_counts counts = g->setting.sequences->counts;
    bool sliding = m->shape.layers[layer].sliding;
    card_kv kv = {.pages = g->layers[layer].pages,
                  .spill = g->buffers[CARD_SPILL],
                  .table = sliding ? NULL : g->buffers[CARD_TABLE],
                  .stride = sliding ? counts.ring : counts.global,
                  .window = sliding ? m->shape.window : SHAPE_MAX_CONTEXT,
                  .kv_heads = m->shape.kv_heads,
                  .types = {(int)types[KV_KEYS], (int)types[KV_VALUES]},
                  .head_bytes = (int)g->page_bytes / m->shape.kv_heads,
                  .values_offset = (int)kv_side_bytes(types[KV_KEYS])};
    return (store_args){.kv = kv,
                        .places = input_on_card(g, g->at.places),
                        .angles = input_on_card(g, g->at.angles[sliding ? WINDOW_LAYERS : GLOBAL_LAYERS]),
                        .keys = g->buffers[CARD_KEYS],
                        .values = g->buffers[CARD_VALUES],
                        .key_norm = g->layers[layer].key_norm,
                        .epsilon = m->shape.epsilon,
                        .pairs = sliding ? m->sliding_rope.pairs : m->global_rope.pairs,
                        .rows = g->form.rows,
                        .lengths = input_on_card(g, g->at.lengths)};
}

/* Few rows always have the most partitions, so that checking a draft rounds as decoding does. A long step has
 * enough for two blocks on every multiprocessor, if CARD_WIDER has room for their sums. */
static int partitions_for(const cuda_stage *g, int tiles)
{
    int room = max_int(g->setting.plan->capacity.step_rows, FEW_ROWS * MOST_PARTITIONS) / g->form.rows;
    int wanted = divide_up(2 * g->link.card->multiprocessors, tiles * g->shape->kv_heads);
    return is_few(g) ? MOST_PARTITIONS : min_int(min_int(wanted, room), MOST_PARTITIONS);
}

/* Stores the step's keys and values, attends, and merges the partitions into the output matrix's input. */
static void attend(cuda_stage *g, int layer, const store_args *store)
{
    const card_layer *l = &g->layers[layer];
    int heads = g->shape->layers[layer].heads, kv_heads = g->shape->kv_heads;
    int queries = g->form.longest_run * (heads / kv_heads);
    bool narrow = queries <= NARROW_QUERIES;
    int tiles = narrow ? 1 : divide_up(queries, WIDE_QUERIES);
    attend_args_on_card a = {.store = *store,
                             .runs = input_on_card(g, g->at.runs),
                             .queries = g->buffers[CARD_WIDE],
                             .query_norm = l->query_norm,
                             .sums = g->buffers[CARD_WIDER],
                             .group = heads / kv_heads,
                             .partitions = partitions_for(g, tiles),
                             .stores = narrow && g->form.longest_run == 1};
    assert(a.partitions > 0 && a.partitions <= MOST_PARTITIONS);
    assert((size_t)(g->form.rows * a.partitions) * (size_t)heads * sizeof *a.sums <=
           g->footprint.card[CARD_WIDER]);
    if (!a.stores)
        LAUNCH(&g->link, store_kv, store, kv_heads, g->form.rows);
    link_launch(&g->link, narrow ? KERNEL_attend_narrow : KERNEL_attend_wide,
                (grid){a.partitions * kv_heads, tiles, g->form.runs}, &a);
    merge_args merge = {.sums = a.sums,
                        .places = store->places,
                        .gates = g->buffers[CARD_GATES],
                        .gate_per_value = l->gate.rows != heads,
                        .heads = heads,
                        .partitions = a.partitions,
                        .window = store->kv.window,
                        .out = l->attended};
    LAUNCH(&g->link, merge_partitions, &merge, heads, g->form.rows);
}

/* The output matrix, and the finish of the layer's first half. */
static void add_attention(cuda_stage *g, const card_layer *l)
{
    contract_args a = {{l->output},
                       {l->attended},
                       .finish = finishing(g, &l->feed_forward_in),
                       .arrivals = arrivals(g),
                       .rows = g->form.rows};
    a.finish.common_parts = parts_for(g, &l->output);
    if (is_few(g)) {
        LAUNCH(&g->link, contract_few, &a, slabs_in(&l->output), a.finish.common_parts);
        return;
    }
    multiply(g, (multiply_args){l->output, l->attended, .out = a.finish.common});
    finish(g, a.finish);
}

static void order_attention(cuda_stage *g, int layer, bool only_stores)
{
    store_args store = storing(g, layer);
    project(g, &g->layers[layer], only_stores);
    if (only_stores)
        LAUNCH(&g->link, store_kv, &store, g->shape->kv_heads, g->form.rows);
    else
        attend(g, layer, &store);
    /* Once every row has attended, spilled rows may take their places in the ring. */
    store.settles = g->form.spills && g->shape->layers[layer].sliding;
    if (store.settles)
        LAUNCH(&g->link, store_kv, &store, g->shape->kv_heads, g->form.rows);
    if (!only_stores)
        add_attention(g, &g->layers[layer]);
}

static choose_args choosing(const cuda_stage *g, const card_layer *l)
{
    return (choose_args){.scores = g->buffers[CARD_SCORES],
                         .bias = l->router_bias,
                         .routing = routing_with(g, NULL),
                         .scale = g->shape->routed_scale,
                         .least_sum = SMALLEST_SCORE_SUM,
                         .normalize = g->shape->normalize_routing,
                         .rows = g->form.rows,
                         .batch_rows = is_few(g) ? FEW_ROWS : MANY_ROWS};
}

/* The router's product, each row's choices, and their batches. */
static void route(cuda_stage *g, const card_layer *l)
{
    route_args a = {l->router, l->feed_forward_in, choosing(g, l), arrivals(g)};
    a.choose.parts = parts_for(g, &l->router);
    if (is_few(g)) {
        LAUNCH(&g->link, route_few, &a, slabs_in(&l->router), a.choose.parts);
        return;
    }
    multiply(g, (multiply_args){l->router, a.in, .out = a.choose.scores});
    LAUNCH(&g->link, choose_experts, &a.choose, divide_up(g->form.rows, ROW_WARPS));
    LAUNCH(&g->link, batch_pairs, &a.choose, 1);
}

/* Gives the layer's normed rows and choices to the host: for the worker, or for the stage that borrows. */
static void publish(cuda_stage *g, int layer)
{
    handoff_flags *flags = g->pinned[PINNED_FLAGS];
    publish_args a = {.residual = input_on_card(g, g->at.residual),
                      .in = g->layers[layer].feed_forward_in,
                      .choices = g->buffers[CARD_CHOICES],
                      .normed_out = g->pinned[PINNED_NORMED],
                      .choices_out = g->pinned[PINNED_CHOICES],
                      .flag = (uint32_t *)&flags->published,
                      .arrivals = arrivals(g),
                      .used = g->shape->experts_used,
                      .signal = (uint32_t)layer + 1};
    LAUNCH(&g->link, publish_rows, &a, g->form.rows);
}

void order_network(cuda_stage *g, int layer, int which, const uint8_t *const *homes)
{
    const card_layer *l = &g->layers[layer];
    const card_matrix *network = l->networks[which];
    card_routing routing = routing_with(g, homes);
    float *gates = g->buffers[CARD_WIDE];
    multiply(g, (multiply_args){network[GATE], l->feed_forward_in, routing, .out = gates});
    multiply(g, (multiply_args){network[UP], l->feed_forward_in, routing, .out = gates,
                                .hidden = l->hidden[which]});
    multiply(g, (multiply_args){network[DOWN], l->hidden[which], routing, .in_by_pair = true,
                                .out = g->buffers[which == COMMON ? CARD_COMMON : CARD_WIDER]});
}

/* Orders the common network and the experts that the card holds. With few rows and `may_finish`, the last
 * launch also finishes the layer as `end` says. Returns whether it does. */
static bool order_networks(cuda_stage *g, int layer, const finish_args *end, bool may_finish)
{
    const card_layer *l = &g->layers[layer];
    const card_matrix(*n)[NETWORK_PARTS] = l->networks;
    bool has_experts = g->experts.layers[layer].frames > 0;
    if (!is_few(g)) {
        if (end->common_parts)
            order_network(g, layer, COMMON, NULL);
        if (has_experts)
            order_network(g, layer, ROUTED, homes_of(g, layer));
        return false;
    }
    /* The finish waits for a block of each batch, so they must all be launched. */
    assert(!may_finish || !end->routed || has_experts);
    int batches = has_experts ? most_batches(g) : 0;
    card_routing routing = routing_with(g, homes_of(g, layer));
    expand_args expand = {{n[COMMON][GATE], n[ROUTED][GATE]},
                          {n[COMMON][UP], n[ROUTED][UP]},
                          l->feed_forward_in,
                          {l->hidden[COMMON], l->hidden[ROUTED]},
                          routing,
                          g->form.rows};
    contract_args contract = {{n[COMMON][DOWN], n[ROUTED][DOWN]},
                              {l->hidden[COMMON], l->hidden[ROUTED]},
                              routing,
                              *end,
                              may_finish ? arrivals(g) : NULL,
                              g->form.rows};
    LAUNCH(&g->link, expand_few, &expand, max_int(slabs_in(&n[COMMON][GATE]), slabs_in(&n[ROUTED][GATE])),
           1 + batches);
    LAUNCH(&g->link, contract_few, &contract, g->shape->hidden / GROUP, end->common_parts + batches);
    return may_finish;
}

static finish_args finishing_experts(const cuda_stage *g, int layer)
{
    finish_args end = finishing(g, input_of(g, layer + 1));
    end.routed = g->buffers[CARD_WIDER];
    end.homes = homes_of(g, layer);
    return end;
}

/* The layer's second half. The CPU gets the rows before the card starts on its own experts, so that
 * the two work at once. */
static void order_feed_forward(cuda_stage *g, int layer)
{
    const card_layer *l = &g->layers[layer];
    bool dense = g->shape->layers[layer].dense, with_host = hands_off(g, layer);
    finish_args end = dense ? finishing(g, input_of(g, layer + 1)) : finishing_experts(g, layer);
    end.common_parts = dense ? parts_for(g, &l->networks[COMMON][DOWN]) : 1;
    if (!dense)
        route(g, l);
    if (with_host || g->setting.plan->experts[layer].home == EXPERTS_DIVIDED)
        publish(g, layer);
    if (order_networks(g, layer, &end, !with_host))
        return;
    if (with_host && is_few(g)) {
        handoff_await(g, layer);
        end.host = g->pinned[PINNED_SUMS];
    } else if (with_host) {
        stream_missing_experts(g, layer, &end);
    }
    finish(g, end);
}

/* This stage's experts of a divided layer. The stage before has done the rest of that layer, and has passed
 * on its normed rows and the choices that it could not serve. */
static void order_borrowed_experts(cuda_stage *g, int layer)
{
    const card_layer *l = &g->layers[layer];
    finish_args packing = finishing(g, &l->feed_forward_in), end = finishing_experts(g, layer);
    choose_args choose = choosing(g, l);
    packing.residual = g->buffers[CARD_WIDE]; /* so that it packs the normed rows, and not the residual */
    link_upload(&g->link, packing.residual, g->pinned[PINNED_NORMED], residual_bytes(g));
    link_upload(&g->link, g->buffers[CARD_CHOICES], g->pinned[PINNED_CHOICES],
                (size_t)(g->form.rows * end.used) * sizeof(card_choice));
    finish(g, packing);
    LAUNCH(&g->link, batch_pairs, &choose, 1);
    order_networks(g, layer, &end, false);
    finish(g, end);
}

/* Copies the residual after `layer` to the host, if the step taps it. With few rows, PINNED_ROWS has a place
 * for each tap after that of the final residual, and stage.c collects them at the end. It holds a long step's
 * rows only once, so such a step waits for each tap here. */
static void order_tap(cuda_stage *g, int layer)
{
    const step *s = g->step;
    for (int i = 0; i < s->tap_count; i++) {
        if (s->tapped_layers[i] != layer)
            continue;
        uint8_t *to =
            (uint8_t *)g->pinned[PINNED_ROWS] + (is_few(g) ? (size_t)(i + 1) * residual_bytes(g) : 0);
        link_download(&g->link, to, input_on_card(g, g->at.residual), residual_bytes(g));
        if (!is_few(g) && link_wait(&g->link))
            step_write_taps(s, layer, (const float *)to, (size_t)g->shape->hidden);
    }
}

void order_head(cuda_stage *g, int first_output)
{
    project_args a = {{g->head},
                      {g->buffers[CARD_LOGITS]},
                      g->head_in,
                      (const int *)input_on_card(g, g->at.picked) + first_output,
                      min_int(g->form.outputs - first_output, FEW_ROWS)};
    launch_projection(g, &a);
    link_download(&g->link, g->pinned[PINNED_LOGITS], a.outputs[0],
                  (size_t)(a.rows * g->head.rows) * sizeof(float));
}

void order_step(cuda_stage *g)
{
    const share *mine = g->share;
    link_upload(&g->link, g->buffers[CARD_INPUTS], g->pinned[PINNED_INPUTS], g->at.end);
    if (mine->continues_divided) {
        order_borrowed_experts(g, mine->first_layer - 1);
        order_tap(g, mine->first_layer - 1);
    } else {
        finish(g, finishing(g, input_of(g, mine->first_layer)));
    }
    for (int layer = mine->first_layer; layer < mine->end_layer; layer++) {
        /* Few rows are never cut short: they may be recording a graph, and their worker
         * expects every layer. */
        if (!is_few(g) && step_is_interrupted(g->step))
            return;
        bool only_stores = layer >= g->form.first_storing_layer;
        order_attention(g, layer, only_stores);
        if (!only_stores)
            order_feed_forward(g, layer);
        else if (layer + 1 < mine->end_layer)
            finish(g, finishing(g, input_of(g, layer + 1)));
        if (g->setting.plan->experts[layer].home != EXPERTS_DIVIDED) /* else the next stage ends the layer */
            order_tap(g, layer);
    }
    if (g->form.outputs)
        order_head(g, 0);
    if (!mine->head)
        link_download(&g->link, g->pinned[PINNED_ROWS], input_on_card(g, g->at.residual), residual_bytes(g));
}
