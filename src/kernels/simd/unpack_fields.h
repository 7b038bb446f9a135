/* unpack_fields.h - panels from the coded types that have a field of bits for each weight.
 *
 * As in k_quant.h, each lane is a row and a word is four bytes. A type with a scale for every 32 weights is
 * made to look like Q8_0, with signed levels and float scales. One with a scale for every 16 is made to look
 * like a K-quant, with unsigned quants and integer scales and minimums. Comments give a block's parts as
 * name@offset, in bytes. portable/decode_coded.c has the twins. */
#pragma once

#include "kernels/simd/panel.h"

/* `bits` bits of each word, from bit `first`. */
KERNEL_PART vi bit_field(vi x, int first, int bits)
{
    return vi_right32(x, first) & vi_set((1 << bits) - 1);
}

/* The same, moved to start at bit `to` of the result. */
KERNEL_PART vi moved_field(vi x, int first, int bits, int to)
{
    return (to > first ? vi_left32(x, to - first) : vi_right32(x, first - to)) &
           vi_set(((1 << bits) - 1) << to);
}

KERNEL_PART vi low_nibbles(vi x)
{
    return x & vi_set(0x0f0f0f0f);
}

/* The four bytes before offset `end` of each row's block. Loads are of 16 bytes, so this takes the 16 that
 * stop at `end`, and never reads past the block. */
KERNEL_PART vi word_before(const unpacking *u, size_t end)
{
    vi words[4];
    load_4_columns(words, u->rows + end - 16, u->stride);
    return words[3];
}

/* The first four bytes in each row. The block must have 16 bytes from there. */
KERNEL_PART vi first_word(const uint8_t *rows, size_t stride)
{
    vi words[4];
    load_4_columns(words, rows, stride);
    return words[0];
}

/* Added to the levels of a type with groups of 16, since a K-quant's arithmetic needs quants that are
 * not negative. */
#define LEVEL_OFFSET 64

/* The type's levels as its arithmetic takes them, for vi_look_up_bytes. Keeping seven bits and flipping the
 * top one of those adds LEVEL_OFFSET to each byte with no carry into the next. */
KERNEL_PART vi level_table(tensor_type type)
{
    vi levels = vi_byte_table(coded_levels(type));
    return has_groups_of_16(type) ? (levels & vi_set(0x7f7f7f7f)) ^ vi_set(LEVEL_OFFSET * 0x01010101)
                                  : as_q8_0_quants(levels);
}

KERNEL_PART void set_scale_of_32(const unpacking *u, int group, vf scale)
{
    u->out->headers[u->vector].group_scales[group] = (vi)scale;
}

/* Looks up a group's levels from 16 bytes, which have its first 16 weights in their low nibbles and the rest
 * in their high ones. */
KERNEL_PART void unpack_nibbles(const unpacking *u, int group, const uint8_t *rows, vi levels)
{
    vi words[4];
    if (group % 2 == 0)
        stream_advance(u->ahead);
    load_4_columns(words, rows, u->stride);
    UNROLLED
    for (int j = 0; j < 8; j++)
        u->out->quants[8 * group + j][u->vector] =
            vi_look_up_bytes(levels, low_nibbles(vi_right32(words[j % 4], j / 4 * 4)));
}

/* Q4_0 and IQ4_NL: f16@0, nibbles@2. */
KERNEL_PART void unpack_small_blocks(const unpacking *u, vi levels)
{
    const uint8_t *rows = u->rows;
    for (int g = 0; g < u->groups; g++, rows += 18) {
        set_scale_of_32(u, g, vf_from_low_f16(first_word(rows, u->stride)));
        unpack_nibbles(u, g, rows + 2, levels);
    }
}

/* Quants for Q8_0's arithmetic, from bytes below 128 that are stored `excess` too high. Adding 128 - excess
 * cannot carry into the next byte, and flipping the top bit then takes the 128 off. */
KERNEL_PART vi lowered_quants(vi bytes, int excess)
{
    vi plus_128 = vi_add32(bytes, vi_set((int)((128 - (uint32_t)excess) * 0x01010101)));
    return as_q8_0_quants(plus_128 ^ vi_set((int)0x80808080));
}

/* Q4_1, Q5_0 and Q5_1: an f16 scale, then an f16 minimum in the _1 types, a fifth bit for each weight in the
 * Q5 types, and nibbles. The minimums follow the eight scales in the header; see add_minimums. */
KERNEL_PART void unpack_plain_blocks(const unpacking *u, tensor_type type)
{
    size_t fifths_at = has_minimums_of_32(type) ? 4 : 2, nibbles_at = fifths_at + (type == TYPE_Q4_1 ? 0 : 4);
    const uint8_t *rows = u->rows;
    ROLLED
    for (int g = 0; g < u->groups; g++, rows += nibbles_at + 16) {
        vi words[4], halves = first_word(rows, u->stride);
        vi fifths = type == TYPE_Q4_1 ? vi_set(0) : first_word(rows + fifths_at, u->stride);
        if (g % 2 == 0)
            stream_advance(u->ahead);
        set_scale_of_32(u, g, vf_from_low_f16(halves));
        if (has_minimums_of_32(type))
            set_scale_of_32(u, 8 + g, vf_from_low_f16(vi_right32(halves, 16)));
        load_4_columns(words, rows + nibbles_at, u->stride);
        UNROLLED
        for (int j = 0; j < 8; j++) {
            /* The product moves each of four bits to bit 4 of a byte. */
            vi high = vi_mul32(bit_field(fifths, 4 * j, 4), vi_set(0x02040810)) & vi_set(0x10101010);
            vi quants = low_nibbles(vi_right32(words[j % 4], j / 4 * 4)) | high;
            u->out->quants[8 * g + j][u->vector] = lowered_quants(quants, type == TYPE_Q5_0 ? 16 : 0);
        }
    }
}

/* In each byte, the base-3 digit that multiplying by `power` brings to the front. */
KERNEL_PART vi ternary_digits(vi bytes, int power)
{
    vi digits = vi_set(0), even = vi_set(0x00ff00ff);
    UNROLLED
    for (int shift = 0; shift <= 8; shift += 8) {
        vi fractions = vi_mul32(vi_right32(bytes, shift) & even, vi_set(power)) & even;
        digits |= vi_right32(vi_mul32(fractions, vi_set(3)) & vi_set(0x03000300), 8 - shift);
    }
    return digits;
}

/* Five digits in each of 32 bytes@0 and of 16 bytes@32, four in each of 4 bytes@48, f16@52. */
KERNEL_PART void unpack_tq1_0(const unpacking *u)
{
    vi words[12], last = word_before(u, 52), (*out)[PANEL_VECTORS] = u->out->quants;
    vf scale = vf_from_low_f16(vi_right32(word_before(u, 54), 16));
    load_8_columns(words, u->rows, u->stride);
    load_4_columns(words + 8, u->rows + 32, u->stride);
    for (int g = 0; g < 8; g++)
        set_scale_of_32(u, g, scale);
    ROLLED
    for (int place = 0, power = 1; place < 5; place++, power *= 3) {
        for (int j = 0; j < 8; j++)
            out[8 * place + j][u->vector] = lowered_quants(ternary_digits(words[j], power), 1);
        for (int j = 0; j < 4; j++)
            out[40 + 4 * place + j][u->vector] = lowered_quants(ternary_digits(words[8 + j], power), 1);
        if (place < 4) {
            stream_advance(u->ahead);
            out[60 + place][u->vector] = lowered_quants(ternary_digits(last, power), 1);
        }
    }
}

/* exponent@0, nibbles@1. The scale is 2^(exponent - 128), as two factors that are both normal floats. */
KERNEL_PART void unpack_mxfp4(const unpacking *u)
{
    const uint8_t *rows = u->rows;
    vi levels = level_table(TYPE_MXFP4);
    for (int g = 0; g < u->groups; g++, rows += 17) {
        vi sum = vi_add32(bit_field(first_word(rows, u->stride), 0, 8), vi_set(2 * 63));
        vi lower = vi_right32(sum, 1), upper = vi_right32(vi_add32(sum, vi_set(1)), 1);
        set_scale_of_32(u, g, (vf)vi_left32(lower, 23) * (vf)vi_left32(upper, 23));
        unpack_nibbles(u, g, rows + 1, levels);
    }
}

/* block_nvfp4 has 64 weights; nvfp4_group_read is the twin, and explains the scales. The panel gets 16 of
 * those, as floats. */
KERNEL_PART void unpack_nvfp4(const unpacking *u)
{
    const uint8_t *rows = u->rows;
    vi levels = level_table(TYPE_MXFP4);
    ROLLED
    for (int first = 0; first < 2 * u->groups; first += 4, rows += sizeof(block_nvfp4)) {
        vi words[4][2], scales = first_word(rows, u->stride);
        stream_advance(u->ahead);
        load_8_columns((vi *)words, rows + offsetof(block_nvfp4, quants), u->stride);
        UNROLLED
        for (int g = 0; g < 4; g++) {
            /* All ones unless the scale is NVFP4_NO_SCALE, which counts as 0. */
            vi difference = bit_field(scales, 8 * g, 8) ^ vi_set(NVFP4_NO_SCALE);
            vi has_scale = vi_signed_right32(vi_sub32(vi_set(0), difference), 31);
            u->out->headers[u->vector].group_scales[first + g] =
                (vi)(vf_from_low_f16(moved_field(scales, 8 * g, 7, 7) & has_scale) * 128.0f);
            UNROLLED
            for (int j = 0; j < 4; j++)
                u->out->quants[4 * (first + g) + j][u->vector] =
                    vi_look_up_bytes(levels, low_nibbles(vi_right32(words[g][j % 2], j / 2 * 4)));
        }
    }
}

/* f16@0, the groups' scales as their top two bits@2 and low four@4, nibbles@8. */
KERNEL_PART void unpack_iq4_xs(const unpacking *u)
{
    vi head[4], levels = level_table(TYPE_IQ4_XS);
    load_4_columns(head, u->rows, u->stride);
    vf scale = vf_from_low_f16(head[0]);
    for (int g = 0; g < 8; g++) {
        vi six_bits = bit_field(head[1], 4 * g, 4) | vi_left32(bit_field(head[0], 16 + 2 * g, 2), 4);
        set_scale_of_32(u, g, scale * vf_from_int(vi_add32(six_bits, vi_set(-32))));
        unpack_nibbles(u, g, u->rows + 8 + 16 * (size_t)g, levels);
    }
}

/* In each half of 128 weights, weight 32j + i is at bit 2j of byte i. Q3_K has a third bit for weight
 * 32g + i, at bit g of byte i of the block. */
KERNEL_PART void unpack_bit_pairs(const unpacking *u, size_t offset, tensor_type type)
{
    vi pairs[8], thirds[8];
    if (type == TYPE_Q3_K)
        load_8_columns(thirds, u->rows, u->stride);
    UNROLLED
    for (int g = 0; g < 8; g++) {
        if (g % 2 == 0)
            stream_advance(u->ahead);
        if (g % 4 == 0)
            load_8_columns(pairs, u->rows + offset + 8 * (size_t)g, u->stride);
        UNROLLED
        for (int j = 0; j < 8; j++) {
            vi quants = vi_right32(pairs[j], g % 4 * 2) & vi_set(0x03030303);
            if (type == TYPE_Q3_K)
                quants |=
                    (g < 2 ? vi_left32(thirds[j], 2 - g) : vi_right32(thirds[j], g - 2)) & vi_set(0x04040404);
            u->out->quants[8 * g + j][u->vector] = type == TYPE_TQ2_0 ? lowered_quants(quants, 1) : quants;
        }
    }
}

/* Pairs of bits@0, f16@64. */
KERNEL_PART void unpack_tq2_0(const unpacking *u)
{
    vf scale = vf_from_low_f16(vi_right32(word_before(u, 66), 16));
    for (int g = 0; g < 8; g++)
        set_scale_of_32(u, g, scale);
    unpack_bit_pairs(u, 0, TYPE_TQ2_0);
}

/* A nibble of scale and one of minimum for each group@0, pairs of bits@16, f16 scale@80, f16 min_scale@82. */
KERNEL_PART void unpack_q2_k(const unpacking *u)
{
    block_header *h = &u->out->headers[u->vector];
    vi groups[4], halves = word_before(u, 84);
    h->scale = vf_from_low_f16(halves);
    h->min_scale = vf_from_low_f16(vi_right32(halves, 16));
    load_4_columns(groups, u->rows, u->stride);
    UNROLLED
    for (int i = 0; i < 4; i++) {
        set_group_scales(h, 4 * i, low_nibbles(groups[i]));
        set_group_mins(h, 4 * i, low_nibbles(vi_right32(groups[i], 4)));
    }
    unpack_bit_pairs(u, 16, TYPE_Q2_K);
}

/* Sets a header from groups[4], which has 16 signed bytes of scale. The quants are `offset` too high, which
 * is the same as a minimum of `offset` times each group's scale. */
KERNEL_PART void set_scales_of_16(const unpacking *u, vf scale, const vi *groups, float offset)
{
    block_header *h = &u->out->headers[u->vector];
    h->scale = scale;
    h->min_scale = scale * offset;
    UNROLLED
    for (int i = 0; i < 4; i++) {
        set_group_scales(h, 4 * i, groups[i]);
        set_group_mins(h, 4 * i, groups[i]);
    }
}

/* Third bits@0, pairs of bits@32, and f16@108. The groups' scales are stored 32 too high, as their low four
 * bits@96 and their top two@104. */
KERNEL_PART void unpack_q3_k(const unpacking *u)
{
    vi words[4], groups[4];
    load_4_columns(words, u->rows + 92, u->stride);
    UNROLLED
    for (int i = 0; i < 4; i++) {
        vi six_bits = low_nibbles(vi_right32(words[1 + i % 2], i / 2 * 4)) |
                      vi_left32(vi_right32(words[3], 2 * i) & vi_set(0x03030303), 4);
        groups[i] = vi_add32(six_bits, vi_set(0x60606060)) ^ vi_set((int)0x80808080); /* each byte - 32 */
    }
    set_scales_of_16(u, vf_from_low_f16(vi_right32(word_before(u, 110), 16)), groups, 4);
    unpack_bit_pairs(u, 32, TYPE_Q3_K);
}
