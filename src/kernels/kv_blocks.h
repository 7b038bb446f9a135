/* kv_blocks.h - converts between one side of our pages and ggml's layout of the same bytes.
 *
 * ggml's is [position][block], where a block is 32 values of a head as in a GGUF file. Nothing is rounded.
 * The functions are pure, and may be called on any thread. */
#pragma once

#include "kernels/formats.h"

/* Input and output are both kv_side_bytes(type) long, and must not overlap. */
void kv_side_from_blocks(uint8_t *out, const uint8_t *blocks, kv_side side, tensor_type type);
void kv_side_to_blocks(uint8_t *out, const uint8_t *stored, kv_side side, tensor_type type);
