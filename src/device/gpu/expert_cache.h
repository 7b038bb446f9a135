/* expert_cache.h - which of the host's experts a GPU's frames hold, and which should replace them.
 *
 * This is only the bookkeeping: the caller moves the bytes. An expert's heat counts its recent uses, a
 * prompt's included.
 *
 * A GPU's stage owns the cache, which borrows the shape and the usage. It has no lock: the engine's thread
 * uses it, or the stage's worker while that thread waits for it. */
#pragma once

#include "device/stage.h"

#define NO_FRAME (-1)

typedef struct {
    int frames, refilling;                /* how many there are, and how many of them are busy */
    bool has_changed;                     /* the usable experts differ from what was last taken */
    bool adapts;                          /* its experts are also in RAM, so they can be replaced */
    int16_t frame_of[SHAPE_MAX_EXPERTS];  /* NO_FRAME for an expert that is not held */
    int16_t expert_in[SHAPE_MAX_EXPERTS]; /* for each frame; NO_EXPERT for an empty one */
    bool busy[SHAPE_MAX_EXPERTS];         /* for each frame: being refilled, so not to be read */
    float heat[SHAPE_MAX_EXPERTS];        /* for each expert: its uses, each fading as tokens pass */
} cached_layer;

typedef struct {
    const shape *shape;
    cached_layer *layers; /* [layer_count], including the layers of other stages */
    int next_layer;       /* where the next search for refills starts */
    expert_counts counts;
    float *usage; /* [layer_count][experts], which every use adds to; may be NULL */
} expert_cache;

/* One expert to copy into one frame. */
typedef struct {
    int layer, frame, expert;
} refill;

typedef struct {
    int expert;
    float demand; /* its heat, or how many of a step's rows chose it */
} expert_demand;

/* For qsort: the most wanted first. */
int expert_demand_order(const void *a, const void *b);

/* Heat starts from `usage`, which may be NULL. */
bool expert_cache_open(expert_cache *c, const shape *s, float *usage, error *err);
void expert_cache_close(expert_cache *c);

/* Gives a layer that many frames, which hold the experts from `first` on. */
void expert_cache_hold(expert_cache *c, int layer, int first, int frames);

/* Gives a layer that many frames, which hold its hottest experts in order of heat. */
void expert_cache_hold_hottest(expert_cache *c, int layer, int frames);

/* Changes how many frames a layer has. New ones are empty, and the last ones go, whatever they hold. None may
 * be in the middle of a refill. */
void expert_cache_resize(expert_cache *c, int layer, int frames);

/* NO_FRAME unless the expert can be used now. */
int expert_cache_frame(const expert_cache *c, int layer, int expert);

bool expert_cache_holds_all(const expert_cache *c, int layer);

/* Whether any expert of the layer has become usable or unusable since the last call. */
bool expert_cache_take_change(expert_cache *c, int layer);

/* Copies a step's choices, [rows][experts_used], with NO_EXPERT in place of those that the frames serve. */
void expert_cache_list_misses(const expert_cache *c, int layer, const expert_choice *choices, int rows,
                              expert_choice *misses);

/* Lists the experts that cannot be used now, hottest first, and returns how many. */
int expert_cache_rank_missing(const expert_cache *c, int layer, expert_demand *ranked);

/* Counts a step's choices, [rows][experts_used]. Only layers that are told of their use, or resized,
 * are ever refilled. */
void expert_cache_use(expert_cache *c, int layer, const expert_choice *choices, int rows);

/* Chooses up to `most` refills, into empty frames or those of colder experts, and returns how many. Their
 * frames are busy until each is reported as filled or abandoned. No expert is replaced if that would leave
 * its layer fewer frames that are not busy than a row has choices. */
int expert_cache_choose(expert_cache *c, refill *chosen, int most);
void expert_cache_filled(expert_cache *c, refill done);
/* The frame is left empty: the expert that it held is already forgotten. */
void expert_cache_abandon(expert_cache *c, refill undone);

/* Logs the hit rate, if there were any choices. */
void expert_cache_report(const expert_cache *c, const char *device_name);
