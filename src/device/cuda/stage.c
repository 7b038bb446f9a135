/* stage.c - the `stage` interface for a card: opening and closing, starting a step, and
 * collecting its results.
 *
 * A step of few rows runs as one graph if its shape has been seen before. Every step ends by waiting for the
 * card, so between steps the pinned buffers and the frames are the host's to change. */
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

/* NULL for a step that is to be ordered launch by launch. A graph takes time to make, so a shape gets one
 * only when it comes a second time, which that of a prompt's end seldom does. */
static CUgraphExec graph_for_step(cuda_stage *g)
{
    if (!is_few(g) || g->link.watcher || (step_hands_off(g) && !g->waits_in_graphs))
        return NULL;
    known_shape *stalest = g->known;
    for (known_shape *k = g->known; k < g->known + MOST_GRAPHS; k++) {
        if (memcmp(&k->shape, &g->form, sizeof g->form) == 0) {
            k->last_used = ++g->steps;
            if (!k->graph)
                k->graph = link_capture(&g->link, order_captured, g);
            return k->graph;
        }
        if (k->last_used < stalest->last_used)
            stalest = k;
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

/* The step itself has computed the first FEW_ROWS outputs. The buffers hold no more, so the head
 * runs again for each further FEW_ROWS. False only for logits that are not finite; any other failure
 * stays in the link. */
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

/* Hands on all else that the step has left in pinned memory: the taps of few rows, the residual for the next
 * stage, and the rest of a layer whose experts are divided with that stage. */
static void collect_rows(cuda_stage *g)
{
    const step *s = g->step;
    const uint8_t *rows = g->pinned[PINNED_ROWS];
    stage_buffers shared = host_buffers(g->host);
    int last = g->share->end_layer - 1;
    bool last_is_divided =
        last >= g->share->first_layer && g->setting.plan->experts[last].home == EXPERTS_DIVIDED;
    int last_finished = last_is_divided ? last - 1 : last;
    for (int i = 0; is_few(g) && i < s->tap_count; i++)
        if (s->tapped_layers[i] >= first_expert_layer(g) && s->tapped_layers[i] <= last_finished)
            step_write_taps(s, s->tapped_layers[i],
                            (const float *)(rows + (size_t)(i + 1) * residual_bytes(g)),
                            (size_t)g->shape->hidden);
    if (!g->share->head)
        memcpy(shared.residual, rows, residual_bytes(g));
    if (last_is_divided) {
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
    /* An interrupted step can leave docks that were loaded ahead, for a layer that it never reached. */
    for (int i = 0; i < g->footprint.docks; i++)
        g->docks[i].shipment.count = 0;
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
    if (!weights_upload(g, shown, err))
        return false;
    if (!g->refill_dock.bytes) /* there is no expert cache */
        return true;
    g->refiller = refiller_start(&g->experts, g->link.card->name, weights_refill, g, err);
    return g->refiller != NULL;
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
    refiller_stop(g->refiller,
                  false); /* it can be joined even on a hung card, since its waits have a limit */
    host_worker_stop(g->worker);
    if (g->refill_dock.bytes)
        expert_cache_report(&g->experts, g->link.card->name);
    if (g->worker_is_stuck || g->link.is_hung || g->bus.is_hung || g->refill_link.is_hung)
        return;          /* the worker or the card may still use the stage's memory, so it is leaked */
    link_close(&g->bus); /* first, since it may still be reading the docks and the pinned experts */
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
    buffer_free(&g->uploads);
    free(g);
}

/* For a stage that has layers whose experts are in RAM. */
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
    g->worker = host_worker_start(err);
    return g->worker != NULL;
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
