/* types.h - the weight types that need ggml on the CPU: its codebooks, or its functions for single rows. */
#pragma once

#include "kernels/kernels.h"

/* The message goes on from the type's name. Call it before other threads run. */
bool borrowed_kernel_add(kernels *k, tensor_type type, error *err);

bool any_type_can_decode(tensor_type type);
void any_type_decode(float *out, tensor_type type, const uint8_t *row, int length);

/* Prepares for encoding, which any threads may then do. The message goes on from the type's name. */
bool any_type_prepare_encoding(tensor_type type, bool has_importance, error *err);

/* `importance` is [length], or NULL. */
void any_type_encode(uint8_t *out, tensor_type type, const float *in, int length, const float *importance);
