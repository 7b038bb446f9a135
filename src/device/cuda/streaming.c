/* streaming.c - a long step's experts that the card does not hold.
 *
 * The worker takes those that few rows chose. The others are "streamed" meanwhile: a dock at a time is
 * unloaded into CARD_PASSING, and run from there. While the next layer attends, the bus would be idle, so the
 * docks are loaded ahead with the experts that it is most likely to want.
 *
 * Experts that are not pinned must first be copied into a dock by the pool, which the worker also needs. Only
 * one of the two may use it at a time. */
#include "base/numbers.h"
#include "device/cuda/state.h"
#include "device/gpu/sharing.h"

/* One layer's progress. */
typedef struct {
    cuda_stage *stage;
    int layer;
    finish_args *finish;
    int streamed; /* experts so far, with those that were loaded ahead */
    /* The [count] experts that were chosen, and are neither in a frame nor loaded ahead. The first `on_cpu`
     * are the CPU's share, and the worker has been given the first `begun_on_cpu` of those. */
    expert_demand missing[SHAPE_MAX_EXPERTS];
    int count, on_cpu, begun_on_cpu;
} streaming;

/* Loads the next dock with as many of `count` experts as fit. */
static dock *load_dock(cuda_stage *g, int layer, const expert_demand *experts, int count, bool pool_is_free)
{
    const card_layer *l = &g->layers[layer];
    dock *d = &g->docks[g->next_dock];
    shipment c = {g->setting.model->layers[layer].experts, .first_pinned = l->first_pinned,
                  .end_pinned = l->end_pinned};
    assert(!d->shipment.count); /* the docks are emptied in the order that they were loaded */
    g->next_dock = (g->next_dock + 1) % g->footprint.docks;
    for (; c.count < min_int(count, dock_capacity(d, &c.stack)); c.count++) {
        c.experts[c.count] = (int16_t)experts[c.count].expert;
        if (g->setting.plan->residence == RESIDENCE_ON_DEMAND)
            model_read_expert_ahead(g->setting.model, layer, experts[c.count].expert);
    }
    dock_load(d, &g->bus, &c, pool_is_free ? g->setting.pool : NULL);
    return d;
}

/* Unloads a dock and runs its experts, through a table of homes that lists only them. Each dock can reuse
 * that table and CARD_PASSING, since all these launches are on one stream. */
static void run_dock(streaming *s, dock *d)
{
    cuda_stage *g = s->stage;
    const uint8_t **table = homes_of(g, g->shape->layer_count);
    uint8_t *homes[MOST_IN_SHIPMENT];
    for (int i = 0; i < d->shipment.count; i++) {
        int expert = d->shipment.experts[i];
        homes[i] = (uint8_t *)g->buffers[CARD_PASSING] + (size_t)i * cuda_expert_bytes(&d->shipment.stack);
        s->finish->streamed[expert / 32] |= 1u << expert % 32;
        s->streamed++;
    }
    dock_unload(d, &g->link, homes, table, g->shape->experts);
    order_network(g, s->layer, ROUTED, table);
}

/* Reads the published choices, and divides the experts that are still missing between the CPU and the bus. */
static void list_missing(streaming *s)
{
    cuda_stage *g = s->stage;
    const expert_choice *chosen = g->pinned[PINNED_CHOICES];
    int rows[SHAPE_MAX_EXPERTS] = {0};
    expert_cache_use(&g->experts, s->layer, chosen, g->form.rows);
    for (int i = 0; i < g->form.rows * g->shape->experts_used; i++)
        rows[chosen[i].expert]++;
    for (int e = 0; e < g->shape->experts; e++)
        if (rows[e] && expert_cache_frame(&g->experts, s->layer, e) == NO_FRAME &&
            !(s->finish->streamed[e / 32] >> e % 32 & 1))
            s->missing[s->count++] = (expert_demand){e, (float)rows[e]};
    if (g->form.rows < g->share->stream_rows)
        s->on_cpu = s->count;
    else if (g->share->streams_all)
        s->on_cpu = 0;
    else
        s->on_cpu = sharing_split(s->missing, s->count, s->streamed, g->share->costs,
                                  has_pinned_experts(g, s->layer));
    assert(s->on_cpu >= 0 && s->on_cpu <= s->count);
}

/* Starts the worker on the CPU's experts before `end` that it has not had yet, if there are any. */
static void begin_cpu_part(streaming *s, int end)
{
    cuda_stage *g = s->stage;
    const expert_choice *chosen = g->pinned[PINNED_CHOICES];
    expert_choice *open = host_buffers(g->host).choices;
    bool wanted[SHAPE_MAX_EXPERTS] = {0};
    assert(end >= s->begun_on_cpu && end <= s->on_cpu);
    if (end == s->begun_on_cpu || g->link.failed)
        return;
    for (; s->begun_on_cpu < end; s->begun_on_cpu++)
        wanted[s->missing[s->begun_on_cpu].expert] = true;
    for (int i = 0; i < g->form.rows * g->shape->experts_used; i++)
        open[i] = (expert_choice){wanted[chosen[i].expert] ? chosen[i].expert : NO_EXPERT, chosen[i].weight};
    handoff_begin_share(g, s->layer, !s->finish->host);
    s->finish->host = g->pinned[PINNED_SUMS];
}

/* With `needs_copy`, the pool alternates: it fills all the docks, and then computes a like fraction of the
 * CPU's share while the bus empties them. */
static void stream_the_rest(streaming *s, bool needs_copy)
{
    cuda_stage *g = s->stage;
    for (int next = s->on_cpu, loads = 1; next < s->count && !g->link.failed; loads++) {
        dock *d = load_dock(g, s->layer, s->missing + next, s->count - next, needs_copy);
        next += d->shipment.count;
        run_dock(s, d);
        if (needs_copy && loads % g->footprint.docks == 0 && next < s->count) {
            begin_cpu_part(s, s->on_cpu * (next - s->on_cpu) / (s->count - s->on_cpu));
            handoff_end_share(g);
        }
    }
}

/* Loads the hottest missing experts of the next layer that hands off, on the guess that it will stream as
 * many as this one has. */
static void load_ahead(const streaming *s, bool pool_is_free)
{
    cuda_stage *g = s->stage;
    expert_demand likely[SHAPE_MAX_EXPERTS];
    int layer = s->layer + 1;
    while (layer < g->share->end_layer && !hands_off(g, layer))
        layer++;
    if (layer == g->share->end_layer || g->link.failed)
        return;
    int count = min_int(expert_cache_rank_missing(&g->experts, layer, likely), s->streamed);
    for (int next = 0, loads = 0; next < count && loads < g->footprint.docks; loads++)
        next += load_dock(g, layer, likely + next, count - next, pool_is_free)->shipment.count;
}

void stream_missing_experts(cuda_stage *g, int layer, finish_args *finish)
{
    const handoff_flags *flags = g->pinned[PINNED_FLAGS];
    streaming s = {.stage = g, .layer = layer, .finish = finish};
    bool needs_copy = !has_pinned_experts(g, layer);

    /* Run what was loaded ahead, the oldest dock first. That needs no knowledge of the choices. */
    for (int i = 0; i < g->footprint.docks; i++) {
        dock *d = &g->docks[(g->next_dock + i) % g->footprint.docks];
        if (d->shipment.count)
            run_dock(&s, d);
    }
    if (!link_wait_for_flag(&g->link, &flags->published, (unsigned)layer + 1))
        return;
    list_missing(&s);

    /* If the experts are pinned, streaming does not need the pool, so the worker can have it throughout. */
    if (!needs_copy)
        begin_cpu_part(&s, s.on_cpu);
    stream_the_rest(&s, needs_copy);
    load_ahead(&s, needs_copy);
    link_is_idle(&g->bus);        /* sends off those uploads before this thread waits */
    begin_cpu_part(&s, s.on_cpu); /* whatever is left of the CPU's share */
    handoff_end_share(g);
}
