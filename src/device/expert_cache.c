#include "device/expert_cache.h"

#include <math.h>
#include <stdlib.h>

/* In tokens: long enough to tell frequent experts from lucky ones, short enough to follow a change of
 * subject. */
#define HALF_LIFE 128.0f

bool expert_cache_open(expert_cache *c, const shape *s, error *err)
{
    *c = (expert_cache){.shape = s, .layers = calloc((size_t)s->layer_count, sizeof *c->layers)};
    return c->layers || fail(err, "not enough memory for the expert cache");
}

void expert_cache_close(expert_cache *c)
{
    free(c->layers);
}

void expert_cache_hold(expert_cache *c, int layer, int first, int slots)
{
    cached_layer *l = &c->layers[layer];
    l->slots = slots;
    for (int e = 0; e < c->shape->experts; e++)
        l->slot_of[e] = (int16_t)(e >= first && e < first + slots ? e - first : NO_SLOT);
    for (int slot = 0; slot < slots; slot++)
        l->expert_in[slot] = (int16_t)(first + slot);
}

int expert_cache_slot(const expert_cache *c, int layer, int expert)
{
    const cached_layer *l = &c->layers[layer];
    int slot = l->slots ? l->slot_of[expert] : NO_SLOT;
    return slot == NO_SLOT || l->busy[slot] ? NO_SLOT : slot;
}

void expert_cache_use(expert_cache *c, int layer, const expert_choice *choices, int rows)
{
    cached_layer *l = &c->layers[layer];
    float decay = exp2f(-1 / HALF_LIFE), kept = exp2f((float)-rows / HALF_LIFE);
    /* A step's rows count alike, and together as much as they would one by one. */
    float each = (1 - kept) / (1 - decay) / (float)rows;
    for (int e = 0; e < c->shape->experts; e++)
        l->heat[e] = l->heat[e] > 1e-6f ? l->heat[e] * kept : 0;
    for (int i = 0; i < rows * c->shape->experts_used; i++) {
        l->heat[choices[i].expert] += each;
        *(expert_cache_slot(c, layer, choices[i].expert) == NO_SLOT ? &c->misses : &c->hits) += 1;
    }
}

static bool choose_one(expert_cache *c, int layer, refill *chosen)
{
    cached_layer *l = &c->layers[layer];
    int hottest = NO_EXPERT, coldest = NO_EXPERT;
    if (l->slots - l->refilling <= c->shape->experts_used)
        return false;
    for (int e = 0; e < c->shape->experts; e++)
        if (l->slot_of[e] == NO_SLOT)
            hottest = hottest == NO_EXPERT || l->heat[e] > l->heat[hottest] ? e : hottest;
        else if (!l->busy[l->slot_of[e]])
            coldest = coldest == NO_EXPERT || l->heat[e] < l->heat[coldest] ? e : coldest;
    /* A refill costs the host as much as a few misses, so the lead must be more than chance. */
    if (hottest == NO_EXPERT || l->heat[hottest] < l->heat[coldest] + 1.5f + 2 * sqrtf(l->heat[coldest]))
        return false;
    *chosen = (refill){layer, l->slot_of[coldest], hottest};
    l->slot_of[coldest] = NO_SLOT;
    l->slot_of[hottest] = (int16_t)chosen->slot;
    l->expert_in[chosen->slot] = (int16_t)hottest;
    l->busy[chosen->slot] = true;
    l->refilling++;
    return true;
}

int expert_cache_choose(expert_cache *c, refill *chosen, int most)
{
    int count = 0;
    for (int fruitless = 0; count < most && fruitless < c->shape->layer_count;) {
        bool found = choose_one(c, c->next_layer, &chosen[count]);
        count += found;
        fruitless = found ? 0 : fruitless + 1;
        c->next_layer = (c->next_layer + 1) % c->shape->layer_count;
    }
    return count;
}

void expert_cache_filled(expert_cache *c, refill done)
{
    c->layers[done.layer].busy[done.slot] = false;
    c->layers[done.layer].refilling--;
    c->refills++;
}
