/* k_quant.h - reading one block of Q4_K, Q5_K or Q6_K from each of LANES rows, so that each lane is a row.
 *
 * Files store rows one after another. Transposed, a vector holds four quants of each row, and one dot-product
 * instruction against four broadcast inputs advances them all: there are no horizontal sums, and the rows'
 * scales are decoded together.
 *
 * gguf/types.h lays out the blocks. Here `rows` is the first row's block, and the other rows' follow at
 * `stride` bytes. A word is four bytes. Quants stay unsigned, as x86's byte products need one side to be. */
#pragma once

#include "kernels/kernels.h"
#include "kernels/simd/vector.h"

/* The scales of a block, with a lane for each row. A block has 8 groups of 32 or 16 groups of 16, and
 *
 *     value = scale * group scale * quant - min_scale * group minimum */
typedef struct {
    vi group_scales[16]; /* an i32 with USE_DOT, else the same i16 twice */
    vi min_pairs[8];     /* the i16 minimums of two neighbouring groups */
    vf scale, min_scale;
} block_header;

/* The size of INPUT_BLOCK weights of those three types, or of Q8_0. */
KERNEL_PART size_t block_bytes_of(tensor_type type)
{
    switch (type) {
    case TYPE_Q4_K: return sizeof(block_q4_k);
    case TYPE_Q5_K: return sizeof(block_q5_k);
    case TYPE_Q6_K: return sizeof(block_q6_k);
    default: return 8 * sizeof(block_q8_0);
    }
}

/* Sets four groups' scales, from group `first`, from the signed bytes of each word. A byte is widened
 * by putting it at the top of its word, or of both halves of its word, and shifting it back down with
 * its sign. */
KERNEL_PART void set_group_scales(block_header *h, int first, vi bytes)
{
    UNROLLED
    for (uint32_t i = 0; i < 4; i++)
        h->group_scales[first + (int)i] =
            USE_DOT ? vi_signed_right32(vi_left32(bytes, 24 - 8 * (int)i), 24)
                    : vi_high_bytes(vi_pick_bytes(bytes, 0x00800080 + i * 0x01000100));
}

/* The same for four groups' minimums. They are kept in pairs so that one instruction multiplies two by the
 * input's sums and adds them. */
KERNEL_PART void set_group_mins(block_header *h, int first, vi bytes)
{
    h->min_pairs[first / 2] = vi_high_bytes(vi_pick_bytes(bytes, 0x01800080));
    h->min_pairs[first / 2 + 1] = vi_high_bytes(vi_pick_bytes(bytes, 0x03800280));
}

/* Reads the first 16 bytes of a Q4_K or Q5_K block. Word 0 has the two f16. Words 1 and 2 have the first four
 * groups' scales and minimums, with the top two bits of the later four's above them, and word 3 has the later
 * four's low nibbles. The groups' scales are not put in `h`, but left as bytes in `scales`. */
KERNEL_PART void read_six_bit_header(block_header *h, const uint8_t *rows, size_t stride, vi scales[2])
{
    vi word[4], six = vi_set(0x3f3f3f3f), four = vi_set(0x0f0f0f0f), top = vi_set(0x30303030);
    load_4_columns(word, rows, stride);
    h->scale = vf_from_low_f16(word[0]);
    h->min_scale = vf_from_low_f16(vi_right32(word[0], 16));
    scales[0] = word[1] & six;
    scales[1] = (word[3] & four) | (vi_right32(word[1], 2) & top);
    set_group_mins(h, 0, word[2] & six);
    set_group_mins(h, 4, (vi_right32(word[3], 4) & four) | (vi_right32(word[2], 2) & top));
}

/* The same for the last 18 bytes of a Q6_K block. Its quants are stored 32 too high, which is like a minimum
 * of 32 times each group's scale. So the scales serve as the minimums, and block_value applies the 32. */
KERNEL_PART void read_q6_k_trailer(block_header *h, const uint8_t *rows, size_t stride, vi scales[4])
{
    vi word[4];
    load_4_columns(scales, rows + offsetof(block_q6_k, groups), stride);
    UNROLLED
    for (int i = 0; i < 4; i++)
        set_group_mins(h, 4 * i, scales[i]);
    load_4_columns(word, rows + sizeof(block_q6_k) - 16, stride);
    h->scale = vf_from_low_f16(vi_right32(word[3], 16));
}

/* A block's product with an input, before the input's scale. `dot` is the sum of group scale * quant * input,
 * and `mins` that of group minimum * input. Q6_K's offset comes off exactly, in integers. */
KERNEL_PART vf block_value(const block_header *h, vi dot, vi mins, tensor_type type)
{
    return type == TYPE_Q6_K ? h->scale * vf_from_int(vi_sub32(dot, vi_left32(mins, 5)))
                             : vf_fnma(h->min_scale, vf_from_int(mins), h->scale * vf_from_int(dot));
}

KERNEL_PART void read_header(block_header *h, const uint8_t *rows, size_t stride, tensor_type type)
{
    vi scales[4];
    if (type == TYPE_Q6_K)
        read_q6_k_trailer(h, rows, stride, scales);
    else
        read_six_bit_header(h, rows, stride, scales);
    int words = type == TYPE_Q6_K ? 4 : 2;
    UNROLLED
    for (int i = 0; i < words; i++)
        set_group_scales(h, 4 * i, scales[i]);
}

/* A quarter of a block's quants, which is 32 bytes of each row: 32 columns in the low nibbles, and 32 in the
 * high ones. `high` has the further bits of Q5_K and Q6_K, shifted so that this quarter's start at bit 0 of
 * each byte. */
typedef struct {
    vi low[8], high[8];
} quarter;

/* A block's quarters must be read in order into the same `q`, because they share the bytes of `high`. */
KERNEL_PART void read_quarter(quarter *q, const uint8_t *rows, size_t stride, size_t index, tensor_type type)
{
    if (type == TYPE_Q5_K && index == 0) {
        load_8_columns(q->high, rows + offsetof(block_q5_k, high), stride);
    } else if (type == TYPE_Q6_K && index % 2 == 0) {
        load_8_columns(q->high, rows + offsetof(block_q6_k, high) + 16 * index, stride);
    } else if (type != TYPE_Q4_K) {
        UNROLLED
        for (int j = 0; j < 8; j++)
            q->high[j] = vi_right32(q->high[j], 2);
    }
    size_t start = offsetof(block_q6_k, low);
    if (type == TYPE_Q4_K)
        start = offsetof(block_q4_k, low);
    else if (type == TYPE_Q5_K)
        start = offsetof(block_q5_k, low);
    load_8_columns(q->low, rows + start + 32 * index, stride);
}

/* Which 32 columns of the block are in the low (0) or high (1) nibbles of quarter `index`. */
KERNEL_PART int quarter_group(size_t index, int nibble, tensor_type type)
{
    return type == TYPE_Q6_K ? (int)(index / 2 * 4 + index % 2) + 2 * nibble : 2 * (int)index + nibble;
}

/* Columns 4j to 4j + 3 of those 32, as a byte each. */
KERNEL_PART vi quarter_quants(const quarter *q, int nibble, int j, tensor_type type)
{
    vi quants = vi_right32(q->low[j], 4 * nibble) & vi_set(0x0f0f0f0f);
    if (type == TYPE_Q5_K)
        return quants | (vi_left32(q->high[j], 4 - nibble) & vi_set(0x10101010));
    return type == TYPE_Q6_K ? quants | (vi_left32(q->high[j], 4 - 4 * nibble) & vi_set(0x30303030)) : quants;
}
