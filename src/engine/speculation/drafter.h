/* drafter.h - drafting with a DFlash model, for each slot.
 *
 * It keeps the taps of a slot's last window, and turns them into the draft model's keys and values only when
 * a draft is wanted. So it costs next to nothing while drafting does not pay.
 *
 * The speculator owns it. Only the engine's thread uses it. */
#pragma once

#include "cache/prefix.h"
#include "engine/draft_model.h"
#include "engine/speculation/proposal.h"

typedef struct drafter drafter;

/* Borrows the model. NULL if there is no memory. */
drafter *drafter_open(draft_model *m, int slots);
void drafter_close(drafter *d); /* accepts NULL */

/* Forgets a slot's positions from `length` on. */
void drafter_truncate(drafter *d, int slot, int length);

/* Where the target should write a position's taps, or NULL if no draft after `total` tokens could see it. Ask
 * in order. */
float *drafter_taps_for(drafter *d, int slot, int position, int total);

/* The last window's taps, to and from the prompt cache. Loading goes back from the slot's `length`. */
void drafter_save(drafter *d, int slot, prefix_cache *c, const int *tokens);
void drafter_load(drafter *d, int slot, prefix_cache *c, int length);

/* Brings the draft model's context up to `length`, the position of the token that the target has not seen. */
bool drafter_catch_up(drafter *d, int slot, int length, error *err);

/* The `count` tokens after that one, which is `anchor`. */
bool drafter_propose(drafter *d, int slot, int anchor, int count, proposal *out, error *err);

/* Of the last proposal, [count][vocabulary]. */
const float *drafter_logits(const drafter *d);
