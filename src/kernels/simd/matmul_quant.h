/* matmul_quant.h - products with quantized weights: the loops around panels and tiles, and the choice of
 * a method.
 *
 *     for each block of MATMUL_TOKEN_BLOCK tokens
 *         for each PANEL_ROWS rows
 *             for each INPUT_BLOCK columns
 *                 unpack a panel, and multiply it by the tokens, a tile at a time
 *             write those rows' sums
 *
 * So unpacking is paid once for all the tokens. With few tokens that still costs too much, and x86 has strips
 * and sweeps instead. */
#pragma once

#include "base/numbers.h"
#include "kernels/simd/quant_tile.h"
#include "kernels/simd/unpack_coded.h"
#ifdef STRIP_TOKENS
#include "kernels/simd/strip.h"
#endif

#include <assert.h>

/* The tokens that share each panel. */
typedef struct {
    const uint8_t *inputs[MATMUL_TOKEN_BLOCK];  /* [count] packed rows */
    vf sums[MATMUL_TOKEN_BLOCK][PANEL_VECTORS]; /* [count] so far, with a lane for each row */
    int first, count;                           /* among the call's tokens */
} token_block;

/* The stream keeps this many bytes beyond the panel's rows. Zen 4 needed 12 KiB for all of its bandwidth. */
#define PANEL_LEAD 16384
/* The stream fetches a panel's worth of bytes for each panel, spread evenly over its unpacking and its first
 * STREAMING_TOKENS tokens. Unpacking counts as this many tokens, since it takes about as long. */
#define UNPACKING_TOKENS 3
#define STREAMING_TOKENS 24

/* Multiplies the unpacked panel by all the tokens. In each slice, the stream goes on by `pace` bytes for each
 * token of the tile. The next tile's inputs are prefetched too, since a list of tokens may lie anywhere. */
KERNEL_PART void multiply_panel(token_block *b, quant_tile tile, size_t pace, tensor_type type)
{
    int per_tile = tile_tokens(type);
    for (int t = 0; t < b->count; t += per_tile) {
        tile.ahead->slice_bytes = t < STREAMING_TOKENS ? pace * (size_t)min_int(b->count - t, per_tile) : 0;
        for (int next = t + per_tile; next < min_int(t + 2 * per_tile, b->count); next++) {
            UNROLLED
            for (size_t at = 0; at < input_bytes_read(type); at += CACHE_LINE)
                __builtin_prefetch(b->inputs[next] + tile.offset + at);
        }
        tile.inputs = b->inputs + t;
        tile.sums = b->sums + t;
        run_quant_tile(&tile, b->count - t, type);
    }
}

/* Fills a whole panel, LANES rows at a time. For a coded type, `type` only stands for its kind, and `a` has
 * the real one. */
KERNEL_PART void unpack_panel(unpacking u, const matmul_args *a, tensor_type type)
{
    ROLLED
    for (; u.vector < PANEL_VECTORS; u.vector++, u.rows += LANES * u.stride) {
        OPAQUE(u.rows);
        if (is_coded(type))
            unpack_coded(u, a);
        else if (type == TYPE_Q8_0)
            unpack_q8_0(&u);
        else if (type == TYPE_NVFP4)
            unpack_nvfp4(&u);
        else
            unpack_k_quant(&u, type);
#if USE_MATRIX
        for (int j = 0; j < 8 * u.groups; j += 2)
            pair_rows(&u.out->quants[j][u.vector], &u.out->quants[j + 1][u.vector]);
#endif
    }
}

/* Q4_1 and Q5_1: a group's minimum times the sum of its inputs, which Q8_0's tile has left out. */
KERNEL_APART void add_minimums(token_block *b, const quant_tile *tile)
{
    for (int t = 0; t < b->count; t++) {
        const input_q8_32 *x = (const input_q8_32 *)(b->inputs[t] + tile->offset);
        for (int g = 0; g < tile->groups; g++) {
            vf total = vf_set((float)x->offsets[g] * (-1.0f / 128) * x->scales[g]);
            for (int v = 0; v < PANEL_VECTORS; v++)
                b->sums[t][v] =
                    vf_fma((vf)tile->weights->headers[v].group_scales[8 + g], total, b->sums[t][v]);
        }
    }
}

/* Sets b->sums from whole rows of weights: `rows` of them, at most PANEL_ROWS. */
KERNEL_PART void multiply_rows(const matmul_args *a, token_block *b, const uint8_t *weights, int rows,
                               tensor_type type)
{
    size_t ahead = (size_t)(weights - a->weights) + stream_lead(a, (size_t)rows * a->row_bytes + PANEL_LEAD);
    panel unpacked;
    uint8_t padded[PANEL_ROWS][8 * sizeof(block_q8_0)]; /* Q8_0's blocks are the largest */
    size_t block_bytes =
        is_coded(type) || type == TYPE_NVFP4 ? type_row_bytes(a->type, INPUT_BLOCK) : block_bytes_of(type);
    /* Unpacking and each tile both have 8 slices. */
    size_t pace = (size_t)divide_up(PANEL_ROWS * (int)block_bytes,
                                    8 * (UNPACKING_TOKENS + min_int(b->count, STREAMING_TOKENS)));
    for (int t = 0; t < b->count; t++)
        b->sums[t][0] = b->sums[t][1] = vf_set(0);
    for (int col = 0; col < a->cols; col += INPUT_BLOCK) {
        size_t block = (size_t)col / INPUT_BLOCK, stride = a->row_bytes;
        const uint8_t *source = weights + block * block_bytes;
        stream next = {weights_ahead(a, ahead + block * block_bytes * (size_t)PANEL_ROWS),
                       UNPACKING_TOKENS * pace};
        quant_tile tile = {.weights = &unpacked,
                           .offset = block * input_block_bytes(type),
                           .groups = min_int(8, (a->cols - col) / 32),
                           .ahead = &next};
        if (rows < PANEL_ROWS) { /* repeat the last row rather than read past it */
            for (int r = 0; r < PANEL_ROWS; r++)
                memcpy(padded[r], source + (size_t)min_int(r, rows - 1) * stride,
                       block_bytes * (size_t)tile.groups / 8);
            source = padded[0];
            stride = sizeof padded[0];
        }
        unpack_panel((unpacking){&unpacked, 0, source, stride, tile.groups, &next}, a, type);
        /* Of the types that IQ2_S stands for, Q2_K and Q3_K have quants so small that longer runs fit. */
        if (!USE_DOT && type == TYPE_IQ2_S && !coded_levels(a->type))
            multiply_panel(b, tile, pace, TYPE_Q3_K);
        else
            multiply_panel(b, tile, pace, is_coded(type) && !has_groups_of_16(type) ? TYPE_Q8_0 : type);
        if (type == TYPE_IQ4_NL && has_minimums_of_32(a->type))
            add_minimums(b, &tile);
    }
}

/* Writes the sums of `rows` rows, from the call's row `row`, to each token's output. */
KERNEL_PART void write_sums(const matmul_args *a, const token_block *b, int row, int rows)
{
    for (int t = 0; t < b->count; t++) {
        float *out = matmul_output(a, b->first + t) + row;
        if (rows == PANEL_ROWS)
            for (int v = 0; v < PANEL_VECTORS; v++, out += LANES)
                vf_store(out, a->accumulate ? vf_load(out) + b->sums[t][v] : b->sums[t][v]);
        else
            for (int r = 0; r < rows; r++) {
                float sum = b->sums[t][r / LANES][r % LANES];
                out[r] = a->accumulate ? out[r] + sum : sum;
            }
    }
}

KERNEL_PART void multiply_panels(const matmul_args *a, tensor_type type)
{
    assert(a->cols % 32 == 0);
    token_block b;
    stream_start(a, stream_lead(a, (size_t)PANEL_ROWS * a->row_bytes + PANEL_LEAD));
    for (b.first = 0; b.first < a->tokens; b.first += MATMUL_TOKEN_BLOCK) {
        b.count = min_int(MATMUL_TOKEN_BLOCK, a->tokens - b.first);
        for (int t = 0; t < b.count; t++)
            b.inputs[t] = matmul_input(a, b.first + t);
        for (int row = 0; row < a->rows; row += PANEL_ROWS) {
            const uint8_t *weights = a->weights + (size_t)row * a->row_bytes;
            int rows = min_int(PANEL_ROWS, a->rows - row);
            multiply_rows(a, &b, weights, rows, type);
            for (int i = 0; type == TYPE_NVFP4 && a->scale && i < b.count * PANEL_VECTORS; i++)
                b.sums[i / PANEL_VECTORS][i % PANEL_VECTORS] *= *a->scale;
            write_sums(a, &b, row, rows);
        }
    }
}

/* An instruction set that has no sweeps or no strips declines every product. */
#ifndef HAS_SWEEP
#define try_sweep(a, type) false
#endif
#ifndef STRIP_TOKENS
#define try_strips(a, type) false
#endif

/* Defines matmul_q8_0, matmul_q4_k, matmul_q5_k or matmul_q6_k. Each tries a sweep, then strips, and then
 * falls back on panels. All three give the same bits. */
#define DEFINE_MATMUL(name, type)                                                                            \
    KERNEL_APART bool swept_##name(__attribute__((unused)) const matmul_args *a)                             \
    {                                                                                                        \
        return try_sweep(a, type);                                                                           \
    }                                                                                                        \
    KERNEL_APART bool in_strips_##name(__attribute__((unused)) const matmul_args *a)                         \
    {                                                                                                        \
        return try_strips(a, type);                                                                          \
    }                                                                                                        \
    static void matmul_##name(const matmul_args *a)                                                          \
    {                                                                                                        \
        if (!swept_##name(a) && !in_strips_##name(a))                                                        \
            multiply_panels(a, type);                                                                        \
    }

DEFINE_MATMUL(q8_0, TYPE_Q8_0)
DEFINE_MATMUL(q4_k, TYPE_Q4_K)
DEFINE_MATMUL(q5_k, TYPE_Q5_K)
DEFINE_MATMUL(q6_k, TYPE_Q6_K)

static void matmul_nvfp4(const matmul_args *a)
{
    multiply_panels(a, TYPE_NVFP4);
}

/* The coded types have two kinds of arithmetic, and the type with the widest levels stands for each: IQ2_S
 * for a K-quant's, and IQ4_NL for Q8_0's. So the loops are compiled twice, and only the unpacker goes by the
 * real type. */
static void matmul_coded(const matmul_args *a)
{
    if (has_groups_of_16(a->type))
        multiply_panels(a, TYPE_IQ2_S);
    else
        multiply_panels(a, TYPE_IQ4_NL);
}

static inline void fill_matmul_quant(kernels *k)
{
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
        if (is_coded(type))
            k->matmul[type].run = matmul_coded;
    k->matmul[TYPE_Q8_0].run = matmul_q8_0;
    k->matmul[TYPE_Q4_K].run = matmul_q4_k;
    k->matmul[TYPE_Q5_K].run = matmul_q5_k;
    k->matmul[TYPE_Q6_K].run = matmul_q6_k;
    k->matmul[TYPE_NVFP4].run = matmul_nvfp4;
}
