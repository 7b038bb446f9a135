/* speculator.h - drafts for each slot, from a draft model or from its own text, whenever they pay.
 *
 * The scheduler evaluates a draft along with the token before it, and then picks tokens as usual, row by row,
 * for as long as they equal the draft. So the text's distribution is untouched, whatever is drafted.
 *
 * A guess need not be verified to be scored: the tokens that follow show whether it was right. That is how a
 * source that does not pay is watched, in case it begins to.
 *
 * The scheduler owns it. Only the engine's thread uses it. */
#pragma once

#include "engine/speculation/controller.h"
#include "engine/speculation/drafter.h"

typedef struct {
    bool by_lookup;
    int least, most;
    double least_confidence; /* of the draft model */
    /* For benchmarks: rewrites the draft model's proposal for the tokens from `position` on. May be NULL. */
    void (*replay)(void *context, int position, proposal *p);
    void *context;
} speculation_options;

#define SPECULATION_DEFAULTS ((speculation_options){.by_lookup = true, .most = MAX_DRAFT})

typedef struct speculator speculator;

/* Borrows the drafter, which may be NULL. NULL if there is no memory. */
speculator *speculator_open(const speculation_options *options, drafter *d, int longest, int slots);
void speculator_close(speculator *s); /* accepts NULL */

/* For a new generation. */
void speculator_reset(speculator *s, int slot);

/* Up to `outlook->most` tokens to follow `tokens`, which it adds to the outlook. */
proposal speculator_draft(speculator *s, int slot, const int *tokens, int length, step_outlook *outlook);

/* Of each token that is picked. */
void speculator_observe(speculator *s, int slot, int token);

/* Of each step that only generates. */
void speculator_time(speculator *s, int rows, double seconds);
