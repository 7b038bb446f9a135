/* sweep.h - K-quant products for one token, in one pass through the weights in the order that they lie. For
 * AVX-512 with VNNI.
 *
 * Decoding is bound by memory, which wants one straight stream and little else to do. A vector here is 64
 * quants of one block, so nothing is transposed but the sums: those of 16 consecutive blocks, whichever
 * matrix rows they belong to, are gathered into the lanes of one vector. The input is rearranged once to suit
 * the weights, and the result has the panels' bits.
 *
 * In this file a quarter is 128 bits of a vector, within which most shuffles work. A block's column is its
 * place in its row, counted in blocks. */
#pragma once

#include "base/numbers.h"
#include "kernels/simd/k_quant.h"
#include "kernels/simd/stream.h"

#define HAS_SWEEP
#define SWEEP_BLOCKS 48 /* the most in a row: S's widest matrices have 12,288 columns */
#define SWEEP_LEAD (PREFETCH_TO_FIRST_LEVEL ? 8192 : 16384) /* bytes */
#define SWEEP_NEAR_LEAD 2048                                /* bytes */

/* The token's input, by column. Consecutive blocks run on from one row into the next, so the tables go on
 * past a row's end, from its start again. */
typedef struct {
    vi quants[SWEEP_BLOCKS + 3][4], shifts[SWEEP_BLOCKS + 3][2]; /* in the order of a swept_block's */
    int32_t sum_pairs[8][SWEEP_BLOCKS + LANES]; /* [pair of groups][column] sums, for the minimums */
    int blocks;                                 /* in a row */
    int after_four;                             /* how far the column moves in four blocks: 4 % blocks */
} swept_input;

/* One block of weights, with a byte for each quant. Each quarter of a vector is 16 columns of one group. The
 * scales are i16, in the order in which swept_dot packs the runs; Q4_K and Q5_K need only the first vector
 * of them. */
typedef struct {
    vi quants[4], scales[2];
} swept_block;

KERNEL_PART size_t min_pair_count(tensor_type type)
{
    return type == TYPE_Q6_K ? 8 : 4;
}

/* A constant whose quarter c has `first` twice and then `second` twice, each plus c * rise. That is the order
 * in which _mm512_packs_epi32 leaves the sums of two vectors. */
KERNEL_PART vi by_quarter(uint32_t first, uint32_t rise, uint32_t second)
{
#define QUARTER(c)                                                                                           \
    (int)(first + (c)*rise), (int)(first + (c)*rise), (int)(second + (c)*rise), (int)(second + (c)*rise)
    const int words[LANES] = {QUARTER(0), QUARTER(1), QUARTER(2), QUARTER(3)};
#undef QUARTER
    return vi_load(words);
}

/* The input's shifts as i16, each in the place of the scale that it goes with in a
 * swept_block's scales[half]. */
KERNEL_PART vi arrange_shifts(const input_q8_256 *in, uint32_t half, tensor_type type)
{
    uint32_t both = 0x00010001;
    vi order = type == TYPE_Q6_K
                   ? by_quarter(8 * half * both, both, (8 * half + 4) * both) & vi_set((int)~both)
                   : by_quarter(0, 4 * both, 2 * both);
    return _mm512_permutexvar_epi16(order, vi_load(in->shifts));
}

/* Fills the tables from in[blocks]. Q6_K's quants come out of their bytes in the order of their columns. In
 * Q4_K and Q5_K, quarter c of vector 2h + i is half i of group 2c + h, so the input is shuffled to match. */
KERNEL_PART void arrange_input(swept_input *out, const input_q8_256 *in, int blocks, tensor_type type)
{
    size_t pairs = min_pair_count(type);
    out->blocks = blocks;
    out->after_four = 4 % blocks;
    for (int at = 0, b = 0; at < blocks + 3; at++, b = b + 1 < blocks ? b + 1 : 0) {
        vi *q = out->quants[at], v[4];
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            q[i] = v[i] = vi_load(in[b].quants + 64 * i);
        out->shifts[at][0] = arrange_shifts(&in[b], 0, type);
        if (type == TYPE_Q6_K) {
            out->shifts[at][1] = arrange_shifts(&in[b], 1, type);
            continue;
        }
        vi even[2] = {_mm512_shuffle_i32x4(v[0], v[1], 0x44), _mm512_shuffle_i32x4(v[2], v[3], 0x44)};
        vi odd[2] = {_mm512_shuffle_i32x4(v[0], v[1], 0xee), _mm512_shuffle_i32x4(v[2], v[3], 0xee)};
        q[0] = _mm512_shuffle_i32x4(even[0], even[1], 0x88);
        q[1] = _mm512_shuffle_i32x4(even[0], even[1], 0xdd);
        q[2] = _mm512_shuffle_i32x4(odd[0], odd[1], 0x88);
        q[3] = _mm512_shuffle_i32x4(odd[0], odd[1], 0xdd);
    }
    for (int at = 0, b = 0; at < blocks + LANES; at++, b = b + 1 < blocks ? b + 1 : 0) {
        UNROLLED
        for (size_t pair = 0; pair < pairs; pair++)
            out->sum_pairs[pair][at] =
                load_four_bytes((type == TYPE_Q6_K ? in[b].sums_of_16 : in[b].sums_of_32) + 2 * pair);
    }
}

/* `scale_bytes` has the eight groups' scales, which sweep_sixteen decodes for all its blocks at once. */
KERNEL_PART swept_block sweep_q4_k_or_q5_k(const uint8_t *block, int64_t scale_bytes, tensor_type type)
{
    const uint8_t *low = block + (type == TYPE_Q5_K ? offsetof(block_q5_k, low) : offsetof(block_q4_k, low));
    vi first = vi_load(low), second = vi_load(low + 64), nibble = vi_set(0x0f0f0f0f);
    vi halves[2] = {_mm512_shuffle_i32x4(first, second, 0x88), _mm512_shuffle_i32x4(first, second, 0xdd)};
    swept_block b = {.scales = {_mm512_shuffle_epi8(_mm512_set1_epi64(scale_bytes),
                                                    by_quarter(0x80008000, 0x00020002, 0x80018001))}};
    UNROLLED
    for (size_t i = 0; i < 2; i++) {
        b.quants[i] = halves[i] & nibble;
        b.quants[2 + i] = vi_right32(halves[i], 4) & nibble;
        if (type != TYPE_Q5_K)
            continue;
        vi high = _mm512_broadcast_i32x4(
            _mm_loadu_si128((const void *)(block + offsetof(block_q5_k, high) + 16 * i)));
        high = _mm512_srlv_epi32(high, by_quarter(0, 2, 0));
        b.quants[i] |= vi_left32(high, 4) & vi_set(0x10101010);
        b.quants[2 + i] |= vi_left32(high, 3) & vi_set(0x10101010);
    }
    return b;
}

/* Each half of the block has 64 bytes of nibbles and 32 of top bits. The second 32 nibbles take the next two
 * bits of those same bytes, which is what `later` shifts down. */
KERNEL_PART swept_block sweep_q6_k(const uint8_t *block)
{
    vi nibble = vi_set(0x0f0f0f0f), top = vi_set(0x30303030), later = _mm512_maskz_set1_epi32(0xff00, 2);
    vi scales = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)(block + offsetof(block_q6_k, groups))));
    swept_block b;
    UNROLLED
    for (size_t half = 0; half < 2; half++) {
        vi low = vi_load(block + 64 * half);
        vi high = _mm512_srlv_epi32(_mm512_broadcast_i64x4(_mm256_loadu_si256(
                                        (const void *)(block + offsetof(block_q6_k, high) + 32 * half))),
                                    later);
        uint32_t first = 0x00800080 + 0x08000800 * (uint32_t)half;
        b.quants[2 * half] = (low & nibble) | (vi_left32(high, 4) & top);
        b.quants[2 * half + 1] = (vi_right32(low, 4) & nibble) | (high & top);
        b.scales[half] =
            vi_high_bytes(_mm512_shuffle_epi8(scales, by_quarter(first, 0x01000100, first + 0x04000400)));
    }
    return b;
}

/* The block's scaled products, spread over the lanes. A lane's run has four products of Q6_K or eight of the
 * others, and so fits 16 bits. Two vectors of runs are packed into one, so that one instruction scales them
 * and adds neighbours. The input's shifts are applied to the scales. */
KERNEL_PART vi swept_dot(const swept_block *b, const swept_input *input, size_t column, tensor_type type)
{
    const vi *in = input->quants[column], *shifts = input->shifts[column];
    vi scales = _mm512_sllv_epi16(b->scales[0], shifts[0]);
    vi zero = vi_set(0), first = vi_add_dot_u8(zero, b->quants[0], in[0]),
       third = vi_add_dot_u8(zero, b->quants[2], in[2]);
    if (type != TYPE_Q6_K)
        return vi_dot_i16_pairs(_mm512_packs_epi32(vi_add_dot_u8(first, b->quants[1], in[1]),
                                                   vi_add_dot_u8(third, b->quants[3], in[3])),
                                scales);
    return vi_add_dot_i16(
        vi_dot_i16_pairs(_mm512_packs_epi32(first, vi_add_dot_u8(zero, b->quants[1], in[1])), scales),
        _mm512_packs_epi32(third, vi_add_dot_u8(zero, b->quants[3], in[3])),
        _mm512_sllv_epi16(b->scales[1], shifts[1]));
}

/* Word i of each quarter becomes the sum of that quarter of v[i]. */
KERNEL_PART vi sum_within_quarters(const vi *v)
{
    vi ab = vi_add32(_mm512_unpacklo_epi32(v[0], v[1]), _mm512_unpackhi_epi32(v[0], v[1]));
    vi cd = vi_add32(_mm512_unpacklo_epi32(v[2], v[3]), _mm512_unpackhi_epi32(v[2], v[3]));
    return vi_add32(_mm512_unpacklo_epi64(ab, cd), _mm512_unpackhi_epi64(ab, cd));
}

/* The quarters of the result are a0 + a1, a2 + a3, b0 + b1 and b2 + b3. */
KERNEL_PART vi sum_quarter_pairs(vi a, vi b)
{
    return vi_add32(_mm512_shuffle_i32x4(a, b, 0x88), _mm512_shuffle_i32x4(a, b, 0xdd));
}

/* The products of 16 consecutive blocks, one in each lane, before the input's scales. *column is the
 * first block's, and moves on past the last. The headers are read as in a panel, with blocks in the place
 * of rows. */
KERNEL_PART vf sweep_sixteen(const swept_input *in, int *column, const uint8_t *weights, uintptr_t ahead,
                             tensor_type type)
{
    size_t block_bytes = block_bytes_of(type), pairs = min_pair_count(type);
    block_header header; /* its group_scales are not used */
    vi words[4], partial[4], mins = vi_set(0);
    int64_t scale_bytes[2][LANES / 2];
    if (type == TYPE_Q6_K) {
        read_q6_k_trailer(&header, weights, block_bytes, words);
    } else {
        read_six_bit_header(&header, weights, block_bytes, words);
        vf_store((float *)scale_bytes[0], (vf)_mm512_unpacklo_epi32(words[0], words[1]));
        vf_store((float *)scale_bytes[1], (vf)_mm512_unpackhi_epi32(words[0], words[1]));
    }
    UNROLLED
    for (size_t pair = 0; pair < pairs; pair++)
        mins = vi_add_dot_i16(mins, header.min_pairs[pair], vi_load(in->sum_pairs[pair] + *column));
    ROLLED
    for (size_t quad = 0; quad < 4; quad++) {
        UNROLLED
        for (size_t i = 0; i < 4; i++, weights += block_bytes) {
            UNROLLED
            for (size_t at = round_up(i * block_bytes, CACHE_LINE); at < (i + 1) * block_bytes;
                 at += CACHE_LINE) {
                prefetch_far(ahead + quad * 4 * block_bytes + at);
                prefetch_near((uintptr_t)weights - i * block_bytes + at + SWEEP_NEAR_LEAD);
            }
            swept_block block = type == TYPE_Q6_K
                                    ? sweep_q6_k(weights)
                                    : sweep_q4_k_or_q5_k(weights, scale_bytes[i / 2][2 * quad + i % 2], type);
            words[i] = swept_dot(&block, in, (size_t)*column + i, type);
            SETTLE(words[i]);
        }
        partial[quad] = sum_within_quarters(words);
        /* Four blocks on, wrapping at the end of a row. */
        *column += in->after_four - (*column + in->after_four < in->blocks ? 0 : in->blocks);
    }
    vi dots = sum_quarter_pairs(sum_quarter_pairs(partial[0], partial[1]),
                                sum_quarter_pairs(partial[2], partial[3]));
    return block_value(&header, dots, mins, type);
}

/* The sums of LANES rows. It adds each row's blocks one by one, as the portable kernel does, so that the bits
 * are the same. `values` is [LANES][blocks], and up to 3 more are read past its end. */
KERNEL_PART vf sum_rows(const float *values, const input_q8_256 *in, int blocks)
{
    vf sums = vf_set(0);
    for (int b = 0; b < blocks; b += 4) {
        vi columns[4];
        load_4_columns(columns, (const uint8_t *)(values + b), (size_t)blocks * sizeof *values);
        UNROLLED
        for (int i = 0; i < 4; i++)
            if (b + i < blocks)
                sums = vf_fma((vf)columns[i], vf_set(in[b + i].scale), sums);
    }
    return sums;
}

/* Sweeps LANES rows at a time, which is `blocks` vectors of blocks. Returns false, and does nothing, if the
 * shape does not suit. */
KERNEL_PART bool try_k_quant_sweep(const matmul_args *a, tensor_type type)
{
    int blocks = a->cols / INPUT_BLOCK, column = 0;
    if (blocks > SWEEP_BLOCKS || a->rows % LANES)
        return false;
    const input_q8_256 *x = (const input_q8_256 *)matmul_input(a, 0);
    _Alignas(CACHE_LINE) float values[SWEEP_BLOCKS + 1][LANES];
    swept_input in;
    size_t at = 0, lead = stream_lead(a, SWEEP_LEAD);
    for (size_t line = 0; line < lead; line += CACHE_LINE)
        prefetch_far((uintptr_t)a->weights + line);
    arrange_input(&in, x, blocks, type);
    vf_store(values[blocks], vf_set(0));
    for (float *out = matmul_output(a, 0), *end = out + a->rows; out < end; out += LANES) {
        for (int i = 0; i < blocks; i++, at += LANES * block_bytes_of(type))
            vf_store(values[i],
                     sweep_sixteen(&in, &column, a->weights + at, weights_ahead(a, at + lead), type));
        vf sums = sum_rows((const float *)values, x, blocks);
        vf_store(out, a->accumulate ? vf_load(out) + sums : sums);
    }
    return true;
}
