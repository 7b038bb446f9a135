/* score.h - from an evaluation's "results" to its totals. */
#pragma once

#include "measure/judge.h"

/* Adds an entry to the record's "results". `reason` may be empty. */
json_object *score_add(json_object *record, span id, span category, int repeat, outcome o,
                       const char *reason);

/* Whether a reply, or its entry in "results", names the guard that skips thinking. */
bool score_skipped_thinking(json_object *reply);

/* Adds n, passed, outcomes, by_category, the pass rate's 95% interval, and each repeat's rate. */
void score_total(json_object *record, int repeats);

/* Adds the results of tau2-bench's file, and its settings. */
bool score_import_tau2(json_object *record, const char *path, error *err);
