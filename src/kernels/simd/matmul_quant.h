/* matmul_quant.h - the loops around panels and tiles. */
#pragma once

#include "base/numbers.h"
#include "kernels/simd/quant_tile.h"
#include "kernels/simd/unpack_coded.h"
#ifdef STRIP_TOKENS
#include "kernels/simd/strip.h"
#endif

typedef struct {
    const uint8_t *inputs[MATMUL_TOKEN_BLOCK];
    vf sums[MATMUL_TOKEN_BLOCK][PANEL_VECTORS];
    int first, count;
} token_block;

/* The stream keeps this far beyond the panel's rows. Zen 4 needed 12 KiB for all of its bandwidth. */
#define PANEL_LEAD 16384
/* It runs during unpacking, which takes about as long as a few tokens, and during the first tokens. */
#define UNPACKING_TOKENS 3
#define STREAMING_TOKENS 24

/* A stream goes on by `pace` bytes for each token, in each stage. */
KERNEL_PART void multiply_panel(token_block *b, quant_tile tile, size_t pace, tensor_type type)
{
    int step = tile_tokens(type);
    for (int t = 0; t < b->count; t += step) {
        tile.ahead->step = t < STREAMING_TOKENS ? pace * (size_t)min_int(b->count - t, step) : 0;
        for (int next = t + step; next < min_int(t + 2 * step, b->count); next++) {
            UNROLLED
            for (size_t at = 0; at < input_bytes_read(type); at += CACHE_LINE)
                __builtin_prefetch(b->inputs[next] + tile.offset + at);
        }
        tile.inputs = b->inputs + t;
        tile.sums = b->sums + t;
        run_quant_tile(&tile, b->count - t, type);
    }
}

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

/* Sums whole rows: `rows` of them, at most PANEL_ROWS. */
KERNEL_PART void multiply_rows(const matmul_args *a, token_block *b, const uint8_t *weights, int rows,
                               tensor_type type)
{
    size_t ahead = (size_t)(weights - a->weights) + stream_lead(a, (size_t)rows * a->row_bytes + PANEL_LEAD);
    panel unpacked;
    uint8_t padded[PANEL_ROWS][8 * sizeof(block_q8_0)];
    size_t block_bytes =
        is_coded(type) || type == TYPE_NVFP4 ? type_row_bytes(a->type, INPUT_BLOCK) : block_bytes_of(type);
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
        if (!USE_DOT && type == TYPE_IQ2_S && !coded_levels(a->type)) /* Q2_K or Q3_K: longer runs fit */
            multiply_panel(b, tile, pace, TYPE_Q3_K);
        else
            multiply_panel(b, tile, pace, is_coded(type) && !has_groups_of_16(type) ? TYPE_Q8_0 : type);
        if (type == TYPE_IQ4_NL && has_minimums_of_32(a->type))
            add_minimums(b, &tile);
    }
}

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

#ifndef HAS_SWEEP
#define try_sweep(a, type) false
#endif
#ifndef STRIP_TOKENS
#define try_strips(a, type) false
#endif

/* Defines matmul_q4_k and its kin, once for each instruction set: a sweep, else strips, else panels. */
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

/* There are two kinds of arithmetic for coded types, and the one with the widest levels stands for each. */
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
