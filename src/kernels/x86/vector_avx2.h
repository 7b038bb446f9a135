/* vector_avx2.h - the vector operations on 256 bits. vector_avx512.h says what each one does. */
#pragma once

#include "kernels/simd/inline.h"

#include <immintrin.h>

typedef float vf __attribute__((vector_size(32)));
typedef long long vi __attribute__((vector_size(32)));

#define LANES 8
#define DOT_IS_UNSIGNED USE_DOT /* whether vi_add_dot_u8 reads the weights as unsigned */
/* Tile sizes, to fill 16 registers. */
#define Q8_0_TILE_TOKENS 4
#define GROUPS_OF_16_TILE_TOKENS (USE_DOT ? 6 : 4)
#define STRIP_TOKENS 8
#define Q6_K_STRIP_TOKENS (USE_DOT ? 8 : 2)
#define FLOAT_TILE_TOKENS 3
#define ATTEND_TILE_QUERIES 6

/* clang-format off */
KERNEL_PART vf vf_set(float x) { return _mm256_set1_ps(x); }
KERNEL_PART vf vf_load(const void *p) { return _mm256_loadu_ps(p); }
KERNEL_PART vf vf_load_f16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
KERNEL_PART void vf_store(float *p, vf x) { _mm256_storeu_ps(p, x); }
KERNEL_PART vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
KERNEL_PART vf vf_fnma(vf a, vf b, vf c) { return _mm256_fnmadd_ps(a, b, c); }
KERNEL_PART vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }
KERNEL_PART vf vf_min(vf a, vf b) { return _mm256_min_ps(a, b); }
KERNEL_PART vf vf_from_int(vi x) { return _mm256_cvtepi32_ps(x); }
KERNEL_PART vi vf_round(vf x) { return _mm256_cvtps_epi32(x); }

KERNEL_PART vi vi_set(int32_t x) { return _mm256_set1_epi32(x); }
KERNEL_PART vi vi_load(const void *p) { return _mm256_loadu_si256(p); }
KERNEL_PART vi vi_load_u16(const void *p) { return _mm256_cvtepu16_epi32(_mm_loadu_si128(p)); }
KERNEL_PART vi vi_add16(vi a, vi b) { return _mm256_add_epi16(a, b); }
KERNEL_PART vi vi_add32(vi a, vi b) { return _mm256_add_epi32(a, b); }
KERNEL_PART vi vi_sub32(vi a, vi b) { return _mm256_sub_epi32(a, b); }
KERNEL_PART vi vi_mul32(vi a, vi b) { return _mm256_mullo_epi32(a, b); }
KERNEL_PART vi vi_max32(vi a, vi b) { return _mm256_max_epi32(a, b); }
KERNEL_PART vi vi_left32(vi x, int n) { return _mm256_slli_epi32(x, n); }
KERNEL_PART vi vi_left32_each(vi x, vi n) { return _mm256_sllv_epi32(x, n); }
KERNEL_PART vi vi_right32(vi x, int n) { return _mm256_srli_epi32(x, n); }
KERNEL_PART vi vi_signed_right32(vi x, int n) { return _mm256_srai_epi32(x, n); }
KERNEL_PART vi vi_high_bytes(vi x) { return _mm256_srai_epi16(x, 8); }
KERNEL_PART vi vi_abs8(vi x) { return _mm256_abs_epi8(x); }
KERNEL_PART vi vi_copy_sign8(vi x, vi signs) { return _mm256_sign_epi8(x, signs); }
KERNEL_PART vi vi_dot_u8_pairs(vi u, vi s) { return _mm256_maddubs_epi16(u, s); }
KERNEL_PART vi vi_dot_i16_pairs(vi a, vi b) { return _mm256_madd_epi16(a, b); }
#if USE_DOT
KERNEL_PART vi vi_add_dot_u8(vi sum, vi u, vi s) { return _mm256_dpbusd_avx_epi32(sum, u, s); }
KERNEL_PART vi vi_add_dot_i16(vi sum, vi a, vi b) { return _mm256_dpwssd_avx_epi32(sum, a, b); }
#else
KERNEL_PART vi vi_add_dot_i16(vi sum, vi a, vi b) { return vi_add32(sum, vi_dot_i16_pairs(a, b)); }
#endif

/* For reductions: the lanes swapped with those 4, 2 or 1 away. */
KERNEL_PART vi swap_4(vi x) { return _mm256_permute2x128_si256(x, x, 1); }
KERNEL_PART vi swap_2(vi x) { return _mm256_shuffle_epi32(x, 0x4e); }
KERNEL_PART vi swap_1(vi x) { return _mm256_shuffle_epi32(x, 0xb1); }
/* clang-format on */

KERNEL_PART float vf_sum(vf x)
{
    x += (vf)swap_4((vi)x);
    x += (vf)swap_2((vi)x);
    return _mm256_cvtss_f32(x + (vf)swap_1((vi)x));
}

KERNEL_PART float vf_largest(vf x)
{
    x = vf_max(x, (vf)swap_4((vi)x));
    x = vf_max(x, (vf)swap_2((vi)x));
    return _mm256_cvtss_f32(vf_max(x, (vf)swap_1((vi)x)));
}

KERNEL_PART int vi_sum(vi x)
{
    x = vi_add32(x, swap_4(x));
    x = vi_add32(x, swap_2(x));
    return _mm256_cvtsi256_si32(vi_add32(x, swap_1(x)));
}

KERNEL_PART int vi_largest(vi x)
{
    x = vi_max32(x, swap_4(x));
    x = vi_max32(x, swap_2(x));
    return _mm256_cvtsi256_si32(vi_max32(x, swap_1(x)));
}

KERNEL_PART vf vf_from_low_f16(vi x)
{
    x &= vi_set(0xffff);
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1)));
}

KERNEL_PART void vi_store_i8(void *p, vi x)
{
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
    _mm_storel_epi64(p, _mm_packs_epi16(words, words));
}

KERNEL_PART void vi_store_i16(void *p, vi first, vi second)
{
    _mm256_storeu_si256(p, _mm256_permute4x64_epi64(_mm256_packs_epi32(first, second), 0xd8));
}

KERNEL_PART vi vi_pair_bytes(const void *first, const void *second)
{
    return _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(_mm_loadl_epi64(first), _mm_loadl_epi64(second)));
}

KERNEL_PART vi vi_add_pair_products(vi sum, vi pairs, vi factors)
{
    return vi_add_dot_i16(sum, pairs, factors);
}

KERNEL_PART vi vi_byte_table(const void *bytes)
{
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(bytes));
}

KERNEL_PART vi vi_look_up_bytes(vi table, vi x)
{
    return _mm256_shuffle_epi8(table, x);
}

KERNEL_PART vi vi_pick_bytes(vi x, uint32_t order)
{
    vi starts =
        _mm256_setr_epi32(0, 0x04040404, 0x08080808, 0x0c0c0c0c, 0, 0x04040404, 0x08080808, 0x0c0c0c0c);
    return _mm256_shuffle_epi8(x, vi_add32(starts, vi_set((int)order)));
}

KERNEL_PART vf vf_keep_lanes(vf x, int first, int last, vf other)
{
    vi lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_blendv_ps(
        x, other, (vf)(_mm256_cmpgt_epi32(vi_set(first), lane) | _mm256_cmpgt_epi32(lane, vi_set(last))));
}

KERNEL_PART void load_4_columns(vi *out, const uint8_t *rows, size_t stride)
{
    vi part[4];
    UNROLLED
    for (int i = 0; i < 4; i++, rows += stride)
        part[i] = _mm256_loadu2_m128i((const void *)(rows + 4 * stride), (const void *)rows);
    vi ab_low = _mm256_unpacklo_epi32(part[0], part[1]), ab_high = _mm256_unpackhi_epi32(part[0], part[1]);
    vi cd_low = _mm256_unpacklo_epi32(part[2], part[3]), cd_high = _mm256_unpackhi_epi32(part[2], part[3]);
    out[0] = _mm256_unpacklo_epi64(ab_low, cd_low);
    out[1] = _mm256_unpackhi_epi64(ab_low, cd_low);
    out[2] = _mm256_unpacklo_epi64(ab_high, cd_high);
    out[3] = _mm256_unpackhi_epi64(ab_high, cd_high);
}

KERNEL_PART void load_8_columns(vi *out, const uint8_t *rows, size_t stride)
{
    load_4_columns(out, rows, stride);
    load_4_columns(out + 4, rows + 16, stride);
}
