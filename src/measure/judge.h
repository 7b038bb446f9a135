/* judge.h - whether a reply is what a case expects, under strict rules. */
#pragma once

#include "base/json.h"

/* Failures that a larger budget or a guard might cure are kept apart from wrong answers. */
typedef enum {
    OUTCOME_PASS,
    OUTCOME_WRONG,
    OUTCOME_EMPTY,
    OUTCOME_LOOP,
    OUTCOME_CUT,
    OUTCOME_ERROR,
    OUTCOME_COUNT
} outcome;

const char *outcome_name(outcome o);

/* Unless it passes, `reason` says why. */
outcome judge(json_object *request, json_object *expected, json_object *reply, error *reason);
