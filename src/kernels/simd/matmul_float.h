/* matmul_float.h - products with F32, F16 and BF16 weights.
 *
 * They need no unpacking, so lanes run along the row. A tile keeps [tokens][FLOAT_TILE_ROWS] vectors of sums
 * in registers, goes along the whole row, and adds each vector's lanes at the end. Each weight that is loaded
 * serves all the tile's tokens, and each input all its rows. */
#pragma once

#include "base/numbers.h"
#include "kernels/kernels.h"
#include "kernels/simd/vector.h"

#include <assert.h>

#define FLOAT_TILE_ROWS 4
_Static_assert(MATMUL_FLOAT_ROW_UNIT % FLOAT_TILE_ROWS == 0, "callers' units of rows are whole tiles");
/* Tokens whose inputs stay in the second-level cache while the rows pass. */
#define FLOAT_TOKEN_BLOCK 24

/* FLOAT_BF16_PAIRS multiplies BF16 weights by BF16 inputs, two to a lane. The others widen to f32. */
typedef enum { FLOAT_F32, FLOAT_F16, FLOAT_BF16, FLOAT_BF16_PAIRS } float_kind;

/* A BF16 is the top half of an f32. F32 weights and pairs of BF16 are loaded as they are. */
KERNEL_PART vf load_weights(const uint8_t *weights, float_kind kind)
{
    if (kind == FLOAT_F16)
        return vf_load_f16(weights);
    return kind == FLOAT_BF16 ? (vf)vi_left32(vi_load_u16(weights), 16) : vf_load(weights);
}

KERNEL_PART vf add_float_products(vf sum, vf weights, vf inputs, float_kind kind)
{
#ifdef USE_BF16
    if (kind == FLOAT_BF16_PAIRS)
        return _mm512_dpbf16_ps(sum, (__m512bh)weights, (__m512bh)inputs);
#endif
    (void)kind;
    return vf_fma(weights, inputs, sum);
}

/* Multiplies the rows from `row` by the tokens from `first`, and meanwhile prefetches as many bytes from
 * `ahead`, unless that is 0. Past the last row it repeats that row, and drops the sums. */
KERNEL_PART void float_tile(const matmul_args *a, int row, int first, uintptr_t ahead, int tokens,
                            float_kind kind)
{
    const uint8_t *weights[FLOAT_TILE_ROWS], *inputs[FLOAT_TILE_TOKENS];
    vf sums[FLOAT_TILE_TOKENS][FLOAT_TILE_ROWS];
    size_t weight_bytes = kind == FLOAT_F16 || kind == FLOAT_BF16 ? sizeof(vf) / 2 : sizeof(vf);
    size_t vectors = (size_t)a->cols / (kind == FLOAT_BF16_PAIRS ? 2 * LANES : LANES);
    UNROLLED
    for (int r = 0; r < FLOAT_TILE_ROWS; r++) {
        weights[r] = a->weights + (size_t)min_int(row + r, a->rows - 1) * a->row_bytes;
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            inputs[t] = matmul_input(a, first + t);
            sums[t][r] = vf_set(0);
        }
    }
    for (size_t i = 0; i < vectors; i++) {
        vf x[FLOAT_TILE_TOKENS];
        if (ahead) {
            UNROLLED
            for (size_t at = 0; at < FLOAT_TILE_ROWS * weight_bytes; at += CACHE_LINE)
                prefetch_far(ahead + i * FLOAT_TILE_ROWS * weight_bytes + at);
        }
        UNROLLED
        for (int t = 0; t < tokens; t++)
            x[t] = vf_load(inputs[t] + i * sizeof(vf));
        UNROLLED
        for (int r = 0; r < FLOAT_TILE_ROWS; r++) {
            vf w = load_weights(weights[r] + i * weight_bytes, kind);
            PIN(w);
            UNROLLED
            for (int t = 0; t < tokens; t++)
                sums[t][r] = add_float_products(sums[t][r], w, x[t], kind);
        }
    }
    UNROLLED
    for (int t = 0; t < tokens; t++) {
        float *out = matmul_output(a, first + t) + row;
        UNROLLED
        for (int r = 0; r < FLOAT_TILE_ROWS; r++)
            if (row + r < a->rows)
                out[r] = a->accumulate ? out[r] + vf_sum(sums[t][r]) : vf_sum(sums[t][r]);
    }
}

/* Runs the first of `tokens`, as many as a tile holds. Each case passes a constant, and so is compiled for
 * its own size. */
KERNEL_PART void run_float_tile(const matmul_args *a, int row, int first, uintptr_t ahead, int tokens,
                                float_kind kind)
{
    switch (tokens) {
    case 1: float_tile(a, row, first, ahead, 1, kind); break;
    case 2: float_tile(a, row, first, ahead, 2, kind); break;
#if FLOAT_TILE_TOKENS == 6
    case 3: float_tile(a, row, first, ahead, 3, kind); break;
    case 4: float_tile(a, row, first, ahead, 4, kind); break;
    case 5: float_tile(a, row, first, ahead, 5, kind); break;
#endif
    default: float_tile(a, row, first, ahead, FLOAT_TILE_TOKENS, kind);
    }
}

KERNEL_PART void matmul_float(const matmul_args *a, float_kind kind)
{
    assert(a->cols % 32 == 0);
    for (int block = 0; block < a->tokens; block += FLOAT_TOKEN_BLOCK) {
        int end = min_int(block + FLOAT_TOKEN_BLOCK, a->tokens);
        for (int row = 0; row < a->rows; row += FLOAT_TILE_ROWS) {
            int next = row + FLOAT_TILE_ROWS;
            uintptr_t ahead =
                (uintptr_t)(next < a->rows ? a->weights + (size_t)next * a->row_bytes : a->upcoming);
            /* Only the rows' first tile prefetches the next rows. */
            for (int first = block; first < end; first += FLOAT_TILE_TOKENS, ahead = 0)
                run_float_tile(a, row, first, ahead, end - first, kind);
        }
    }
}

static inline void matmul_f32(const matmul_args *a)
{
    matmul_float(a, FLOAT_F32);
}

static inline void matmul_f16(const matmul_args *a)
{
    matmul_float(a, FLOAT_F16);
}

static inline void matmul_bf16(const matmul_args *a)
{
    matmul_float(a, FLOAT_BF16);
}

static inline void fill_matmul_float(kernels *k)
{
    k->matmul[TYPE_F32].run = matmul_f32;
    k->matmul[TYPE_F16].run = matmul_f16;
    k->matmul[TYPE_BF16].run = matmul_bf16;
}
