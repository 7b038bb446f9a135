/* generation.h - one prompt to continue. Its owner chooses the tokens; the scheduler evaluates them.
 *
 * The scheduler borrows it from scheduler_add until it calls `ended`. Meanwhile only the engine's thread uses
 * it, except that any thread may set what `cancel` points to. */
#pragma once

#include "cache/prefix.h"
#include "engine/sampler.h"

#define NO_LIMIT (-1)
#define ANY_SLOT (-1)

/* END_STOPPED means that `pick` said so, and END_LIMIT that `max_tokens` were picked. When `ended` is given a
 * failure, this says nothing. */
typedef enum { END_STOPPED, END_LIMIT, END_CANCELLED } generation_end;

typedef struct {
    generation_end end;
    int slot;             /* the last that it had, or ANY_SLOT before it has had one */
    int cached, computed; /* how many of the prompt's tokens were reused, and how many evaluated */
    int generated;
    int drafted, accepted, drafts; /* tokens verified, those that were right, and the steps that had any */
    double prompt_seconds, generation_seconds;
} generation_result;

typedef enum { TOKEN_GOES_ON, TOKEN_IS_LAST, TOKEN_FAILED } token_outcome;

typedef struct generation generation;

/* The owner fills the fields above `result`. The callbacks come on the engine's thread. */
struct generation {
    marked_tokens prompt;      /* at least 1 token, and fewer than the context */
    int max_tokens;            /* the context has room for them */
    int wanted_slot;           /* or ANY_SLOT */
    bool reuse;                /* takes from the prompt cache, and adds to it */
    tenant tenant;             /* it reuses only what this tenant's generations have left */
    sampling sampling;         /* only to report */
    char name[48];             /* for the log */
    const atomic_bool *cancel; /* checked between steps; may be NULL */

    /* Picks what follows `history`, which is [length] and begins with the prompt. It may change `logits`,
     * which are [vocabulary] and finite. */
    token_outcome (*pick)(generation *g, float *logits, const int *history, int length, int *token,
                          error *err);
    void (*progressed)(generation *g);                  /* it got a slot, or more of its prompt was read */
    void (*ended)(generation *g, const error *failure); /* the scheduler's last use of `g` */

    generation_result result;

    /* The rest is private to the scheduler. */
    generation *next;
    int *tokens; /* [prompt.length + max_tokens]: the prompt, and then what was picked */
    int length;
    bool in_slot;                 /* false while it waits, also after it has had to give its slot up */
    double started, first_picked; /* by clock_seconds; 0 until it first gets a slot, or first has logits */
};
