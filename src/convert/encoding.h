/* encoding.h - writing rows of weights in any type.
 *
 * The float types and Q8_0 are ours. Choosing the others' quants is a search, which is left to ggml, so a
 * build without it reads those types but cannot write them. */
#pragma once

#include "base/error.h"
#include "gguf/types.h"

/* Call it first, after which any threads may encode. The message goes on from the type's name. */
bool encoding_prepare(tensor_type type, bool has_importance, error *err);

/* `importance` is [length], or NULL. */
void encoding_write_row(uint8_t *out, tensor_type type, const float *in, int length, const float *importance);
