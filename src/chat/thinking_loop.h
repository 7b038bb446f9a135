/* thinking_loop.h - noticing that reasoning has begun to go round in circles.
 *
 * A token is stale if the run that it ends has come several times before. Stale tokens add to a score, and
 * new ones take more away. Code repeats itself for good reasons, so it adds far less. */
#pragma once

#include "base/span.h"

#include <stdint.h>

#define LOOP_RUN 24
#define LOOP_TABLE 65536

/* Zeroed, it is at the start. */
typedef struct {
    int recent[LOOP_RUN];
    int tokens, score;
    int column, indent, ticks; /* of the line, in bytes */
    bool in_fence, line_is_code;
    struct {
        uint16_t tag, count;
    } runs[LOOP_TABLE];
} loop_watch;

/* True once it is a loop. */
bool loop_watch_add(loop_watch *w, int token, span bytes);
