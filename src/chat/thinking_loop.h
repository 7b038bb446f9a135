/* thinking_loop.h - noticing that reasoning has begun to go round in circles.
 *
 * A token is stale if the run that it ends has come several times before. Stale tokens add to a score, and
 * new ones take more away. Code repeats itself for good reasons, so it adds far less.
 *
 * A reply owns one, and feeds it on the engine's thread. It allocates nothing. */
#pragma once

#include "base/span.h"

#include <stdint.h>

#define LOOP_RUN 24 /* tokens in a run */
#define LOOP_TABLE 65536

/* Zeroed, it is at the start. */
typedef struct {
    int recent[LOOP_RUN]; /* a ring of the latest tokens */
    int tokens;           /* how many it has taken */
    int score;
    int column, indent,
        ticks; /* the line's bytes so far, its leading blanks, and the backticks after those */
    bool in_fence, line_is_code;
    /* How often each run has come, by its hash. A run replaces any other that has its entry. */
    struct {
        uint16_t tag; /* more bits of the hash */
        uint16_t count;
    } runs[LOOP_TABLE];
} loop_watch;

/* Takes the reasoning's next token and its bytes. True once the reasoning looks like a loop. */
bool loop_watch_add(loop_watch *w, int token, span bytes);
