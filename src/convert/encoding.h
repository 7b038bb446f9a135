/* encoding.h - writing rows of weights in any type. The build links encoding_ggml.c or encoding_absent.c.
 *
 * The float types and Q8_0 are ours. Choosing the others' quants is a search, which is left to ggml, so a
 * build without it reads those types but cannot write them. */
#pragma once

#include "base/error.h"
#include "gguf/types.h"

/* Checks that the type can be written, and sets up ggml's tables for it. After that any threads may encode. A
 * failure's message is a clause, "which ...", for the caller to put after the type's name. */
bool encoding_prepare(tensor_type type, bool has_importance, error *err);

/* `in` is [length], and so is `importance` unless it is NULL. `out` gets type_row_bytes. */
void encoding_write_row(uint8_t *out, tensor_type type, const float *in, int length, const float *importance);
