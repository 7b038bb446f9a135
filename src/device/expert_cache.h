/* expert_cache.h - which of the host's experts a GPU's slots hold, and which should replace them.
 *
 * Only the bookkeeping: the caller moves the bytes. An expert's heat counts its recent uses, a prompt's
 * included. Slots start with the first experts. */
#pragma once

#include "device/stage.h"

#define NO_SLOT (-1)

typedef struct {
    int slots, refilling;
    int16_t slot_of[SHAPE_MAX_EXPERTS];   /* NO_SLOT for an expert that is not held */
    int16_t expert_in[SHAPE_MAX_EXPERTS]; /* for each slot */
    bool busy[SHAPE_MAX_EXPERTS];         /* for each slot: being refilled, so not to be read */
    float heat[SHAPE_MAX_EXPERTS];
} cached_layer;

typedef struct {
    const shape *shape;
    cached_layer *layers; /* for all of the model's */
    int next_layer;       /* where the next search for refills starts */
    uint64_t hits, misses, refills;
} expert_cache;

typedef struct {
    int layer, slot, expert;
} refill;

bool expert_cache_open(expert_cache *c, const shape *s, error *err);
void expert_cache_close(expert_cache *c);

/* Gives a layer `slots` slots, which hold the experts from `first` on. */
void expert_cache_hold(expert_cache *c, int layer, int first, int slots);

/* NO_SLOT unless the expert can be used now. */
int expert_cache_slot(const expert_cache *c, int layer, int expert);

/* Counts a step's choices, [rows][experts_used]. Only layers that are told of their use are ever refilled. */
void expert_cache_use(expert_cache *c, int layer, const expert_choice *choices, int rows);

/* Empties up to `most` slots for hotter experts, and returns how many. A layer always keeps as many usable
 * slots as a row has choices. */
int expert_cache_choose(expert_cache *c, refill *chosen, int most);
void expert_cache_filled(expert_cache *c, refill done);
