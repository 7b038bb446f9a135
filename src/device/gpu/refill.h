/* refill.h - the thread that copies experts into a GPU's cache. No step waits for it: until a copy is done,
 * its expert is a miss.
 *
 * The stage owns it, and calls these functions on the engine's thread. It borrows the cache, the name and the
 * copier's context. */
#pragma once

#include "device/gpu/expert_cache.h"

typedef struct refiller refiller;

/* Runs on the refilling thread, and returns when the expert is in its frame. It must not touch the cache. */
typedef bool refill_copier(void *context, refill what, error *err);

/* `name` is the device's, under which refiller_tend logs the hit rate now and then. */
refiller *refiller_start(expert_cache *cache, const char *name, refill_copier *copy, void *context,
                         error *err);

/* Accepts NULL. `abandon` leaves the thread behind, for when it may be stuck in a device that has failed. */
void refiller_stop(refiller *r, bool abandon);

/* Takes note of finished copies, and starts more. Call it while the device is idle, since it takes frames out
 * of use. Fails if a copy has. Accepts NULL. */
bool refiller_tend(refiller *r, error *err);

/* Drops the copies that have not begun, and waits for the one that has. No frame is then being refilled. */
bool refiller_pause(refiller *r, error *err);
