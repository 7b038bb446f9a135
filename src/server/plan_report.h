/* plan_report.h - an engine's plan, as users are shown it. */
#pragma once

#include "base/json.h"
#include "engine/engine.h"

typedef struct {
    const char *name;
    const share *share;
    size_t weights, planned, draft, capacity;
} plan_row;

/* The GPUs, and then the host, whose weights count only as far as they stay in memory. */
plan_row plan_row_at(const engine *e, int index);

size_t plan_kv_bytes_per_token(const engine *e);

/* `refusal` is read only if the plan does not fit. */
json_object *plan_to_json(const engine *e, const error *refusal);
