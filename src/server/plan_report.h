/* plan_report.h - an engine's plan, as users are shown it.
 *
 * It borrows the engine and reads only what is fixed once that is planned, so any thread may call it. */
#pragma once

#include "base/json.h"
#include "engine/engine.h"

/* One device's memory, in bytes. */
typedef struct {
    const char *name;
    const share *share;
    size_t weights;  /* on the host, only those that stay in memory */
    size_t planned;  /* everything, the draft model included */
    size_t draft;    /* the draft model's part of that */
    size_t capacity; /* what the two models may use */
} plan_row;

/* Rows 0 to gpu_count - 1 are the GPUs, and row gpu_count is the host. */
plan_row plan_row_at(const engine *e, int index);

/* Only the global layers count, since the window layers' keys and values do not grow with the context. */
size_t plan_kv_bytes_per_token(const engine *e);

/* `refusal` is read only if the plan does not fit. */
json_object *plan_to_json(const engine *e, const error *refusal);
