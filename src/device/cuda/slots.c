/* Where experts lie on the card.
 *
 * A layer has slots of its own. One whose experts are in RAM also borrows slots from the far end of the
 * global layers' pages, for as long as no sequence has reached them, so a long context costs no speed until
 * it is used. Lent slots are dealt round the layers and round the pools, so all layers give one back
 * together. */
#include "base/numbers.h"
#include "device/cuda/state.h"

/* Pages are lent again only this far beyond the last in use, so that slots do not come and go. */
#define SPARE_PAGES 16

void slots_set_up(cuda_stage *g)
{
    const shape *s = g->shape;
    lending *lent = &g->lending;
    for (int layer = first_expert_layer(g); layer < g->share->end_layer; layer++) {
        card_layer *l = &g->layers[layer];
        expert_place place = g->setting.plan->experts[layer];
        bool is_borrowed = layer < g->share->first_layer;
        if (keeps_experts_in_ram(g, layer)) {
            l->host_rank = lent->layers++;
            lent->slot_bytes =
                max_size(lent->slot_bytes, cuda_expert_bytes(&g->setting.model->layers[layer].experts));
            lent->now = lent->most = place.lent;
            expert_cache_hold_hottest(&g->experts, layer, l->own_slots + place.lent);
        } else if (!s->layers[layer].dense) {
            expert_cache_hold(&g->experts, layer, is_borrowed ? place.slots : 0, l->own_slots);
        }
        if (!is_borrowed && !s->layers[layer].sliding) {
            lent->pool_bytes = CUDA_SIZING.kv_bytes(s, &g->setting.plan->capacity, layer);
            lent->pool_ends[lent->pools++] = l->pages + lent->pool_bytes;
        }
    }
}

uint8_t *slot_address(const cuda_stage *g, int layer, int slot)
{
    const card_layer *l = &g->layers[layer];
    const lending *lent = &g->lending;
    if (slot < l->own_slots)
        return l->slots + (size_t)slot * cuda_expert_bytes(&g->setting.model->layers[layer].experts);
    int number = (slot - l->own_slots) * lent->layers + l->host_rank;
    return lent->pool_ends[number % lent->pools] - (size_t)(number / lent->pools + 1) * lent->slot_bytes;
}

static int slots_beyond(const cuda_stage *g, int pages)
{
    const lending *lent = &g->lending;
    size_t free = lent->pool_bytes - min_size((size_t)pages * g->page_bytes, lent->pool_bytes);
    return min_int(cuda_lent_slots(lent->slot_bytes, lent->layers, lent->pools, free), lent->most);
}

/* Of each pool. */
static size_t bytes_lent(const lending *lent, int slots)
{
    return (size_t)divide_up(slots * lent->layers, lent->pools) * lent->slot_bytes;
}

static void lend(cuda_stage *g, int slots)
{
    lending *lent = &g->lending;
    error cause;
    if (g->refiller && !refiller_pause(g->refiller, &cause)) {
        link_fail(&g->link, "%s", cause.message);
        return;
    }
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++)
        if (keeps_experts_in_ram(g, layer))
            expert_cache_resize(&g->experts, layer, g->layers[layer].own_slots + slots);
    size_t before = bytes_lent(lent, lent->now), after = bytes_lent(lent, slots);
    for (int i = 0; after < before && i < lent->pools; i++) /* weights can look like NaN */
        link_clear(&g->link, lent->pool_ends[i] - before, before - after);
    lent->now = slots;
}

static void send_homes(cuda_stage *g)
{
    const uint8_t **mirror = g->pinned[PINNED_HOMES];
    int experts = g->shape->experts, first = -1, last = -1;
    for (int layer = first_expert_layer(g); layer < g->share->end_layer; layer++) {
        if (!expert_cache_take_change(&g->experts, layer))
            continue;
        for (int e = 0; e < experts; e++) {
            int slot = expert_cache_slot(&g->experts, layer, e);
            mirror[layer * experts + e] = slot == NO_SLOT ? NULL : slot_address(g, layer, slot);
        }
        first = first < 0 ? layer : first;
        last = layer;
    }
    if (first >= 0)
        link_upload(&g->link, homes_of(g, first), mirror + (size_t)first * (size_t)experts,
                    (size_t)((last + 1 - first) * experts) * sizeof *mirror);
}

void slots_update(cuda_stage *g)
{
    if (g->lending.most) {
        int pages = sequences_pool_end(g->setting.sequences);
        int most = slots_beyond(g, pages), least = slots_beyond(g, pages + SPARE_PAGES);
        if (g->lending.now > most || g->lending.now < least)
            lend(g, g->lending.now > most ? most : least);
    }
    send_homes(g);
}
