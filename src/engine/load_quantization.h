/* load_quantization.h - float attention weights as Q8_0, converted while they load.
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
} load_quantization;

/* Points the model's matrices at memory that is not filled yet, so that it can be planned for. */
bool load_quantization_plan(load_quantization *n, model *m, error *err);
bool load_quantization_run(const load_quantization *n, const gguf *file, pool *threads, error *err);

/* Gives back the memory of the layers that a GPU has taken. */
void load_quantization_release_from(const load_quantization *n, int layer);
void load_quantization_free(load_quantization *n);
