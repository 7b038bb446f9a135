/* The coded types, one weight at a time and for any codebook, so that their kernels can be checked on a
 * target that has no ggml. unit/test_borrowed.c checks the same kernels against ggml. */
#include "check.h"

#include "base/half.h"

#include <math.h>

/* `count` bits from bit `first` of the little-endian bytes at `offset`. */
static int bits_at(const uint8_t *block, int offset, int first, int count)
{
    int value = 0;
    for (int i = 0; i < count; i++)
        value |= (block[offset + (first + i) / 8] >> (first + i) % 8 & 1) << i;
    return value;
}

static float half_at(const uint8_t *block, int offset)
{
    return f16_to_float((uint16_t)bits_at(block, offset, 0, 16));
}

static int nibble_of(const uint8_t *block, int offset, int i)
{
    return bits_at(block, offset + i / 32 * 16 + i % 16, i / 16 % 2 * 4, 4);
}

static int pair_of(const uint8_t *block, int offset, int i)
{
    return bits_at(block, offset + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2);
}

static float field_weight(tensor_type type, const uint8_t *b, int i)
{
    const int8_t *levels = coded_levels(type);
    int g = i / 32, h = i / 16;
    switch (type) {
    case TYPE_MXFP4: return ldexpf(levels[nibble_of(b, 1, i)], b[0] - 128);
    case TYPE_IQ4_XS:
        return half_at(b, 0) * (float)((bits_at(b, 4, 4 * g, 4) + 16 * bits_at(b, 2, 2 * g, 2) - 32) *
                                       levels[nibble_of(b, 8, i)]);
    case TYPE_Q2_K:
        return half_at(b, 80) * (float)((b[h] & 15) * pair_of(b, 16, i)) -
               half_at(b, 82) * (float)(b[h] >> 4);
    case TYPE_Q3_K: {
        int scale = bits_at(b, 96 + h % 8, h / 8 * 4, 4) + 16 * bits_at(b, 104 + h % 4, h / 4 * 2, 2) - 32;
        return half_at(b, 108) * (float)(scale * (pair_of(b, 32, i) + 4 * bits_at(b, i % 32, g, 1) - 4));
    }
    default: return half_at(b, 0) * (float)levels[nibble_of(b, 2, i)];
    }
}

static int sign_among(int seven, int i)
{
    return i % 8 < 7 ? seven >> i % 8 & 1 : __builtin_parity((unsigned)seven);
}

typedef struct {
    int index, flag, scale;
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
    default:
        return (coded_weight){b[2 + four] + 256 * bits_at(b, 66, four, 1), bits_at(b, 74, i, 1),
                              bits_at(b, 106, 4 * g, 4)};
    }
}

static float codebook_weight(tensor_type type, const uint8_t *b, int i, const codebook_entry *codebook)
{
    int half = bits_at(b, 0, 0, 16), width = entry_weights(type);
    if (type == TYPE_IQ1_M)
        half = b[49] >> 4 | b[51] >> 4 << 4 | b[53] >> 4 << 8 | b[55] >> 4 << 12;
    coded_weight w = read_coded(type, b, i);
    int number = (codebook[w.index] >> entry_bit(type, i % width) & (width == 4 ? 7 : 3)) + 8 * w.flag;
    float unit = type == TYPE_IQ3_S ? 1 : type == TYPE_IQ3_XXS ? 0.25f : 0.125f;
    return f16_to_float((uint16_t)half) * unit * (float)((2 * w.scale + 1) * coded_levels(type)[number]);
}

void decode_coded_row(float *out, tensor_type type, const uint8_t *row, int length,
                      const codebook_entry *codebook)
{
    int size = type_find(type)->block_values;
    for (int i = 0; i < length; i++) {
        const uint8_t *block = row + type_row_bytes(type, (size_t)i);
        out[i] = codebook_entries(type) ? codebook_weight(type, block, i % size, codebook)
                                        : field_weight(type, block, i % size);
    }
}
