/* kv_blocks.c - moves each scale and quant on its own, with one list of their places for both directions. */
#include "kernels/kv_blocks.h"

#include <string.h>

enum { GROUPS = HEAD_SIZE / 32, HALF_HEAD = HEAD_SIZE / 2 };

/* Where a field lies, in bits from the start of the side. */
typedef struct {
    size_t ours, theirs;
} places;

/* Nibbles are or-ed in, so `out` must start as zeros. */
static void move_field(uint8_t *out, const uint8_t *in, places at, size_t bits, bool to_blocks)
{
    size_t to = to_blocks ? at.theirs : at.ours, from = to_blocks ? at.ours : at.theirs;
    if (bits == 4)
        out[to / 8] |= (uint8_t)((in[from / 8] >> from % 8 & 15) << to % 8);
    else
        for (size_t i = 0; i < bits / 8; i++)
            out[to / 8 + i] = in[from / 8 + i];
}

static void convert(uint8_t *out, const uint8_t *in, kv_side side, tensor_type type, bool to_blocks)
{
    const size_t block_bits = 8 * type_row_bytes(type, 32), quants = 8 * sizeof(kv_quantized);
    memset(out, 0, kv_side_bytes(type));
    for (int cell = 0; cell < KV_PAGE; cell++)
        for (int i = 0; i < HEAD_SIZE; i++) {
            size_t block = (size_t)(cell * GROUPS + i / 32) * block_bits, within = (size_t)i % 32;
            size_t index = (size_t)kv_index(side, cell, i, HEAD_SIZE);
            if (type == TYPE_F16) {
                move_field(out, in, (places){16 * index, block + 16 * within}, 16, to_blocks);
                continue;
            }
            if (within == 0) { /* a block starts with its f16 scale */
                size_t scale = (size_t)kv_index(side, cell, i / 32, GROUPS);
                move_field(out, in, (places){16 * scale, block}, 16, to_blocks);
            }
            if (type == TYPE_Q8_0) {
                move_field(out, in, (places){quants + 8 * index, block + 16 + 8 * within}, 8, to_blocks);
                continue;
            }
            /* Our q4_0 byte has values that are half a head apart, and ggml's half a block apart. */
            size_t byte = (size_t)kv_index(side, cell, i % HALF_HEAD, HALF_HEAD);
            places nibble = {.ours = quants + 8 * byte + (size_t)i / HALF_HEAD * 4,
                             .theirs = block + 16 + within % 16 * 8 + within / 16 * 4};
            move_field(out, in, nibble, 4, to_blocks);
        }
}

void kv_side_from_blocks(uint8_t *out, const uint8_t *blocks, kv_side side, tensor_type type)
{
    convert(out, blocks, side, type, false);
}

void kv_side_to_blocks(uint8_t *out, const uint8_t *stored, kv_side side, tensor_type type)
{
    convert(out, stored, side, type, true);
}
