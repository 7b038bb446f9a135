/* drafter.h - drafting with a DFlash model, for each slot.
 *
 * A DFlash model does not read the earlier tokens. Its keys and values come from the target's taps, and one
 * step over the last token and some mask tokens then guesses a whole block.
 *
 * The drafter keeps the taps of a slot's last window, and turns them into keys and values only when a draft
 * is wanted. So it costs next to nothing while drafting does not pay.
 *
 * It owns those taps and a draft's logits. The slots own it, and the speculator borrows it. Only the engine's
 * thread uses it. */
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

/* Where the target should write a position's taps, [taps][hidden]. NULL if no draft could see that position
 * once the slot has `total` tokens. Ask for positions in order: after a gap, the earlier ones are
 * forgotten. */
float *drafter_taps_for(drafter *d, int slot, int position, int total);

/* These copy whole pages of taps to and from the prompt cache, since taps cannot be worked out from the
 * target's keys and values. Loading goes back from the slot's `length`, for as long as the cache has them. */
void drafter_save(drafter *d, int slot, prefix_cache *c, const int *tokens);
void drafter_load(drafter *d, int slot, prefix_cache *c, int length);

/* Brings the draft model's context up to `length`, the position of the token that the target has not seen. */
bool drafter_catch_up(drafter *d, int slot, int length, error *err);

/* After catching up, guesses the `count` tokens that follow `anchor`, which is that unseen token. */
bool drafter_propose(drafter *d, int slot, int anchor, int count, proposal *out, error *err);

/* The logits of the last proposal, [count][vocabulary]. */
const float *drafter_logits(const drafter *d);
