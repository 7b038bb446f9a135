/* matrix.h - a panel's products with i8mm, which multiplies 8 columns of two tokens by 8 of two rows.
 *
 * One instruction does the work of two dot products, and leaves a vector of [2 tokens][2 rows] sums. The
 * panel is rearranged for it once, and the sums are put back to a lane for each row after every run, so the
 * rest of the tile is the same as with dotprod. */
#pragma once

#include "kernels/arm/vector_neon.h"

/* From two vectors that each hold 4 columns of 4 rows, to two that each hold 8 columns of 2 rows. */
KERNEL_PART void pair_rows(vi *first, vi *second)
{
    int32x4x2_t paired = vzipq_s32(*first, *second);
    *first = paired.val[0];
    *second = paired.val[1];
}

/* Sets runs[token] from `length` vectors of paired quants and the inputs from `offset`. An odd token is
 * paired with itself. */
KERNEL_PART void matrix_run(vi (*runs)[2], const vi (*quants)[2], const uint8_t *const *in, size_t offset,
                            int length, int tokens)
{
    UNROLLED
    for (int t = 0; t < tokens; t += 2) {
        int partner = t + 1 < tokens ? t + 1 : t;
        vi sums[2][2] = {0}; /* [vector][pair of rows], with a token in each half */
        UNROLLED
        for (size_t j = 0; j < (size_t)length; j += 2) {
            size_t at = offset + j / 4 * 16;
            vi mine = vi_load(in[t] + at), other = vi_load(in[partner] + at);
            int8x16_t inputs = (int8x16_t)(j % 4 ? high_halves(mine, other) : low_halves(mine, other));
            UNROLLED
            for (size_t i = 0; i < 4; i++)
                sums[i / 2][i % 2] =
                    vmmlaq_s32(sums[i / 2][i % 2], inputs, (int8x16_t)quants[j + i % 2][i / 2]);
        }
        UNROLLED
        for (int v = 0; v < 2; v++) {
            runs[partner][v] = high_halves(sums[v][0], sums[v][1]);
            runs[t][v] = low_halves(sums[v][0], sums[v][1]);
        }
    }
}
