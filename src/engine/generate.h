/* generate.h - continuing a prompt. */
#pragma once

#include "engine/engine.h"
#include "engine/sampler.h"

#define NO_LIMIT (-1)

typedef struct {
    const int *prompt;
    int prompt_length; /* at least 1, and less than the context */
    int max_tokens;    /* or NO_LIMIT; the context limits it too */
    bool reuse;        /* keep what the engine has already evaluated of the prompt */
    sampling sampling;
    bool (*accept)(void *context, int token); /* false ends the generation with this token */
    const atomic_bool *cancel;                /* checked between steps; may be NULL */
    void *context;
} generation;

typedef enum { END_STOPPED, END_LIMIT, END_CANCELLED } generation_end;

typedef struct {
    generation_end end;
    int cached, computed; /* the prompt's tokens */
    int generated;
    double prompt_seconds, generation_seconds;
} generation_result;

/* What was evaluated stays in the engine, also when cancelled. */
bool generate(engine *e, const generation *g, generation_result *result, error *err);
