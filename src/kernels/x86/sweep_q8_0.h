/* sweep_q8_0.h - sweep.h's idea for Q8_0, and the entry to both.
 *
 * Q8_0's blocks have only 32 weights, so 16 of them from one row fill the lanes. The integer products are
 * done in vectors, and then added to the row's sum one by one, in the portable kernel's order. */
#pragma once

#include "kernels/x86/sweep.h"

/* A row's sum is one chain of multiply-adds, so two rows go side by side to hide their latency. */
#define SWEEP_ROWS 2
#define SWEEP_BYTES (LANES * sizeof(block_q8_0))

/* The scales of 16 blocks. A block is 17 i16 long, so the k-th 64 bytes have two scales, as their i16 numbers
 * 2k and 2k + 17. No two of those places are the same, so masked moves gather them all, and the halves of the
 * vector then interleave. */
KERNEL_PART vf q8_0_scales(const uint8_t *blocks)
{
    vi words = vi_set(0);
    UNROLLED
    for (size_t k = 0; k < 8; k++)
        words = _mm512_mask_mov_epi16(words, 0x20001U << 2 * k, vi_load(blocks + 64 * k));
    return _mm512_cvtph_ps(
        _mm256_or_si256(_mm512_castsi512_si256(words), _mm512_extracti64x4_epi64(words, 1)));
}

/* Lane g is the integer product of block g of 16. `in` is two input blocks. Each vector has the quants of two
 * blocks, made unsigned by adding 128, which the input's offsets take off again. */
KERNEL_PART vf q8_0_dots(const uint8_t *blocks, const input_q8_32 *in)
{
    vi pairs[8];
    UNROLLED
    for (size_t k = 0; k < 8; k++) {
        vi quants = load_row_pair(blocks + 2 * k * sizeof(block_q8_0) + offsetof(block_q8_0, quants),
                                  sizeof(block_q8_0));
        pairs[k] = vi_add_dot_u8(vi_set(0), quants ^ vi_set((int)0x80808080),
                                 vi_load(in[k / 4].quants + 64 * (k % 4)));
    }
    vi dots = _mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15),
        sum_quarter_pairs(sum_within_quarters(pairs), sum_within_quarters(pairs + 4)));
    return vf_from_int(vi_add32(dots, load_row_pair((const uint8_t *)in->offsets, sizeof *in)));
}

/* Computes SWEEP_ROWS rows from `row`, 16 blocks of each at a time. */
KERNEL_PART void sweep_q8_0_rows(const matmul_args *a, int row)
{
    size_t start = (size_t)row * a->row_bytes;
    const input_q8_32 *in = (const input_q8_32 *)matmul_input(a, 0);
    float sums[SWEEP_ROWS] = {0}, *out = matmul_output(a, 0) + row;
    for (size_t at = 0; at < a->row_bytes; at += SWEEP_BYTES, in += 2) {
        uintptr_t ahead =
            weights_ahead(a, start + SWEEP_ROWS * at + stream_lead(a, SWEEP_LEAD + a->row_bytes));
        size_t near = 2 * SWEEP_BYTES; /* in the same row, or else in the one that takes its place */
        near += at + near < a->row_bytes ? 0 : (SWEEP_ROWS - 1) * a->row_bytes;
        float dots[SWEEP_ROWS][LANES], scales[SWEEP_ROWS][LANES];
        vf input_scales = (vf)load_row_pair((const uint8_t *)in->scales, sizeof *in);
        UNROLLED
        for (size_t r = 0; r < SWEEP_ROWS; r++) {
            const uint8_t *blocks = a->weights + start + r * a->row_bytes + at;
            UNROLLED
            for (size_t line = 0; line < SWEEP_BYTES; line += CACHE_LINE) {
                prefetch_far(ahead + r * SWEEP_BYTES + line);
                prefetch_near((uintptr_t)blocks + near + line);
            }
            vf_store(dots[r], q8_0_dots(blocks, in));
            vf_store(scales[r], q8_0_scales(blocks) * input_scales);
        }
        __asm__("" : "+m"(dots), "+m"(scales)); /* loading them is quicker than extracting them */
        UNROLLED
        for (int g = 0; g < LANES; g++) {
            UNROLLED
            for (int r = 0; r < SWEEP_ROWS; r++) {
                float sum = __builtin_fmaf(dots[r][g], scales[r][g], sums[r]);
                SETTLE(sum);
                sums[r] = sum;
            }
        }
    }
    for (int r = 0; r < SWEEP_ROWS; r++)
        out[r] = a->accumulate ? out[r] + sums[r] : sums[r];
}

/* A sweep is for one token and rows with no gaps between them. Returns false, and does nothing, for any
 * other product. */
KERNEL_PART bool try_sweep(const matmul_args *a, tensor_type type)
{
    if (a->tokens != 1 || a->row_bytes != type_row_bytes(type, (size_t)a->cols))
        return false;
    if (type != TYPE_Q8_0)
        return try_k_quant_sweep(a, type);
    if (a->row_bytes % SWEEP_BYTES || a->rows % SWEEP_ROWS)
        return false;
    for (int row = 0; row < a->rows; row += SWEEP_ROWS)
        sweep_q8_0_rows(a, row);
    return true;
}
