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
    bool by_lookup;          /* the slot's own text is a source too */
    int least, most;         /* bounds on a draft's length */
    double least_confidence; /* the draft model's guess is cut at a token with less, beyond `least` */
    /* For benchmarks: rewrites the draft model's proposal for the tokens from `position` on. May be NULL. */
    void (*replay)(void *context, int position, proposal *p);
    void *context;
} speculation_options;

#define SPECULATION_DEFAULTS ((speculation_options){.by_lookup = true, .most = MAX_DRAFT})

typedef struct speculator speculator;

/* Borrows the drafter, which may be NULL, and whose model guesses at most `longest` tokens. Returns NULL if
 * there is no memory. */
speculator *speculator_open(const speculation_options *options, drafter *d, int longest, int slots);
void speculator_close(speculator *s); /* accepts NULL */

/* Forgets a slot's guesses as a new generation takes it. The sources' track records stay. */
void speculator_reset(speculator *s, int slot);

/* Returns up to `outlook->most` tokens to follow `tokens`, [length], and adds their rows and expected gain to
 * the outlook. The target has seen all of `tokens` but the last. */
proposal speculator_draft(speculator *s, int slot, const int *tokens, int length, step_outlook *outlook);

/* Call it with each token that is picked, so that the guesses are scored. */
void speculator_observe(speculator *s, int slot, int token);

/* Call it with the time of each step that reads no prompt. */
void speculator_time(speculator *s, int rows, double seconds);
