/* A card's stage: starting a step, as a graph if its shape has been seen before, and collecting its results.
 */
#include "base/numbers.h"
#include "device/cuda/state.h"
#include "device/gpu/transfers.h"

#include <stdlib.h>

static void order_captured(void *context)
{
    cuda_stage *g = context;
    g->is_capturing = true;
    order_step(g);
    g->is_capturing = false;
}

/* NULL for a step that is ordered launch by launch. A graph costs a few steps to make, so a shape that comes
 * only once, as a prompt's end does, gets none. */
static CUgraphExec graph_for_step(cuda_stage *g)
{
    if (!is_few(g) || g->link.watcher || (step_hands_off(g) && !g->waits_in_graphs))
        return NULL;
    known_shape *stalest = g->known;
    for (known_shape *k = g->known; k < g->known + MOST_GRAPHS; k++) {
        if (memcmp(&k->shape, &g->form, sizeof g->form) == 0) {
            k->last_used = ++g->steps;
            k->graph = k->graph ? k->graph : link_capture(&g->link, order_captured, g);
            return k->graph;
        }
        stalest = k->last_used < stalest->last_used ? k : stalest;
    }
    if (stalest->graph)
        driver.GraphExecDestroy(stalest->graph);
    *stalest = (known_shape){g->form, NULL, ++g->steps};
    return NULL;
}

static void start_step(stage *self, const step *s)
{
    cuda_stage *g = (cuda_stage *)self;
    g->step = s;
    g->link.step_rows = g->bus.step_rows = s->count;
    link_enter(&g->link);
    frames_update(g);
    inputs_prepare(g);
    CUgraphExec graph = graph_for_step(g);
    handoff_begin_step(g);
    if (graph)
        ORDER(&g->link, GraphLaunch, graph, g->link.stream);
    else
        order_step(g);
}

static bool collect_logits(cuda_stage *g, error *err)
{
    size_t vocabulary = (size_t)g->shape->vocabulary;
    for (int first = 0; first < g->form.outputs; first += FEW_ROWS) {
        size_t count = (size_t)min_int(g->form.outputs - first, FEW_ROWS) * vocabulary;
        if (first > 0) {
            order_head(g, first);
            if (!link_wait(&g->link))
                break;
        }
        float *logits = g->step->logits + (size_t)first * vocabulary;
        memcpy(logits, g->pinned[PINNED_LOGITS], count * sizeof *logits);
        if (!logits_check(logits, count, err))
            return fail(err, "%s: %s", g->link.card->name, err->message);
    }
    return true;
}

static void collect_rows(cuda_stage *g)
{
    const step *s = g->step;
    const uint8_t *rows = g->pinned[PINNED_ROWS];
    stage_buffers shared = host_buffers(g->host);
    int last = g->share->end_layer - 1;
    bool lends = last >= g->share->first_layer && g->setting.plan->experts[last].home == EXPERTS_DIVIDED;
    for (int i = 0; is_few(g) && i < s->tap_count; i++)
        if (s->tapped_layers[i] >= first_expert_layer(g) && s->tapped_layers[i] <= last - lends)
            step_write_taps(s, s->tapped_layers[i],
                            (const float *)(rows + (size_t)(i + 1) * residual_bytes(g)),
                            (size_t)g->shape->hidden);
    if (!g->share->head)
        memcpy(shared.residual, rows, residual_bytes(g));
    if (lends) {
        memcpy(shared.normed, g->pinned[PINNED_NORMED], residual_bytes(g));
        expert_cache_list_misses(&g->experts, last, g->pinned[PINNED_CHOICES], s->count, shared.choices);
    }
}

static stage_result end_step(stage *self, error *err)
{
    cuda_stage *g = (cuda_stage *)self;
    link_enter(&g->link);
    handoff_end_step(g);
    bool interrupted = link_wait(&g->link) && step_is_interrupted(g->step);
    for (int i = 0; i < g->footprint.docks; i++) /* loaded ahead for a layer that was never reached */
        g->docks[i].cargo.count = 0;
    if (!g->link.failed && !g->bus.failed && !interrupted) {
        if (!collect_logits(g, err))
            return STAGE_POISONED;
        collect_rows(g);
    }
    if (!link_is_sound(&g->link, err) || !link_is_sound(&g->bus, err) || !refiller_tend(g->refiller, err))
        return g->worker_is_stuck ? STAGE_STUCK : STAGE_LOST;
    return interrupted ? STAGE_INTERRUPTED : STAGE_DONE;
}

static stage_result run_step(stage *self, const step *s, error *err)
{
    start_step(self, s);
    return end_step(self, err);
}

static bool copy_pages(stage *self, const page_transfer *t, size_t offset, error *err)
{
    cuda_stage *g = (cuda_stage *)self;
    link_enter(&g->link);
    frames_update(g);
    link_wait(&g->link);
    pages_transfer(g, t, offset);
    return link_is_sound(&g->link, err);
}

static bool upload(stage *self, upload_progress *shown, error *err)
{
    cuda_stage *g = (cuda_stage *)self;
    link_enter(&g->link);
    return weights_upload(g, shown, err) &&
           (!g->refill_dock.bytes ||
            (g->refiller = refiller_start(&g->experts, g->link.card->name, weights_refill, g, err)));
}

static void settle(stage *self)
{
    cuda_stage *g = (cuda_stage *)self;
    link_enter(&g->link);
    if (g->share->pins_experts)
        weights_pin(g);
}

static void close_stage(stage *self)
{
    cuda_stage *g = (cuda_stage *)self;
    refiller_stop(g->refiller, false); /* its waits are bounded too */
    host_worker_stop(g->worker);
    if (g->refill_dock.bytes)
        expert_cache_report(&g->experts, g->link.card->name);
    if (g->worker_is_stuck || g->link.is_hung || g->bus.is_hung || g->refill_link.is_hung)
        return; /* its memory may still be in use */
    link_close(&g->bus);
    for (int i = 0; i < MOST_GRAPHS; i++)
        if (g->known[i].graph)
            driver.GraphExecDestroy(g->known[i].graph);
    for (int i = 0; i < MOST_DOCKS; i++)
        dock_close(&g->docks[i]);
    dock_close(&g->refill_dock);
    weights_unpin(g);
    link_close(&g->refill_link);
    link_close(&g->link);
    expert_cache_close(&g->experts);
    buffer_free(&g->consignments);
    free(g);
}

static bool prepare_handoffs(cuda_stage *g, error *err)
{
    card *c = g->link.card;
    if (g->share->cache_bytes || g->share->lent_bytes) {
        link_open(&g->refill_link, c);
        dock_open(&g->refill_dock, &g->refill_link, g->footprint.refill_bytes);
        if (!link_is_sound(&g->refill_link, err))
            return false;
    }
    g->waits_in_graphs = probe_waits_in_graphs(c);
    return (g->worker = host_worker_start(err)) != NULL;
}

static bool prepare(cuda_stage *g, card *c, error *err)
{
    link_open(&g->link, c);
    link_open(&g->bus, c);
    if (!expert_cache_open(&g->experts, g->shape, g->setting.usage, err))
        return false;
    memory_set_up(g);
    return link_is_sound(&g->link, err) && link_is_sound(&g->bus, err) &&
           (!g->lending.layers || prepare_handoffs(g, err));
}

stage *cuda_stage_open(void *handle, const stage_setting *setting, int index, host_experts *host, error *err)
{
    cuda_stage *g = calloc(1, sizeof *g);
    if (!g) {
        error_set(err, "not enough memory for a device");
        return NULL;
    }
    g->interface = (stage){.run = run_step,
                           .start = start_step,
                           .end = end_step,
                           .copy = copy_pages,
                           .upload = upload,
                           .settle = settle,
                           .close = close_stage,
                           .experts = &g->experts.counts};
    g->setting = *setting;
    g->shape = &setting->model->shape;
    g->share = &setting->plan->gpus[index];
    g->footprint = footprint_cuda(setting->model, &setting->plan->capacity, g->share->duties);
    g->host = host;
    if (prepare(g, handle, err))
        return &g->interface;
    close_stage(&g->interface);
    return NULL;
}
