/* vector_avx512.h - the vector operations on 512 bits. vector_avx2.h and vector_neon.h have the same names.
 *
 * vf is LANES floats and vi is LANES 32-bit words. Float arithmetic and bit logic use C's operators. A number
 * in a name is the bits of the elements that it works on. Loads and stores need no alignment. These are the
 * operations whose names do not say all:
 *
 *     vf_fma, vf_fnma     c + a * b and c - a * b, rounded once
 *     vf_from_low_f16     the f16 in the low half of each word
 *     vf_round            the nearest integer, with ties to even
 *     vi_load_i8, _u16    LANES narrow integers, each widened to a word; vi_store_i8 narrows them again
 *     vi_high_bytes       the high byte of each i16, with its sign
 *     vi_dot_u8_pairs     unsigned bytes times signed ones; neighbours are added into a saturating i16
 *     vi_dot_i16_pairs    i16 times i16; neighbours are added into a word. vi_add_dot_i16 adds it to a sum
 *     vi_add_dot_u8       adds four products of unsigned and signed bytes to each word of a sum */
#pragma once

#include "kernels/simd/inline.h"

#include <immintrin.h>

typedef float vf __attribute__((vector_size(64)));
typedef long long vi __attribute__((vector_size(64)));

#define LANES 16
#define DOT_IS_UNSIGNED USE_DOT /* whether vi_add_dot_u8 reads the weights as unsigned */
/* Tile sizes, to fill 32 registers. */
#define Q8_0_TILE_TOKENS 6
#define GROUPS_OF_16_TILE_TOKENS 6
#define STRIP_TOKENS 8
#define Q6_K_STRIP_TOKENS 8
#define FLOAT_TILE_TOKENS 6
#define ATTEND_TILE_QUERIES 12

/* clang-format off */
KERNEL_PART vf vf_set(float x) { return _mm512_set1_ps(x); }
KERNEL_PART vf vf_load(const void *p) { return _mm512_loadu_ps(p); }
KERNEL_PART vf vf_load_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
KERNEL_PART void vf_store(float *p, vf x) { _mm512_storeu_ps(p, x); }
KERNEL_PART vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
KERNEL_PART vf vf_fnma(vf a, vf b, vf c) { return _mm512_fnmadd_ps(a, b, c); }
KERNEL_PART vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); } /* b if either is NaN */
KERNEL_PART vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
KERNEL_PART float vf_sum(vf x) { return _mm512_reduce_add_ps(x); }
KERNEL_PART float vf_largest(vf x) { return _mm512_reduce_max_ps(x); }
KERNEL_PART vf vf_from_int(vi x) { return _mm512_cvtepi32_ps(x); }
KERNEL_PART vf vf_from_low_f16(vi x) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(x)); }
KERNEL_PART vi vf_round(vf x) { return _mm512_cvtps_epi32(x); }

KERNEL_PART vi vi_set(int32_t x) { return _mm512_set1_epi32(x); }
KERNEL_PART vi vi_load(const void *p) { return _mm512_loadu_si512(p); }
KERNEL_PART vi vi_load_i8(const void *p) { return _mm512_cvtepi8_epi32(_mm_loadu_si128(p)); }
KERNEL_PART vi vi_load_u16(const void *p) { return _mm512_cvtepu16_epi32(_mm256_loadu_si256(p)); }
KERNEL_PART void vi_store_i8(void *p, vi x) { _mm_storeu_si128(p, _mm512_cvtsepi32_epi8(x)); }
KERNEL_PART vi vi_add16(vi a, vi b) { return _mm512_add_epi16(a, b); }
KERNEL_PART vi vi_add32(vi a, vi b) { return _mm512_add_epi32(a, b); }
KERNEL_PART vi vi_sub32(vi a, vi b) { return _mm512_sub_epi32(a, b); }
KERNEL_PART vi vi_mul32(vi a, vi b) { return _mm512_mullo_epi32(a, b); }
KERNEL_PART vi vi_max32(vi a, vi b) { return _mm512_max_epi32(a, b); }
KERNEL_PART int vi_sum(vi x) { return _mm512_reduce_add_epi32(x); }
KERNEL_PART int vi_largest(vi x) { return _mm512_reduce_max_epi32(x); }
KERNEL_PART vi vi_left32(vi x, int n) { return _mm512_slli_epi32(x, (unsigned)n); }
KERNEL_PART vi vi_left32_each(vi x, vi n) { return _mm512_sllv_epi32(x, n); }
KERNEL_PART vi vi_right32(vi x, int n) { return _mm512_srli_epi32(x, (unsigned)n); }
KERNEL_PART vi vi_signed_right32(vi x, int n) { return _mm512_srai_epi32(x, (unsigned)n); }
KERNEL_PART vi vi_high_bytes(vi x) { return _mm512_srai_epi16(x, 8); }
KERNEL_PART vi vi_abs8(vi x) { return _mm512_abs_epi8(x); }
KERNEL_PART vi vi_dot_u8_pairs(vi u, vi s) { return _mm512_maddubs_epi16(u, s); }
KERNEL_PART vi vi_dot_i16_pairs(vi a, vi b) { return _mm512_madd_epi16(a, b); }
#if USE_DOT
KERNEL_PART vi vi_add_dot_u8(vi sum, vi u, vi s) { return _mm512_dpbusd_epi32(sum, u, s); }
KERNEL_PART vi vi_add_dot_i16(vi sum, vi a, vi b) { return _mm512_dpwssd_epi32(sum, a, b); }
#else
KERNEL_PART vi vi_add_dot_i16(vi sum, vi a, vi b) { return vi_add32(sum, vi_dot_i16_pairs(a, b)); }
#endif
/* clang-format on */

#if defined(__AVX512VNNI__) && !defined(LAGOON_SANITIZED)
#define HAS_DOT_FROM_MEMORY
/* vi_add_dot_u8 against the same four bytes in every lane. GCC 12 would broadcast them separately. */
KERNEL_PART vi vi_add_dot_from_memory(vi sum, vi u, const void *four)
{
    __asm__("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(u), "m"(*(const uint8_t(*)[4])four));
    return sum;
}
#endif

/* Stores two vectors of words as 2 * LANES i16, in order. */
KERNEL_PART void vi_store_i16(void *p, vi first, vi second)
{
    vi order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
    _mm512_storeu_si512(p, _mm512_permutexvar_epi64(order, _mm512_packs_epi32(first, second)));
}

/* LANES signed bytes from each of two places, as i16 in the order that vi_add_pair_products takes. */
KERNEL_PART vi vi_pair_bytes(const void *first, const void *second)
{
    return _mm512_mask_mov_epi16(vi_load_i8(first), 0xaaaaaaaa, vi_left32(vi_load_i8(second), 16));
}

/* Adds the first of those times the low i16 of `factors`, which is the same in every lane, and the second
 * times the high one. */
KERNEL_PART vi vi_add_pair_products(vi sum, vi pairs, vi factors)
{
    return vi_add_dot_i16(sum, pairs, factors);
}

/* A table for vi_look_up_bytes, from 16 bytes. */
KERNEL_PART vi vi_byte_table(const void *bytes)
{
    return _mm512_broadcast_i32x4(_mm_loadu_si128(bytes));
}

/* Each byte of x, which is below 16, chooses one of the table's. */
KERNEL_PART vi vi_look_up_bytes(vi table, vi x)
{
    return _mm512_shuffle_epi8(table, x);
}

/* Each i16 of x chooses one of the table's entries, of which there are a power of two from 64 to this. One
 * permutation looks in 64 entries, and the higher bits of the index then choose among those results. */
#define LOOK_UP_MOST_ENTRIES 1024
KERNEL_PART vi vi_look_up_i16(const uint16_t *table, size_t entries, vi x)
{
    vi parts[LOOK_UP_MOST_ENTRIES / 64];
    UNROLLED
    for (size_t i = 0; i < entries / 64; i++)
        parts[i] = _mm512_permutex2var_epi16(vi_load(table + 64 * i), x, vi_load(table + 64 * i + 32));
    UNROLLED
    for (size_t level = 0; level < 4; level++) {
        __mmask32 is_upper = _mm512_test_epi16_mask(x, _mm512_set1_epi16((short)(64 << level)));
        UNROLLED
        for (size_t i = 0; i < entries / 128 >> level; i++)
            parts[i] = _mm512_mask_blend_epi16(is_upper, parts[2 * i], parts[2 * i + 1]);
    }
    return parts[0];
}

/* The bytes of x, negated where those of `signs` are negative. Where they are zero the result is unspecified,
 * since instruction sets differ. */
KERNEL_PART vi vi_copy_sign8(vi x, vi signs)
{
    return _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(signs), _mm512_setzero_si512(), x);
}

/* Rearranges the bytes of each word: byte i of `order` names the source byte, or is 0x80 for zero. */
KERNEL_PART vi vi_pick_bytes(vi x, uint32_t order)
{
    int word[4] = {(int)order, (int)(order + 0x04040404), (int)(order + 0x08080808),
                   (int)(order + 0x0c0c0c0c)};
    return _mm512_shuffle_epi8(x, _mm512_set4_epi32(word[3], word[2], word[1], word[0]));
}

/* x in the lanes from `first` to `last`, which may lie outside the vector, and `other` in the rest. */
KERNEL_PART vf vf_keep_lanes(vf x, int first, int last, vf other)
{
    vi lane = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    __mmask16 keep =
        _mm512_cmpge_epi32_mask(lane, vi_set(first)) & _mm512_cmple_epi32_mask(lane, vi_set(last));
    return _mm512_mask_mov_ps(other, keep, x);
}

/* Transposes the 4x4 words of each 128-bit quarter. */
KERNEL_PART void transpose_quarters(vi *out, vi a, vi b, vi c, vi d)
{
    vi ab_low = _mm512_unpacklo_epi32(a, b), ab_high = _mm512_unpackhi_epi32(a, b);
    vi cd_low = _mm512_unpacklo_epi32(c, d), cd_high = _mm512_unpackhi_epi32(c, d);
    out[0] = _mm512_unpacklo_epi64(ab_low, cd_low);
    out[1] = _mm512_unpackhi_epi64(ab_low, cd_low);
    out[2] = _mm512_unpacklo_epi64(ab_high, cd_high);
    out[3] = _mm512_unpackhi_epi64(ab_high, cd_high);
}

/* From LANES rows that lie `stride` bytes apart: lane r of out[j] is word j of row r, for 4 words. */
KERNEL_PART void load_4_columns(vi *out, const uint8_t *rows, size_t stride)
{
    vi part[4];
    UNROLLED
    for (int i = 0; i < 4; i++, rows += stride) {
        part[i] = _mm512_castsi128_si512(_mm_loadu_si128((const void *)rows));
        part[i] = _mm512_inserti32x4(part[i], _mm_loadu_si128((const void *)(rows + 4 * stride)), 1);
        part[i] = _mm512_inserti32x4(part[i], _mm_loadu_si128((const void *)(rows + 8 * stride)), 2);
        part[i] = _mm512_inserti32x4(part[i], _mm_loadu_si128((const void *)(rows + 12 * stride)), 3);
    }
    transpose_quarters(out, part[0], part[1], part[2], part[3]);
}

/* 32 bytes from `row`, and then 32 from `distance` bytes further on. */
KERNEL_PART vi load_row_pair(const uint8_t *row, size_t distance)
{
    vi low = _mm512_castsi256_si512(_mm256_loadu_si256((const void *)row));
    return _mm512_inserti64x4(low, _mm256_loadu_si256((const void *)(row + distance)), 1);
}

/* As load_4_columns, for 8 words. */
KERNEL_PART void load_8_columns(vi *out, const uint8_t *rows, size_t stride)
{
    vi first[4], second[4];
    UNROLLED
    for (int i = 0; i < 4; i++, rows += stride) {
        vi upper = load_row_pair(rows, 4 * stride), lower = load_row_pair(rows + 8 * stride, 4 * stride);
        first[i] = _mm512_shuffle_i32x4(upper, lower, 0x88);
        second[i] = _mm512_shuffle_i32x4(upper, lower, 0xdd);
    }
    transpose_quarters(out, first[0], first[1], first[2], first[3]);
    transpose_quarters(out + 4, second[0], second[1], second[2], second[3]);
}
