/* expert_cache.c - a least-frequently-used cache whose counts decay.
 *
 * Each use adds to an expert's heat, and all heat halves every HALF_LIFE tokens. The hottest missing expert
 * replaces the coldest held one when it is clearly ahead. frame_of and expert_in are inverses, and name a
 * refill's expert from the moment that it is chosen. */
#include "device/gpu/expert_cache.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* In tokens: long enough to tell frequent experts from lucky ones, short enough to follow a change of
 * subject. */
#define HALF_LIFE 128.0f

int expert_demand_order(const void *a, const void *b)
{
    const expert_demand *first = a, *second = b;
    if (first->demand > second->demand)
        return -1;
    if (first->demand < second->demand)
        return 1;
    return first->expert - second->expert;
}

/* Starts a layer's heat from earlier runs' usage, which counts as much as HALF_LIFE tokens would. */
static void warm_up(expert_cache *c, int layer)
{
    const float *usage = c->usage + (size_t)layer * (size_t)c->shape->experts;
    float total = 0;
    for (int e = 0; e < c->shape->experts; e++)
        total += usage[e];
    for (int e = 0; total > 0 && e < c->shape->experts; e++)
        c->layers[layer].heat[e] = usage[e] / total * HALF_LIFE * (float)c->shape->experts_used;
}

bool expert_cache_open(expert_cache *c, const shape *s, float *usage, error *err)
{
    *c = (expert_cache){.shape = s, .layers = calloc((size_t)s->layer_count, sizeof *c->layers)};
    c->usage = usage;
    for (int layer = 0; c->layers && usage && layer < s->layer_count; layer++)
        warm_up(c, layer);
    return c->layers || fail(err, "not enough memory for the expert cache");
}

void expert_cache_close(expert_cache *c)
{
    free(c->layers);
}

void expert_cache_hold(expert_cache *c, int layer, int first, int frames)
{
    assert(first >= 0 && frames >= 0 && first + frames <= c->shape->experts);
    cached_layer *l = &c->layers[layer];
    l->frames = frames;
    for (int e = 0; e < c->shape->experts; e++)
        l->frame_of[e] = (int16_t)(e >= first && e < first + frames ? e - first : NO_FRAME);
    for (int frame = 0; frame < frames; frame++)
        l->expert_in[frame] = (int16_t)(first + frame);
    l->has_changed = true;
}

void expert_cache_hold_hottest(expert_cache *c, int layer, int frames)
{
    assert(frames <= c->shape->experts);
    cached_layer *l = &c->layers[layer];
    expert_demand ranked[SHAPE_MAX_EXPERTS];
    expert_cache_hold(c, layer, 0, 0);
    expert_cache_rank_missing(c, layer, ranked);
    for (; l->frames < frames; l->frames++) {
        l->expert_in[l->frames] = (int16_t)ranked[l->frames].expert;
        l->frame_of[ranked[l->frames].expert] = (int16_t)l->frames;
    }
}

void expert_cache_resize(expert_cache *c, int layer, int frames)
{
    cached_layer *l = &c->layers[layer];
    assert(l->refilling == 0 && frames >= 0 && frames <= c->shape->experts);
    for (int frame = frames; frame < l->frames; frame++)
        if (l->expert_in[frame] != NO_EXPERT)
            l->frame_of[l->expert_in[frame]] = NO_FRAME;
    for (int frame = l->frames; frame < frames; frame++)
        l->expert_in[frame] = NO_EXPERT;
    l->frames = frames;
    l->adapts = l->has_changed = true;
}

int expert_cache_frame(const expert_cache *c, int layer, int expert)
{
    const cached_layer *l = &c->layers[layer];
    int frame =
        l->frames ? l->frame_of[expert] : NO_FRAME; /* a layer that was never given frames has no table */
    return frame == NO_FRAME || l->busy[frame] ? NO_FRAME : frame;
}

bool expert_cache_holds_all(const expert_cache *c, int layer)
{
    for (int e = 0; e < c->shape->experts; e++)
        if (expert_cache_frame(c, layer, e) == NO_FRAME)
            return false;
    return true;
}

bool expert_cache_take_change(expert_cache *c, int layer)
{
    bool has_changed = c->layers[layer].has_changed;
    c->layers[layer].has_changed = false;
    return has_changed;
}

void expert_cache_list_misses(const expert_cache *c, int layer, const expert_choice *choices, int rows,
                              expert_choice *misses)
{
    for (int i = 0; i < rows * c->shape->experts_used; i++) {
        misses[i] = choices[i];
        if (expert_cache_frame(c, layer, choices[i].expert) != NO_FRAME)
            misses[i].expert = NO_EXPERT;
    }
}

int expert_cache_rank_missing(const expert_cache *c, int layer, expert_demand *ranked)
{
    int count = 0;
    for (int e = 0; e < c->shape->experts; e++)
        if (expert_cache_frame(c, layer, e) == NO_FRAME)
            ranked[count++] = (expert_demand){e, c->layers[layer].heat[e]};
    qsort(ranked, (size_t)count, sizeof *ranked, expert_demand_order);
    return count;
}

void expert_cache_use(expert_cache *c, int layer, const expert_choice *choices, int rows)
{
    cached_layer *l = &c->layers[layer];
    float decay = exp2f(-1 / HALF_LIFE), kept = exp2f((float)-rows / HALF_LIFE);
    /* A step's rows count alike, and together as much as they would one by one. */
    float each = (1 - kept) / (1 - decay) / (float)rows;
    for (int e = 0; e < c->shape->experts;
         e++) /* heat that has all but gone is kept from becoming subnormal */
        l->heat[e] = l->heat[e] > 1e-6f ? l->heat[e] * kept : 0;
    uint64_t hits = 0, misses = 0;
    for (int i = 0; i < rows * c->shape->experts_used; i++) {
        l->heat[choices[i].expert] += each;
        if (c->usage)
            c->usage[layer * c->shape->experts + choices[i].expert] += each;
        if (expert_cache_frame(c, layer, choices[i].expert) == NO_FRAME)
            misses++;
        else
            hits++;
    }
    c->counts.hits += hits;
    c->counts.misses += misses;
    l->adapts = true;
}

/* An empty frame if there is one, and else the coldest expert's; NO_FRAME if no more may be taken. */
static int cheapest_frame(const expert_cache *c, const cached_layer *l)
{
    int coldest = NO_FRAME;
    for (int frame = 0; frame < l->frames; frame++)
        if (l->expert_in[frame] == NO_EXPERT)
            return frame;
        else if (!l->busy[frame] &&
                 (coldest == NO_FRAME || l->heat[l->expert_in[frame]] < l->heat[l->expert_in[coldest]]))
            coldest = frame;
    return l->frames - l->refilling > c->shape->experts_used ? coldest : NO_FRAME;
}

/* Begins a refill of the layer's hottest missing expert, if one is worth making. */
static bool choose_one(expert_cache *c, int layer, refill *chosen)
{
    cached_layer *l = &c->layers[layer];
    int hottest = NO_EXPERT, frame = l->adapts ? cheapest_frame(c, l) : NO_FRAME;
    for (int e = 0; frame != NO_FRAME && e < c->shape->experts; e++)
        if (l->frame_of[e] == NO_FRAME && (hottest == NO_EXPERT || l->heat[e] > l->heat[hottest]))
            hottest = e;
    if (hottest == NO_EXPERT)
        return false;
    int coldest = l->expert_in[frame];
    if (coldest != NO_EXPERT) {
        /* A refill costs the host as much as a few misses, so the lead must be more than chance. A count
         * varies by about its square root. */
        if (l->heat[hottest] < l->heat[coldest] + 1.5f + 2 * sqrtf(l->heat[coldest]))
            return false;
        l->frame_of[coldest] = NO_FRAME;
    }
    *chosen = (refill){layer, frame, hottest};
    l->frame_of[hottest] = (int16_t)frame;
    l->expert_in[frame] = (int16_t)hottest;
    l->busy[frame] = true;
    l->refilling++;
    l->has_changed = true;
    return true;
}

int expert_cache_choose(expert_cache *c, refill *chosen, int most)
{
    int count = 0;
    /* The layers get one refill each in rotation, until a whole round finds none. */
    for (int fruitless = 0; count < most && fruitless < c->shape->layer_count;) {
        if (choose_one(c, c->next_layer, &chosen[count])) {
            count++;
            fruitless = 0;
        } else {
            fruitless++;
        }
        c->next_layer = (c->next_layer + 1) % c->shape->layer_count;
    }
    return count;
}

void expert_cache_filled(expert_cache *c, refill done)
{
    assert(c->layers[done.layer].busy[done.frame]);
    c->layers[done.layer].busy[done.frame] = false;
    c->layers[done.layer].refilling--;
    c->layers[done.layer].has_changed = true;
    c->counts.refills++;
}

void expert_cache_abandon(expert_cache *c, refill undone)
{
    cached_layer *l = &c->layers[undone.layer];
    assert(l->busy[undone.frame] && l->expert_in[undone.frame] == undone.expert);
    l->frame_of[undone.expert] = NO_FRAME;
    l->expert_in[undone.frame] = NO_EXPERT;
    l->busy[undone.frame] = false;
    l->refilling--;
}

void expert_cache_report(const expert_cache *c, const char *device_name)
{
    uint64_t hits = c->counts.hits, choices = hits + c->counts.misses;
    if (choices)
        log_info("%s: the expert cache served %.1f%% of %" PRIu64 " choices, after %" PRIu64 " refills",
                 device_name, 100.0 * (double)hits / (double)choices, choices, (uint64_t)c->counts.refills);
}
