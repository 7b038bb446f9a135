/* score.h - from an evaluation's "results" to its totals.
 *
 * All of it lives in the caller's record (record.h). The command's thread calls these. */
#pragma once

#include "measure/judge.h"

/* Adds an entry to the record's "results", and returns it; the record owns it. `repeat` counts from 0, and
 * `reason` may be empty. */
json_object *score_add(json_object *record, span id, span category, int repeat, outcome o,
                       const char *reason);

/* Whether a reply, or its entry in "results", names the guard that skips thinking. */
bool score_skipped_thinking(json_object *reply);

/* Adds n, passed, outcomes, by_category, the pass rate's 95% interval, and each repeat's rate. The record
 * must have a result. */
void score_total(json_object *record, int repeats);

/* Adds the results in tau2-bench's results.json, their totals, and the run's settings. */
bool score_import_tau2(json_object *record, const char *path, error *err);
