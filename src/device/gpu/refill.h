/* refill.h - the thread that copies experts into a GPU's cache. No step waits for it: until a copy is done,
 * its expert is a miss. */
#pragma once

#include "device/gpu/expert_cache.h"

typedef struct refiller refiller;

/* Runs on that thread, and returns when the expert is in its frame. */
typedef bool refill_copier(void *context, refill what, error *err);

/* It also logs the hit rate now and then, under the device's name. */
refiller *refiller_start(expert_cache *cache, const char *name, refill_copier *copy, void *context,
                         error *err);

/* Accepts NULL. `abandon` leaves the thread behind, for when it may be stuck in a device that has failed. */
void refiller_stop(refiller *r, bool abandon);

/* Takes note of finished copies, and starts more. Call it while the device is idle. Accepts NULL. */
bool refiller_tend(refiller *r, error *err);

/* Drops the copies that have not begun, and waits for the one that has. No frame is then being refilled. */
bool refiller_pause(refiller *r, error *err);
