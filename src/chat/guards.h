/* guards.h - the names of the ways in which we step in so that a request gets an answer.
 *
 * docs/replies.md says what each does. They act in request.c and chat.c before the reply, and in picking.c
 * during it. Nothing here has state, so any thread may call these. */
#pragma once

#include "base/json.h"

typedef enum {
    GUARD_SHORT_REPLY = 1,
    GUARD_ANSWER_ROOM = 2,
    GUARD_THINKING_BUDGET = 4,
    GUARD_THINKING_LOOP = 8,
    GUARD_EMPTY_ANSWER = 16,
    GUARD_TOOL_LOOP = 32,
    GUARD_RESTORE_REASONING = 64,
    GUARD_REPETITION = 128,
    GUARD_RESTORE_TOOLS = 256,
    ALL_GUARDS = 511,
    /* These keep to what the request itself demands, so they are reported but cannot be turned off. */
    GUARD_UNWANTED_CALL = 512,
    GUARD_SCHEMA = 1024,
} reply_guard;

typedef unsigned guard_set; /* of reply_guard bits */

/* With a limit of no more tokens than this, thinking would leave nothing for the answer. */
#define SHORT_REPLY_TOKENS 512

/* The set that a name stands for: one guard that can be turned off, or "all" of those. */
bool guards_named(span name, guard_set *out, error *err);

/* An array of their names. */
json_object *guards_to_json(guard_set set);

/* Appends "; guards: a, b" for the end of a line in the log, or nothing for an empty set. */
void guards_describe(buffer *out, guard_set set);

/* How many of a reply's `cap` tokens are kept for the answer. */
int guard_answer_room(int cap);
