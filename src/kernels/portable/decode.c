/* decode.c - the meaning of the common weight types' bytes, whose blocks gguf/types.h lays out.
 *
 * It has decode_row and encode_row of formats.h, and the block readers that the portable products share with
 * them. Everything is pure, for any thread. */
#include "base/half.h"
#include "kernels/portable/portable.h"

#include <assert.h>
#include <math.h>

/* Q4_K and Q5_K pack eight scales and eight minimums of six bits into 12 bytes. Bytes 0 to 3 have the
 * first four scales, and bytes 4 to 7 the first four minimums. The later four have their low nibbles in
 * bytes 8 to 11, and their top two bits in the spare bits of those first bytes. A group of 32 is two of
 * a plain_block's. */
static void read_six_bit_groups(plain_block *out, const uint8_t *packed)
{
    for (int i = 0; i < 16; i++) {
        int g = i / 2;
        if (g < 4) {
            out->scales[i] = (int16_t)(packed[g] & 63);
            out->mins[i] = (int16_t)(packed[g + 4] & 63);
        } else {
            out->scales[i] = (int16_t)((packed[g + 4] & 15) | (packed[g - 4] >> 6) << 4);
            out->mins[i] = (int16_t)((packed[g + 4] >> 4) | (packed[g] >> 6) << 4);
        }
    }
}

static void read_nibbles(plain_block *restrict out, const uint8_t *restrict low)
{
    for (int g = 0; g < 8; g++)
        for (int i = 0; i < 32; i++)
            out->quants[32 * g + i] = (int8_t)(low[32 * (g / 2) + i] >> 4 * (g % 2) & 15);
}

static void read_q4_k(plain_block *out, const block_q4_k *b)
{
    out->scale = f16_to_float(b->scale);
    out->min_scale = f16_to_float(b->min_scale);
    read_six_bit_groups(out, b->groups);
    read_nibbles(out, b->low);
}

static void read_q5_k(plain_block *restrict out, const block_q5_k *restrict b)
{
    out->scale = f16_to_float(b->scale);
    out->min_scale = f16_to_float(b->min_scale);
    read_six_bit_groups(out, b->groups);
    read_nibbles(out, b->low);
    for (int g = 0; g < 8; g++)
        for (int i = 0; i < 32; i++)
            out->quants[32 * g + i] = (int8_t)(out->quants[32 * g + i] | (b->high[i] >> g & 1) << 4);
}

static void read_q6_k(plain_block *restrict out, const block_q6_k *restrict b)
{
    out->scale = f16_to_float(b->scale);
    out->min_scale = 0;
    for (int g = 0; g < 16; g++) {
        out->scales[g] = (int16_t)b->groups[g];
        out->mins[g] = 0;
    }
    for (int half = 0; half < 2; half++)
        for (int j = 0; j < 4; j++)
            for (int i = 0; i < 32; i++) {
                int low = b->low[64 * half + 32 * (j % 2) + i] >> 4 * (j / 2) & 15;
                int high = b->high[32 * half + i] >> 2 * j & 3;
                out->quants[128 * half + 32 * j + i] = (int8_t)((low | high << 4) - 32);
            }
}

void plain_block_read(plain_block *out, tensor_type type, const uint8_t *block)
{
    assert(type == TYPE_Q4_K || type == TYPE_Q5_K || type == TYPE_Q6_K);
    if (type == TYPE_Q4_K)
        read_q4_k(out, (const block_q4_k *)block);
    else if (type == TYPE_Q5_K)
        read_q5_k(out, (const block_q5_k *)block);
    else
        read_q6_k(out, (const block_q6_k *)block);
}

static void decode_k_quants(float *out, tensor_type type, const uint8_t *row, int length)
{
    for (int at = 0; at < length; at += 256) {
        plain_block b;
        plain_block_read(&b, type, row + type_row_bytes(type, (size_t)at));
        for (int g = 0; g < 16; g++)
            for (int i = 16 * g; i < 16 * g + 16; i++)
                out[at + i] = b.scale * (float)(b.scales[g] * b.quants[i]) - b.min_scale * (float)b.mins[g];
    }
}

float nvfp4_group_read(int8_t *levels, const uint8_t *row, int group)
{
    const block_nvfp4 *b = (const block_nvfp4 *)row + group / 4;
    const int8_t *doubled = coded_levels(TYPE_MXFP4); /* MXFP4 has the same 4-bit floats */
    for (int i = 0; i < 16; i++)
        levels[i] = doubled[b->quants[group % 4][i % 8] >> i / 8 * 4 & 15];
    /* The scale's seven bits are read as the top of an f16, whose exponent's bias is 8 more, so it comes out
     * 256 times too small. It is multiplied by only 128, because the levels are doubled. */
    int scale = b->scales[group % 4];
    return scale == NVFP4_NO_SCALE ? 0 : f16_to_float((uint16_t)((scale & 0x7f) << 7)) * 128;
}

static void decode_nvfp4(float *out, const uint8_t *row, int length)
{
    for (int at = 0; at < length; at += 16) {
        int8_t levels[16];
        float scale = nvfp4_group_read(levels, row, at / 16);
        for (int i = 0; i < 16; i++)
            out[at + i] = scale * (float)levels[i];
    }
}

static void decode_coded(float *out, tensor_type type, const uint8_t *row, int length)
{
    for (int at = 0; at < length; at += 16) {
        plain_group g;
        coded_group_read(&g, type, row, at / 16);
        for (int i = 0; i < 16; i++)
            out[at + i] = g.scale * (float)g.levels[i] + g.offset;
    }
}

void decode_row(float *out, tensor_type type, const uint8_t *row, int length)
{
    const uint16_t *halves = (const uint16_t *)row;
    const block_q8_0 *blocks = (const block_q8_0 *)row;
    switch (type) {
    case TYPE_F32: memcpy(out, row, (size_t)length * sizeof *out); break;
    case TYPE_F16:
        for (int i = 0; i < length; i++)
            out[i] = f16_to_float(halves[i]);
        break;
    case TYPE_BF16:
        for (int i = 0; i < length; i++)
            out[i] = bf16_to_float(halves[i]);
        break;
    case TYPE_Q8_0:
        for (int at = 0; at < length; at += 32, blocks++)
            for (int i = 0; i < 32; i++)
                out[at + i] = f16_to_float(blocks->scale) * (float)blocks->quants[i];
        break;
    case TYPE_NVFP4: decode_nvfp4(out, row, length); break;
    case TYPE_Q4_K:
    case TYPE_Q5_K:
    case TYPE_Q6_K: decode_k_quants(out, type, row, length); break;
    default: assert(is_coded(type)); decode_coded(out, type, row, length);
    }
}

bool can_encode(tensor_type type)
{
    return type_is_float(type) || type == TYPE_Q8_0;
}

bool can_decode(tensor_type type)
{
    return can_encode(type) || type == TYPE_Q4_K || type == TYPE_Q5_K || type == TYPE_Q6_K ||
           type == TYPE_NVFP4 || is_coded(type);
}

/* Rounds as ggml's reference does, so that the bytes are the same. */
static void encode_q8_0(block_q8_0 *out, const float *in)
{
    float largest = 0;
    for (int i = 0; i < 32; i++)
        largest = fabsf(in[i]) > largest ? fabsf(in[i]) : largest;
    float scale = largest / 127, gain = scale > 1e-30f ? 1 / scale : 0;
    out->scale = f16_from_float(scale);
    for (int i = 0; i < 32; i++) {
        float scaled = in[i] * gain;
        /* This is roundf in a form that vectorizes: the constant is the float just below a half. NaN
         * gives 0. */
        out->quants[i] = (int8_t)(fabsf(scaled) < 128 ? (int)(scaled + copysignf(0.49999997f, scaled)) : 0);
    }
}

void encode_row(uint8_t *out, tensor_type type, const float *in, int length)
{
    assert(can_encode(type));
    if (type == TYPE_F32) {
        memcpy(out, in, (size_t)length * sizeof *in);
    } else if (type == TYPE_Q8_0) {
        for (int at = 0; at < length; at += 32)
            encode_q8_0((block_q8_0 *)out + at / 32, in + at);
    } else {
        for (int i = 0; i < length; i++)
            ((uint16_t *)out)[i] = type == TYPE_F16 ? f16_from_float(in[i]) : bf16_from_float(in[i]);
    }
}
