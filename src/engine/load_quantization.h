/* load_quantization.h - float attention weights as Q8_0, converted while they load.
 *
 * Every token reads all of attention but few experts, so in a file with quantized experts and float
 * attention, as one of poolside's is, attention is most of the traffic.
 *
 * It owns the converted weights, which the model's matrices then point to. The engine's thread uses it, while
 * no step runs. */
#pragma once

#include "base/buffer.h"
#include "base/pool.h"
#include "model/model.h"

/* Zeroed, it does nothing. */
typedef struct {
    buffer matrices;     /* those to convert, in the order of their layers and of `memory` */
    uint8_t *memory;     /* [bytes] */
    size_t bytes, saved; /* their size as Q8_0, and how much less that is than in the file */
} load_quantization;

/* Points the model's matrices at memory that is not filled yet, so that it can be planned for. */
bool load_quantization_plan(load_quantization *n, model *m, error *err);

/* Fills that memory from the file, which must still be mapped. */
bool load_quantization_run(const load_quantization *n, const gguf *file, pool *threads, error *err);

/* Gives back the memory of the layers from `layer` on, once a GPU has them or the engine sleeps. */
void load_quantization_release_from(const load_quantization *n, int layer);
void load_quantization_free(load_quantization *n);
