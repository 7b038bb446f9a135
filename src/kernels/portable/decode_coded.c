/* decode_coded.c - the meaning of the coded types' bytes, one weight at a time. It is pure, for any thread.
 *
 * The numbers are offsets in bytes from a block's start; simd/unpack_fields.h and simd/unpack_coded.h list
 * each type's parts. `b` is a block, and `i` is a weight's place in it. That weight is in group `g` of 32
 * weights, and in group `h` of 16. */
#include "base/half.h"
#include "kernels/portable/portable.h"

#include <math.h>

/* `count` bits from bit `first` of the little-endian bytes at `offset`. They must lie within two bytes. */
static int bits_at(const uint8_t *block, int offset, int first, int count)
{
    const uint8_t *at = block + offset + first / 8;
    int bytes = first % 8 + count > 8 ? at[0] | at[1] << 8 : at[0];
    return bytes >> first % 8 & ((1 << count) - 1);
}

static float half_at(const uint8_t *block, int offset)
{
    return f16_to_float((uint16_t)bits_at(block, offset, 0, 16));
}

/* Each 16 bytes have 16 weights in their low nibbles, and the next 16 in their high ones. */
static int nibble_of(const uint8_t *block, int offset, int i)
{
    return bits_at(block, offset + i / 32 * 16 + i % 16, i / 16 % 2 * 4, 4);
}

/* Each 32 bytes have 128 weights of two bits: the first 32 in the lowest bits, and so on up. */
static int pair_of(const uint8_t *block, int offset, int i)
{
    return bits_at(block, offset + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2);
}

/* TQ1_0 keeps digits of base 3 in a byte as a fraction of 256, so each multiplication by 3 brings the next
 * one to the front. The first 32 bytes have five digits each, and so do the next 16. The last 4 have four. */
static int ternary_digit(const uint8_t *block, int i)
{
    int byte, place;
    if (i < 160) {
        byte = i % 32;
        place = i / 32;
    } else if (i < 240) {
        byte = 32 + i % 16;
        place = (i - 160) / 16;
    } else {
        byte = 48 + i % 4;
        place = (i - 240) / 4;
    }
    int fraction = block[byte];
    for (; place > 0; place--)
        fraction = fraction * 3 & 255;
    return fraction * 3 >> 8;
}

/* The types that have a field of bits for each weight: the level of weight `i` of a block. */
static int field_level(tensor_type type, const uint8_t *b, int i)
{
    switch (type) {
    case TYPE_MXFP4: return coded_levels(type)[nibble_of(b, 1, i)];
    case TYPE_IQ4_XS: return coded_levels(type)[nibble_of(b, 8, i)];
    case TYPE_Q4_1: return nibble_of(b, 4, i);
    case TYPE_Q5_0: return nibble_of(b, 6, i) + 16 * bits_at(b, 2, i, 1) - 16;
    case TYPE_Q5_1: return nibble_of(b, 8, i) + 16 * bits_at(b, 4, i, 1);
    case TYPE_Q2_K: return pair_of(b, 16, i);
    case TYPE_Q3_K: return pair_of(b, 32, i) + 4 * bits_at(b, i % 32, i / 32, 1) - 4;
    case TYPE_TQ1_0: return ternary_digit(b, i) - 1;
    case TYPE_TQ2_0: return pair_of(b, 0, i) - 1;
    default: return coded_levels(type)[nibble_of(b, 2, i)]; /* Q4_0 and IQ4_NL */
    }
}

/* The scale of weight `i` in those types: the block's, times its group's where it has one. */
static float field_scale(tensor_type type, const uint8_t *b, int i)
{
    int g = i / 32, h = i / 16;
    switch (type) {
    case TYPE_MXFP4: return ldexpf(1, b[0] - 128);
    case TYPE_IQ4_XS:
        return half_at(b, 0) * (float)(bits_at(b, 4, 4 * g, 4) + 16 * bits_at(b, 2, 2 * g, 2) - 32);
    case TYPE_Q2_K: return half_at(b, 80) * (float)(b[h] & 15);
    case TYPE_Q3_K:
        return half_at(b, 108) * (float)(bits_at(b, 96 + h % 8, h / 8 * 4, 4) +
                                         16 * bits_at(b, 104 + h % 4, h / 4 * 2, 2) - 32);
    case TYPE_TQ1_0: return half_at(b, 52);
    case TYPE_TQ2_0: return half_at(b, 64);
    default: return half_at(b, 0);
    }
}

static void read_field_group(plain_group *out, tensor_type type, const uint8_t *b, int first)
{
    out->scale = field_scale(type, b, first);
    out->offset = 0;
    if (type == TYPE_Q2_K)
        out->offset = -half_at(b, 82) * (float)(b[first / 16] >> 4);
    else if (has_minimums_of_32(type))
        out->offset = half_at(b, 2);
    for (int i = 0; i < 16; i++)
        out->levels[i] = (int8_t)field_level(type, b, first + i);
}

/* Seven signs are stored for eight weights. The eighth makes the count of negative ones even. */
static int sign_among(int seven, int i)
{
    return i % 8 < 7 ? seven >> i % 8 & 1 : __builtin_parity((unsigned)seven);
}

/* What a block of a codebook type says about one weight. */
typedef struct {
    int index; /* of the codebook's entry */
    int flag;  /* 1 if the weight is negative, or in IQ1 shifted down */
    int scale; /* counts as 2 * scale + 1 */
} coded_weight;

static coded_weight read_coded(tensor_type type, const uint8_t *b, int i)
{
    int g = i / 32, h = i / 16, octet = i / 8, four = i / 4;
    switch (type) {
    case TYPE_IQ1_S:
        return (coded_weight){b[2 + octet] + 256 * bits_at(b, 34 + 2 * g, octet % 4 * 3, 3),
                              bits_at(b, 34 + 2 * g, 15, 1), bits_at(b, 34 + 2 * g, 12, 3)};
    case TYPE_IQ1_M:
        return (coded_weight){b[octet] + 256 * bits_at(b, 32, 4 * octet, 3), bits_at(b, 32, 4 * octet + 3, 1),
                              bits_at(b, 48 + h / 4 * 2, h % 4 * 3, 3)};
    case TYPE_IQ2_XXS:
        return (coded_weight){b[2 + 8 * g + octet % 4],
                              sign_among(bits_at(b, 6 + 8 * g, octet % 4 * 7, 7), i), b[9 + 8 * g] >> 4};
    case TYPE_IQ2_XS:
        return (coded_weight){bits_at(b, 2 + 2 * octet, 0, 9), sign_among(b[3 + 2 * octet] >> 1, i),
                              bits_at(b, 66, 4 * h, 4)};
    case TYPE_IQ2_S:
        return (coded_weight){b[2 + octet] + 256 * bits_at(b, 66, 2 * octet, 2), bits_at(b, 34, i, 1),
                              bits_at(b, 74, 4 * h, 4)};
    case TYPE_IQ3_XXS:
        return (coded_weight){b[2 + four], sign_among(bits_at(b, 66 + 4 * g, octet % 4 * 7, 7), i),
                              b[69 + 4 * g] >> 4};
    default: /* IQ3_S */
        return (coded_weight){b[2 + four] + 256 * bits_at(b, 66, four, 1), bits_at(b, 74, i, 1),
                              bits_at(b, 106, 4 * g, 4)};
    }
}

/* What a level of 1 is worth, before the block's and the group's scales. */
static float level_unit(tensor_type type)
{
    switch (type) {
    case TYPE_IQ3_S: return 1;
    case TYPE_IQ3_XXS: return 0.25f;
    default: return 0.125f;
    }
}

static void read_codebook_group(plain_group *out, tensor_type type, const uint8_t *b, int first)
{
    int half = bits_at(b, 0, 0, 16), width = entry_weights(type);
    if (type == TYPE_IQ1_M) /* its f16 is spread over the top nibbles of four 16-bit words */
        half = b[49] >> 4 | b[51] >> 4 << 4 | b[53] >> 4 << 8 | b[55] >> 4 << 12;
    float unit = level_unit(type);
    out->scale = f16_to_float((uint16_t)half) * unit * (float)(2 * read_coded(type, b, first).scale + 1);
    out->offset = 0;
    for (int i = 0; i < 16; i++) {
        coded_weight w = read_coded(type, b, first + i);
        int number = codebook_of(type)[w.index] >> entry_bit(type, i % width) & (width == 4 ? 7 : 3);
        out->levels[i] = coded_levels(type)[number + 8 * w.flag];
    }
}

void coded_group_read(plain_group *out, tensor_type type, const uint8_t *row, int group)
{
    const uint8_t *block = row + type_row_bytes(type, 16 * (size_t)group);
    int first = 16 * group % type_find(type)->block_values;
    if (codebook_of(type))
        read_codebook_group(out, type, block, first);
    else
        read_field_group(out, type, block, first);
}
