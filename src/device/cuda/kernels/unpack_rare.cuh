/* unpack_rare.cuh - operands for the tensor cores, as in unpack.cuh, from the rarer types in the
 * file's own layout.
 *
 * These types are chosen because they are small, so they are not widened to a common one. The type is looked
 * at for every group, which keeps the code short at some cost in speed. Throughout, `b` is a block, `g` a
 * group within it, and `t` the lane's octet within that. The bare offsets and sizes are those of ggml's
 * blocks, whose bytes kernels/portable/decode_coded.c defines. */
#pragma once

#include "device/cuda/kernels/unpack.cuh"

/* Second quants that make `other` a minimum: it is then added to every weight. */
#define ONES make_uint2(0x01010101u, 0x01010101u)

DEVICE uint32_t byte_at(const uint8_t *b, int offset)
{
    return load_weights(b + offset);
}

/* `offset` must be even. Every type's blocks but MXFP4's are aligned to 2 bytes. */
DEVICE uint32_t short_at(const uint8_t *b, int offset)
{
    return load_weights((const uint16_t *)(b + offset));
}

DEVICE uint32_t word_at(const uint8_t *b, int offset)
{
    return short_at(b, offset) | short_at(b, offset + 2) << 16;
}

DEVICE float half_at(const uint8_t *b, int offset)
{
    return from_half(short_at(b, offset));
}

/* Eight bytes at any alignment, from three aligned words. It can read 4 bytes past them, so every allocation
 * that holds weights has some to spare at its end. */
DEVICE uint2 eight_at(const uint8_t *b, int offset)
{
    uint32_t skew = (uint32_t)((uintptr_t)(b + offset) % 4), selector = 0x3210 + 0x1111 * skew;
    const uint32_t *words = (const uint32_t *)(b + offset - skew);
    uint32_t first = load_weights(words), second = load_weights(words + 1), third = load_weights(words + 2);
    return make_uint2(__byte_perm(first, second, selector), __byte_perm(second, third, selector));
}

/* The lane's eight 4-bit quants, a byte each, from 16 bytes whose low nibbles are a group's first 16 values
 * and whose high nibbles are the rest. */
DEVICE uint2 nibbles_at(const uint8_t *b, int offset, int t)
{
    return fields(eight_at(b, offset + t % 2 * 8), t / 2 * 4, 4, 0);
}

/* The lane's eight 2-bit quants, a byte each, from 64 bytes in which each run of 32 holds four groups. */
DEVICE uint2 pairs_at(const uint8_t *b, int offset, int g, int t)
{
    return fields(eight_at(b, offset + g / 4 * 32 + 8 * t), g % 4 * 2, 2, 0);
}

/* Bit i of `bits` becomes bit 4 of byte i. The factor makes copies of a nibble, 7 bits apart. */
DEVICE uint2 fifth_bits(uint32_t bits)
{
    return make_uint2(((bits & 15) * 0x00204081u & 0x01010101u) << 4,
                      ((bits >> 4 & 15) * 0x00204081u & 0x01010101u) << 4);
}

/* Looks up each of the four low nibbles of `numbers` among 16 bytes. __byte_perm chooses among only 8, so it
 * looks in both halves, and each nibble's top bit then chooses between the two results. */
DEVICE uint32_t four_levels(uint4 levels, uint32_t numbers)
{
    uint32_t low = __byte_perm(levels.x, levels.y, numbers & 0x7777);
    uint32_t high = __byte_perm(levels.z, levels.w, numbers & 0x7777);
    return __byte_perm(low, high, 0x3210 | (numbers & 0x8888) >> 1);
}

/* The levels that the eight nibbles of `numbers` name, a byte each. */
DEVICE uint2 levels_of(const code_tables *tables, uint32_t numbers)
{
    uint4 levels = *(const uint4 *)tables->levels;
    return make_uint2(four_levels(levels, numbers), four_levels(levels, numbers >> 16));
}

/* Packs eight bytes, each below 16, into the nibbles of a word. */
DEVICE uint32_t nibbles_of_bytes(uint2 bytes)
{
    return __byte_perm(bytes.x | bytes.x >> 4, bytes.y | bytes.y >> 4, 0x6420);
}

DEVICE uint2 levels_of_bytes(const code_tables *tables, uint2 bytes)
{
    return levels_of(tables, nibbles_of_bytes(bytes));
}

/* The levels of a codebook entry. Bit i of `flags` adds 8 to the number in nibble i, which selects the
 * negated level, or for IQ1 the one with the other shift. */
DEVICE uint2 flagged_levels(const code_tables *tables, uint32_t numbers, uint32_t flags)
{
    uint32_t spread = (flags & 15) | (flags & 0xf0) << 12;
    spread = (spread | spread << 6) & 0x03030303u;
    return levels_of(tables, numbers | ((spread | spread << 3) & 0x11111111u) << 3);
}

/* Seven signs are stored. The eighth is whatever makes the number of negative ones even. */
DEVICE uint32_t signs_from_seven(uint32_t bits)
{
    return (bits & 127) | ((uint32_t)__popc(bits & 127) & 1) << 7;
}

DEVICE float odd_scale(float unit, uint32_t number)
{
    return unit * (float)(2 * number + 1);
}

/* One base-3 digit of each of four bytes. A byte is a fraction of 256 in base 3. Multiplying by `power`,
 * modulo 256, brings the wanted digit to the front, and multiplying by 3 then carries it out of the byte. */
DEVICE uint32_t ternary_digits(uint32_t bytes, uint32_t power)
{
    uint32_t even = ((bytes & 0x00ff00ffu) * power & 0x00ff00ffu) * 3;
    uint32_t odd = ((bytes >> 8 & 0x00ff00ffu) * power & 0x00ff00ffu) * 3;
    return (even >> 8 & 0x00030003u) | (odd & 0x03000300u);
}

/* For exponents 0 to 4. The constant's bytes are 1, 3, 9, 27 and 81. */
DEVICE uint32_t power_of_3(int exponent)
{
    return (uint32_t)(0x511b090301ull >> 8 * exponent) & 255;
}

/* A block's values are five digits of 32 bytes, then five digits of 16 bytes, then four digits of 4 bytes. So
 * its 32 octets are 20, 10 and 2 of those, and each of the last two spans two digits. */
DEVICE octet unpack_tq1_0(const uint8_t *b, int g, int t)
{
    int n = 4 * g + t, offset, digit;
    if (n < 20) {
        offset = 8 * t;
        digit = g;
    } else if (n < 30) {
        offset = 32 + t % 2 * 8;
        digit = (n - 20) / 2;
    } else {
        offset = 48;
        digit = (n - 30) * 2;
    }
    uint32_t first = ternary_digits(word_at(b, offset), power_of_3(digit));
    uint32_t second = n < 30 ? ternary_digits(word_at(b, offset + 4), power_of_3(digit))
                             : ternary_digits(word_at(b, offset), power_of_3(digit + 1));
    return one_term(centred(make_uint2(first, second), 1), half_at(b, 52));
}

DEVICE octet unpack_tq2_0(const uint8_t *b, int g, int t)
{
    return one_term(centred(pairs_at(b, 0, g, t), 1), half_at(b, 64));
}

/* Its blocks are aligned to 8 bytes, which allows plain loads. */
DEVICE octet unpack_iq4_xs(const code_tables *tables, const uint8_t *b, int g, int t)
{
    uint2 head = load_weights((const uint2 *)b);
    int scale = (int)((head.y >> 4 * g & 15) | (head.x >> (16 + 2 * g) & 3) << 4) - 32;
    uint2 quants = fields(load_weights((const uint2 *)b + 1 + 2 * g + t % 2), t / 2 * 4, 4, 0);
    return one_term(levels_of_bytes(tables, quants), from_half(head.x) * (float)scale);
}

DEVICE octet unpack_mxfp4(const code_tables *tables, const uint8_t *b, int t)
{
    uint32_t exponent = byte_at(b, 0); /* the scale is 2^(exponent - 128), which is subnormal for 0 and 1 */
    float scale = __uint_as_float(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23);
    return one_term(levels_of_bytes(tables, nibbles_at(b, 1, t)), scale);
}

DEVICE octet unpack_iq1_s(const code_tables *tables, const uint8_t *b, int g, int t)
{
    uint32_t high = short_at(b, 34 + 2 * g), index = byte_at(b, 2 + 4 * g + t) | (high >> 3 * t & 7) << 8;
    return one_term(flagged_levels(tables, tables->entries[index], (high >> 15) * 255),
                    odd_scale(half_at(b, 0) / 8, high >> 12 & 7));
}

DEVICE octet unpack_iq2_xxs(const code_tables *tables, const uint8_t *b, int g, int t)
{
    uint32_t rest = word_at(b, 6 + 8 * g), entry = tables->entries[byte_at(b, 2 + 8 * g + t)];
    return one_term(flagged_levels(tables, entry, signs_from_seven(rest >> 7 * t)),
                    odd_scale(half_at(b, 0) / 8, rest >> 28));
}

DEVICE octet unpack_iq3_xxs(const code_tables *tables, const uint8_t *b, int g, int t)
{
    uint32_t rest = word_at(b, 66 + 4 * g), indices = short_at(b, 2 + 8 * g + 2 * t);
    uint32_t numbers = tables->entries[indices & 255] | tables->entries[indices >> 8] << 16;
    return one_term(flagged_levels(tables, numbers, signs_from_seven(rest >> 7 * t)),
                    odd_scale(half_at(b, 0) / 4, rest >> 28));
}

DEVICE octet unpack_iq3_s(const code_tables *tables, const uint8_t *b, int g, int t)
{
    uint32_t high = byte_at(b, 66 + g) >> 2 * t, indices = short_at(b, 2 + 8 * g + 2 * t);
    uint32_t numbers = tables->entries[(indices & 255) | (high & 1) << 8] |
                       tables->entries[indices >> 8 | (high & 2) << 7] << 16;
    return one_term(flagged_levels(tables, numbers, byte_at(b, 74 + 4 * g + t)),
                    odd_scale(half_at(b, 0), byte_at(b, 106 + g / 2) >> g % 2 * 4 & 15));
}

/* The AS_RARE types. `group` counts from the start of the row. */
DEVICE octet unpack_rare(const card_matrix *m, const uint8_t *row, int group)
{
    int t = quad_member(), g = group % 8, block = group / 8;
    const uint8_t *b;
    switch (m->type) {
    case TYPE_IQ4_XS: return unpack_iq4_xs(m->tables, row + block * 136, g, t);
    case TYPE_IQ3_XXS: return unpack_iq3_xxs(m->tables, row + block * 98, g, t);
    case TYPE_IQ3_S: return unpack_iq3_s(m->tables, row + block * 110, g, t);
    case TYPE_IQ2_XXS: return unpack_iq2_xxs(m->tables, row + block * 66, g, t);
    case TYPE_IQ1_S: return unpack_iq1_s(m->tables, row + block * 50, g, t);
    case TYPE_MXFP4: return unpack_mxfp4(m->tables, row + group * 17, t);
    case TYPE_TQ1_0: return unpack_tq1_0(row + block * 54, g, t);
    case TYPE_TQ2_0: return unpack_tq2_0(row + block * 66, g, t);
    case TYPE_Q5_0:
        b = row + group * 22;
        return one_term(centred(either(nibbles_at(b, 6, t), fifth_bits(byte_at(b, 2 + t))), 16),
                        half_at(b, 0));
    default: /* Q4_0 and IQ4_NL */
        b = row + group * 18;
        return one_term(levels_of_bytes(m->tables, nibbles_at(b, 2, t)), half_at(b, 0));
    }
}

/* Q2_K has a scale and a minimum for every 16 values. A 2-bit quant times its 4-bit scale fits in a byte, so
 * the first product covers both halves of the group, and the second is left for the minimums. */
DEVICE octet unpack_q2_k(const uint8_t *b, int g, int t)
{
    uint32_t both = byte_at(b, 2 * g + t / 2), minimum = (both >> 4) * 0x01010101u;
    uint2 quants = pairs_at(b, 16, g, t);
    return two_terms(make_uint2(quants.x * (both & 15), quants.y * (both & 15)), half_at(b, 80),
                     make_uint2(minimum, minimum), -half_at(b, 82));
}

DEVICE octet unpack_q3_k(const uint8_t *b, int g, int t)
{
    uint32_t low = short_at(b, 96 + g % 4 * 2) >> g / 4 * 4, high = short_at(b, 104 + g % 2 * 2) >> g / 2 * 2;
    uint32_t scales = (low & 0x0f0f) | (high & 0x0303) << 4;
    uint2 quants = either(pairs_at(b, 32, g, t), fields(eight_at(b, 8 * t), g, 1, 2));
    float unit = half_at(b, 108);
    return scaled_by_halves(centred(quants, 4), unit * (float)((int)(scales & 255) - 32),
                            unit * (float)((int)(scales >> 8) - 32));
}

DEVICE octet unpack_iq1_m(const code_tables *tables, const uint8_t *b, int g, int t)
{
    uint2 tail = load_weights((const uint2 *)(b + 48)); /* the top nibbles of its shorts are the f16 scale */
    uint32_t half =
        (tail.x >> 12 & 15) | (tail.x >> 24 & 0xf0) | (tail.y >> 4 & 0xf00) | (tail.y >> 16 & 0xf000);
    uint32_t scales = (g < 4 ? tail.x : tail.y) >> (g / 2 % 2 * 16 + g % 2 * 6);
    uint32_t high = short_at(b, 32 + 2 * g) >> 4 * t, index = byte_at(b, 4 * g + t) | (high & 7) << 8;
    return scaled_by_halves(flagged_levels(tables, tables->entries[index], (high >> 3 & 1) * 255),
                            odd_scale(from_half(half) / 8, scales & 7),
                            odd_scale(from_half(half) / 8, scales >> 3 & 7));
}

/* What IQ2_XS and IQ2_S share. `scales` has a nibble for each half of the group. */
DEVICE octet unpack_iq2(const code_tables *tables, const uint8_t *b, uint32_t index, uint32_t signs,
                        uint32_t scales)
{
    float unit = half_at(b, 0) / 8;
    return scaled_by_halves(flagged_levels(tables, tables->entries[index], signs),
                            odd_scale(unit, scales & 15), odd_scale(unit, scales >> 4));
}

/* Half of an E4M3 scale, since the levels below are doubled to make them integers. Its 7 bits are read as the
 * top of an f16, whose exponent has a bias that is 8 larger, so that value is 256 times too small. */
DEVICE float nvfp4_scale(uint32_t byte)
{
    return byte == NVFP4_NO_SCALE ? 0 : from_half((byte & 0x7f) << 7) * 128;
}

/* A block has 64 values, so `g` is 0 or 1, and covers two of block_nvfp4's groups of 16. */
DEVICE octet unpack_nvfp4(const uint8_t *b, int g, int t)
{
    const uint4 levels = make_uint4(0x03020100u, 0x0c080604u, 0xfdfeff00u, 0xf4f8fafcu);
    uint32_t scales = short_at(b, 2 * g);
    uint2 numbers = fields(eight_at(b, 4 + 16 * g + t / 2 * 8), t % 2 * 4, 4, 0);
    uint32_t packed = nibbles_of_bytes(numbers);
    return scaled_by_halves(make_uint2(four_levels(levels, packed), four_levels(levels, packed >> 16)),
                            nvfp4_scale(scales & 255), nvfp4_scale(scales >> 8));
}

/* The AS_RARE_TWICE types: those with a minimum, or with a scale for every 16 values. */
DEVICE octet unpack_rare_twice(const card_matrix *m, const uint8_t *row, int group)
{
    int t = quad_member(), g = group % 8, block = group / 8;
    const uint8_t *b;
    uint32_t code;
    switch (m->type) {
    case TYPE_Q3_K: return unpack_q3_k(row + block * 110, g, t);
    case TYPE_NVFP4: return unpack_nvfp4(row + group / 2 * 36, group % 2, t);
    case TYPE_Q2_K: return unpack_q2_k(row + block * 84, g, t);
    case TYPE_IQ1_M: return unpack_iq1_m(m->tables, row + block * 56, g, t);
    case TYPE_IQ2_XS:
        b = row + block * 74;
        code = short_at(b, 2 + 8 * g + 2 * t);
        return unpack_iq2(m->tables, b, code & 511, signs_from_seven(code >> 9), byte_at(b, 66 + g));
    case TYPE_IQ2_S:
        b = row + block * 82;
        code = byte_at(b, 2 + 4 * g + t) | (byte_at(b, 66 + g) >> 2 * t & 3) << 8;
        return unpack_iq2(m->tables, b, code, byte_at(b, 34 + 4 * g + t), byte_at(b, 74 + g));
    case TYPE_Q4_1:
        b = row + group * 20;
        return two_terms(nibbles_at(b, 4, t), half_at(b, 0), ONES, half_at(b, 2));
    default: /* Q5_1 */
        b = row + group * 24;
        return two_terms(either(nibbles_at(b, 8, t), fifth_bits(byte_at(b, 4 + t))), half_at(b, 0), ONES,
                         half_at(b, 2));
    }
}
