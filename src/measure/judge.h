/* judge.h - whether a reply is what a case expects, under strict rules. It keeps no state, and borrows its
 * arguments. */
#pragma once

#include "base/json.h"

/* Failures that a larger budget or a guard might cure are kept apart from wrong answers. */
typedef enum {
    OUTCOME_PASS,
    OUTCOME_WRONG,
    OUTCOME_EMPTY, /* neither content nor a call */
    OUTCOME_LOOP,  /* its text ends by repeating itself */
    OUTCOME_CUT,   /* by the limit on tokens */
    OUTCOME_ERROR, /* the server's failure, and not the model's */
    OUTCOME_COUNT
} outcome;

const char *outcome_name(outcome o);

/* `request` and `reply` are Chat Completions bodies, and `expected` is the case's "expect", which suite_check
 * has passed. Unless the reply passes, `reason` says why. */
outcome judge(json_object *request, json_object *expected, json_object *reply, error *reason);
