/* rowwise.h - the kernels that work along one row of activations. portable/rowwise.c has their twins. */
#pragma once

#include "base/half.h"
#include "kernels/kernels.h"
#include "kernels/simd/vector.h"

#include <assert.h>
#include <math.h>

/* Compares bit patterns, under which NaN is the largest of all and so is never lost. */
KERNEL_PART float largest_magnitude(const float *in, int length)
{
    vi largest = vi_set(0);
    for (int i = 0; i < length; i += LANES)
        largest = vi_max32(largest, vi_load(in + i) & vi_set(0x7fffffff));
    return float_from_bits((uint32_t)vi_largest(largest));
}

/* Returns the sum of the quants. */
KERNEL_PART int quantize_run(int8_t *out, const float *in, int length, float gain)
{
    vi sum = vi_set(0);
    UNROLLED
    for (int i = 0; i < length; i += LANES) {
        vi quants = vf_round(vf_load(in + i) * gain);
        vi_store_i8(out + i, quants);
        /* Only the low byte is summed, so that what NaN rounds to cannot overflow. */
        sum = vi_add32(sum, vi_signed_right32(vi_left32(quants, 24), 24));
    }
    return vi_sum(sum);
}

static void pack_q8_32(void *out, const float *in, int length)
{
    assert(length % 32 == 0);
    for (int at = 0; at < length; at += 32) {
        input_q8_32 *block = (input_q8_32 *)out + at / INPUT_BLOCK;
        float largest = largest_magnitude(in + at, 32);
        block->scales[at / 32 % 8] = largest / 127;
        block->offsets[at / 32 % 8] =
            -128 * quantize_run(block->quants + at % INPUT_BLOCK, in + at, 32, quantizer_gain(largest));
    }
}

/* Each lane is a group of 16 quants. Its low i16 sums bytes 0 and 1 of the group's four words, and its high
 * one bytes 2 and 3. */
KERNEL_PART void set_centring(input_q8_256 *x)
{
    for (size_t h = 0; h < 16; h += LANES) {
        vi words[4], sums = vi_set(0);
        load_4_columns(words, (const uint8_t *)x->quants + 16 * h, 16);
        UNROLLED
        for (int j = 0; j < 4; j++)
            sums = vi_add16(sums, vi_add16(vi_high_bytes(words[j]), vi_high_bytes(vi_left32(words[j], 8))));
        /* Times -32. The shift is of whole words, so the mask keeps the low half from spilling into
         * the high. */
        vi negated = vi_add16(~sums, vi_set(0x00010001));
        vf_store((float *)x->centring[h], (vf)vi_left32(negated & vi_set(0x07ff07ff), 5));
    }
}

static void pack_q8_256(void *out, const float *in, int length)
{
    assert(length % INPUT_BLOCK == 0);
    for (input_q8_256 *block = out; length > 0; block++, in += INPUT_BLOCK, length -= INPUT_BLOCK) {
        float largest = largest_magnitude(in, INPUT_BLOCK), gain = quantizer_gain(largest);
        block->scale = largest / (127 << LARGEST_SHIFT);
        for (size_t g = 0; g < 8; g++)
            block->shifts[g] = group_shift(largest_magnitude(in + 32 * g, 32), largest);
        for (size_t h = 0; h < 16; h++) {
            int shift = block->shifts[h / 2];
            int sum = quantize_run(block->quants + 16 * h, in + 16 * h, 16,
                                   gain * (float)(1 << (LARGEST_SHIFT - shift)));
            block->sums_of_16[h] = (int16_t)(sum * (1 << shift));
        }
        for (size_t g = 0; g < 8; g++)
            block->sums_of_32[g] = (int16_t)(block->sums_of_16[2 * g] + block->sums_of_16[2 * g + 1]);
        set_centring(block);
    }
}

static void rms_norm(float *out, const float *in, const float *weight, int length, float epsilon)
{
    assert(length % (2 * LANES) == 0);
    vf even = vf_set(0), odd = vf_set(0); /* two sums, so that each multiply-add need not wait for the last */
    for (int i = 0; i < length; i += 2 * LANES) {
        even = vf_fma(vf_load(in + i), vf_load(in + i), even);
        odd = vf_fma(vf_load(in + i + LANES), vf_load(in + i + LANES), odd);
    }
    float gain = 1 / sqrtf(vf_sum(even + odd) / (float)length + epsilon);
    for (int i = 0; i < length; i += LANES)
        vf_store(out + i, vf_load(in + i) * gain * vf_load(weight + i));
}

static void swiglu(float *gate, const float *up, int length, float scale)
{
    assert(length % LANES == 0);
    for (int i = 0; i < length; i += LANES) {
        vf x = vf_load(gate + i);
        vf_store(gate + i, x / (1 + vf_exp(-x)) * vf_load(up + i) * scale);
    }
}

static inline void fill_rowwise(kernels *k)
{
    k->pack[INPUT_Q8_32] = pack_q8_32;
    k->pack[INPUT_Q8_256] = pack_q8_256;
    k->rms_norm = rms_norm;
    k->swiglu = swiglu;
}
