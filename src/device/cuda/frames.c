/* frames.c - where experts lie on the card.
 *
 * A layer has frames of its own. One whose experts are in RAM is also lent frames at the far end of
 * the global layers' pages, for as long as no sequence has reached them, so a long context costs no
 * speed until it is used.
 *
 * Lent frames are numbered across the layers: each layer's first, then each layer's second, and so on. Those
 * numbers are dealt round the lenders, each of which fills up backwards from its end. So the highest lie
 * nearest to the pages in use, and as those grow, every layer gives up its last frame at the same time. */
#include "base/numbers.h"
#include "device/cuda/state.h"

/* Frames are lent again only this many pages beyond the last in use, so that they do not come and go. */
#define SPARE_PAGES 16

void frames_set_up(cuda_stage *g)
{
    const shape *s = g->shape;
    lending *lent = &g->lending;
    for (int layer = first_expert_layer(g); layer < g->share->end_layer; layer++) {
        card_layer *l = &g->layers[layer];
        expert_place place = g->setting.plan->experts[layer];
        bool is_borrowed = layer < g->share->first_layer;
        if (keeps_experts_in_ram(g, layer)) {
            l->host_rank = lent->layers++;
            lent->frame_bytes =
                max_size(lent->frame_bytes, cuda_expert_bytes(&g->setting.model->layers[layer].experts));
            lent->now = lent->most = place.lent;
            expert_cache_hold_hottest(&g->experts, layer, l->own_frames + place.lent);
        } else if (!s->layers[layer].dense) {
            expert_cache_hold(&g->experts, layer, is_borrowed ? place.frames : 0, l->own_frames);
        }
        if (!is_borrowed && !s->layers[layer].sliding) {
            lent->global_bytes = CUDA_SIZING.kv_bytes(s, &g->setting.plan->capacity, layer);
            lent->lender_ends[lent->lenders++] = l->pages + lent->global_bytes;
        }
    }
}

uint8_t *frame_address(const cuda_stage *g, int layer, int frame)
{
    const card_layer *l = &g->layers[layer];
    const lending *lent = &g->lending;
    assert(frame >= 0 && frame < l->own_frames + lent->most);
    if (frame < l->own_frames)
        return l->frames + (size_t)frame * cuda_expert_bytes(&g->setting.model->layers[layer].experts);
    assert(keeps_experts_in_ram(g, layer) && lent->lenders > 0);
    int number = (frame - l->own_frames) * lent->layers + l->host_rank;
    return lent->lender_ends[number % lent->lenders] -
           (size_t)(number / lent->lenders + 1) * lent->frame_bytes;
}

/* How many frames each layer can be lent if the first `pages` global pages are left alone. */
static int frames_beyond(const cuda_stage *g, int pages)
{
    const lending *lent = &g->lending;
    size_t free = lent->global_bytes - min_size((size_t)pages * g->page_bytes, lent->global_bytes);
    return min_int(cuda_lent_frames(lent->frame_bytes, lent->layers, lent->lenders, free), lent->most);
}

/* How much of each lender's end is taken when every layer is lent `frames`. */
static size_t bytes_lent(const lending *lent, int frames)
{
    return (size_t)divide_up(frames * lent->layers, lent->lenders) * lent->frame_bytes;
}

/* Changes how many frames each layer is lent. The refiller is paused first, since it may be filling one
 * that is about to go. */
static void lend(cuda_stage *g, int frames)
{
    lending *lent = &g->lending;
    error cause;
    if (g->refiller && !refiller_pause(g->refiller, &cause)) {
        link_fail(&g->link, "%s", cause.message);
        return;
    }
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++)
        if (keeps_experts_in_ram(g, layer))
            expert_cache_resize(&g->experts, layer, g->layers[layer].own_frames + frames);
    size_t before = bytes_lent(lent, lent->now), after = bytes_lent(lent, frames);
    /* What becomes pages again is cleared, as at the start: read as halves, weights can be NaN. */
    for (int i = 0; after < before && i < lent->lenders; i++)
        link_clear(&g->link, lent->lender_ends[i] - before, before - after);
    lent->now = frames;
}

/* Updates the pinned mirror of CARD_HOMES, and sends the range of layers that changed in one copy. */
static void send_homes(cuda_stage *g)
{
    const uint8_t **mirror = g->pinned[PINNED_HOMES];
    int experts = g->shape->experts, first = -1, last = -1;
    for (int layer = first_expert_layer(g); layer < g->share->end_layer; layer++) {
        if (!expert_cache_take_change(&g->experts, layer))
            continue;
        for (int e = 0; e < experts; e++) {
            int frame = expert_cache_frame(&g->experts, layer, e);
            mirror[layer * experts + e] = frame == NO_FRAME ? NULL : frame_address(g, layer, frame);
        }
        if (first < 0)
            first = layer;
        last = layer;
    }
    if (first >= 0)
        link_upload(&g->link, homes_of(g, first), mirror + (size_t)first * (size_t)experts,
                    (size_t)((last + 1 - first) * experts) * sizeof *mirror);
}

void frames_update(cuda_stage *g)
{
    if (g->lending.most) {
        int pages = sequences_global_end(g->setting.sequences);
        int most = frames_beyond(g, pages), least = frames_beyond(g, pages + SPARE_PAGES);
        if (g->lending.now > most)
            lend(g, most);
        else if (g->lending.now < least)
            lend(g, least);
    }
    send_homes(g);
}
