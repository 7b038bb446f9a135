/* generation.h - one prompt to continue. Its owner chooses the tokens; the scheduler evaluates them. */
#pragma once

#include "cache/prefix.h"
#include "engine/sampler.h"

#define NO_LIMIT (-1)
#define ANY_SLOT (-1)

typedef enum { END_STOPPED, END_LIMIT, END_CANCELLED } generation_end;

typedef struct {
    generation_end end;
    int slot;
    int cached, computed; /* the prompt's tokens */
    int generated;
    int drafted, accepted, drafts; /* tokens verified, those that were right, and the steps that had any */
    double prompt_seconds, generation_seconds;
} generation_result;

typedef enum { TOKEN_GOES_ON, TOKEN_IS_LAST, TOKEN_FAILED } token_outcome;

typedef struct generation generation;

/* The calls come on the scheduler's thread. */
struct generation {
    marked_tokens prompt;      /* at least 1 token, and fewer than the context */
    int max_tokens;            /* the context has room for them */
    int wanted_slot;           /* or ANY_SLOT */
    bool reuse;                /* takes from the prompt cache, and adds to it */
    tenant tenant;             /* it reuses only what this tenant's generations have left */
    sampling sampling;         /* only to report */
    char name[48];             /* for the log */
    const atomic_bool *cancel; /* checked between steps; may be NULL */

    /* Picks what follows `history`. It may change the logits, which are finite. */
    token_outcome (*pick)(generation *g, float *logits, const int *history, int length, int *token,
                          error *err);
    void (*progressed)(generation *g);                  /* through the prompt */
    void (*ended)(generation *g, const error *failure); /* the last use of `g` */

    generation_result result;

    /* The scheduler's. */
    generation *next;
    int *tokens; /* the prompt, and then what was picked */
    int length;
    bool in_slot;
    double started, first_picked;
};
