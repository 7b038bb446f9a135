/* vector_neon.h - the vector operations on Arm's 128 bits. x86/vector_avx512.h says what each one does. */
#pragma once

#include "kernels/simd/inline.h"

#include <arm_neon.h>

typedef float32x4_t vf;
typedef int32x4_t vi;

#define LANES 4
/* Arm's dot product is signed on both sides. K-quants' unsigned quants are below 128, so they read alike. */
#define DOT_IS_UNSIGNED 0
/* Tile sizes, to fill 32 registers. */
#define Q8_0_TILE_TOKENS 6
#define GROUPS_OF_16_TILE_TOKENS 6
#define FLOAT_TILE_TOKENS 6
#define ATTEND_TILE_QUERIES 12

/* clang-format off */
KERNEL_PART vf vf_set(float x) { return vdupq_n_f32(x); }
KERNEL_PART vf vf_load(const void *p) { return (vf)vld1q_u8(p); }
KERNEL_PART vf vf_load_f16(const void *p) { return vcvt_f32_f16((float16x4_t)vld1_u8(p)); }
KERNEL_PART void vf_store(float *p, vf x) { vst1q_f32(p, x); }
KERNEL_PART vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
KERNEL_PART vf vf_fnma(vf a, vf b, vf c) { return vfmsq_f32(c, a, b); }
/* Compare and select, so that NaN is treated as on x86. */
KERNEL_PART vf vf_max(vf a, vf b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
KERNEL_PART vf vf_min(vf a, vf b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
KERNEL_PART float vf_sum(vf x) { return vaddvq_f32(x); }
KERNEL_PART float vf_largest(vf x) { return vmaxvq_f32(x); }
KERNEL_PART vf vf_from_int(vi x) { return vcvtq_f32_s32(x); }
KERNEL_PART vf vf_from_low_f16(vi x) { return vcvt_f32_f16((float16x4_t)vmovn_s32(x)); }
KERNEL_PART vi vf_round(vf x) { return vcvtnq_s32_f32(x); }

KERNEL_PART vi vi_set(int32_t x) { return vdupq_n_s32(x); }
KERNEL_PART vi vi_load(const void *p) { return (vi)vld1q_u8(p); }
KERNEL_PART vi vi_load_u16(const void *p) { return (vi)vmovl_u16((uint16x4_t)vld1_u8(p)); }
KERNEL_PART vi vi_add16(vi a, vi b) { return (vi)vaddq_s16((int16x8_t)a, (int16x8_t)b); }
KERNEL_PART vi vi_add32(vi a, vi b) { return vaddq_s32(a, b); }
KERNEL_PART vi vi_sub32(vi a, vi b) { return vsubq_s32(a, b); }
KERNEL_PART vi vi_mul32(vi a, vi b) { return vmulq_s32(a, b); }
KERNEL_PART vi vi_max32(vi a, vi b) { return vmaxq_s32(a, b); }
KERNEL_PART int vi_sum(vi x) { return vaddvq_s32(x); }
KERNEL_PART int vi_largest(vi x) { return vmaxvq_s32(x); }
KERNEL_PART vi vi_left32(vi x, int n) { return (vi)((uint32x4_t)x << n); }
KERNEL_PART vi vi_left32_each(vi x, vi n) { return vshlq_s32(x, n); }
KERNEL_PART vi vi_right32(vi x, int n) { return (vi)((uint32x4_t)x >> n); }
KERNEL_PART vi vi_signed_right32(vi x, int n) { return x >> n; }
KERNEL_PART vi vi_high_bytes(vi x) { return (vi)((int16x8_t)x >> 8); }
#if USE_DOT
KERNEL_PART vi vi_add_dot_u8(vi sum, vi u, vi s) { return vdotq_s32(sum, (int8x16_t)u, (int8x16_t)s); }
#endif
/* clang-format on */

KERNEL_PART void vi_store_i8(void *p, vi x)
{
    int8x8_t bytes = vqmovn_s16(vcombine_s16(vqmovn_s32(x), vdup_n_s16(0)));
    memcpy(p, &bytes, LANES);
}

KERNEL_PART vi vi_dot_i16_pairs(vi a, vi b)
{
    int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
    return vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right));
}

KERNEL_PART vi vi_add_dot_i16(vi sum, vi a, vi b)
{
    return vi_add32(sum, vi_dot_i16_pairs(a, b));
}

KERNEL_PART void vi_store_i16(void *p, vi first, vi second)
{
    vst1q_u8(p, (uint8x16_t)vqmovn_high_s32(vqmovn_s32(first), second));
}

/* Unlike x86's, this does not interleave: the first four take the low half of the vector, as Arm's widening
 * multiplies want. */
KERNEL_PART vi vi_pair_bytes(const void *first, const void *second)
{
    return (vi)vmovl_s8((int8x8_t)(int32x2_t){load_four_bytes(first), load_four_bytes(second)});
}

KERNEL_PART vi vi_add_pair_products(vi sum, vi pairs, vi factors)
{
    sum = vmlal_laneq_s16(sum, vget_low_s16((int16x8_t)pairs), (int16x8_t)factors, 0);
    return vmlal_high_laneq_s16(sum, (int16x8_t)pairs, (int16x8_t)factors, 1);
}

KERNEL_PART vi vi_byte_table(const void *bytes)
{
    return vi_load(bytes);
}

KERNEL_PART vi vi_look_up_bytes(vi table, vi x)
{
    return (vi)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)x);
}

KERNEL_PART vi vi_pick_bytes(vi x, uint32_t order)
{
    uint32x4_t starts = {0, 0x04040404, 0x08080808, 0x0c0c0c0c};
    return (vi)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(starts + order));
}

KERNEL_PART vf vf_keep_lanes(vf x, int first, int last, vf other)
{
    vi lane = {0, 1, 2, 3};
    return vbslq_f32(vcgeq_s32(lane, vi_set(first)) & vcleq_s32(lane, vi_set(last)), x, other);
}

KERNEL_PART vi low_halves(vi a, vi b)
{
    return (vi)vzip1q_s64((int64x2_t)a, (int64x2_t)b);
}

KERNEL_PART vi high_halves(vi a, vi b)
{
    return (vi)vzip2q_s64((int64x2_t)a, (int64x2_t)b);
}

KERNEL_PART void load_4_columns(vi *out, const uint8_t *rows, size_t stride)
{
    int32x4x2_t upper = vtrnq_s32(vi_load(rows), vi_load(rows + stride));
    int32x4x2_t lower = vtrnq_s32(vi_load(rows + 2 * stride), vi_load(rows + 3 * stride));
    UNROLLED
    for (int i = 0; i < 2; i++) {
        out[i] = low_halves(upper.val[i], lower.val[i]);
        out[i + 2] = high_halves(upper.val[i], lower.val[i]);
    }
}

KERNEL_PART void load_8_columns(vi *out, const uint8_t *rows, size_t stride)
{
    load_4_columns(out, rows, stride);
    load_4_columns(out + 4, rows + 16, stride);
}
