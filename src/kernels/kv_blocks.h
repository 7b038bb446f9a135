/* kv_blocks.h - between one side of our pages and ggml's layout of the same bytes: [position][block], where a
 * block is 32 values of a head as in a GGUF file. Nothing is rounded. */
#pragma once

#include "kernels/formats.h"

/* Both are kv_side_bytes(type) long, and do not overlap. */
void kv_side_from_blocks(uint8_t *out, const uint8_t *blocks, kv_side side, tensor_type type);
void kv_side_to_blocks(uint8_t *out, const uint8_t *stored, kv_side side, tensor_type type);
