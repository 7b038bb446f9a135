/* narrowing.h - float attention weights as Q8_0, converted while they load.
 *
 * Every token reads all of attention but few experts, so in one of poolside's files its F16 is most of the
 * traffic.
 *
 * It owns the converted weights, which the model's matrices then point to. It is used while no step runs. */
#pragma once

#include "base/buffer.h"
#include "base/pool.h"
#include "model/model.h"

/* Zeroed, it does nothing. */
typedef struct {
    buffer jobs;
    uint8_t *memory;
    size_t bytes, saved;
} narrowing;

/* Points the model's matrices at memory that is not filled yet, so that it can be planned for. */
bool narrowing_plan(narrowing *n, model *m, error *err);
bool narrowing_run(const narrowing *n, const gguf *file, pool *threads, error *err);

/* Gives back the memory of the layers that a GPU has taken. */
void narrowing_release_from(const narrowing *n, int layer);
void narrowing_free(narrowing *n);
