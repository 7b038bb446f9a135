/* matmul_quant.h - the loops around panels and tiles. */
#pragma once

#include "base/numbers.h"
#include "kernels/simd/quant_tile.h"

_Static_assert(sizeof(input_q8_32) == sizeof(input_q8_256), "both input blocks are stepped through alike");

typedef struct {
    const uint8_t *inputs[MATMUL_TOKEN_BLOCK];
    vf sums[MATMUL_TOKEN_BLOCK][PANEL_VECTORS];
    int first, count;
} token_block;

KERNEL_PART void multiply_panel(token_block *b, quant_tile tile, tensor_type type)
{
    for (int t = 0; t < b->count; t += QUANT_TILE_TOKENS, tile.ahead = 0) {
        for (int next = t + QUANT_TILE_TOKENS; next < min_int(t + 2 * QUANT_TILE_TOKENS, b->count); next++) {
            UNROLLED
            for (size_t at = 0; at < sizeof(input_q8_256); at += CACHE_LINE)
                __builtin_prefetch(b->inputs[next] + tile.offset + at);
        }
        tile.inputs = b->inputs + t;
        tile.sums = b->sums + t;
        run_quant_tile(&tile, b->count - t, type);
    }
}

/* Sums whole rows: `rows` of them, at most PANEL_ROWS. */
KERNEL_PART void multiply_rows(const matmul_args *a, token_block *b, const uint8_t *weights, int rows,
                               tensor_type type)
{
    size_t ahead = (size_t)(weights - a->weights) + (size_t)rows * a->row_bytes + PREFETCH_LEAD;
    panel unpacked;
    uint8_t padded[PANEL_ROWS][8 * sizeof(block_q8_0)];
    size_t block_bytes = (size_t)panel_block_bytes(type);
    for (int t = 0; t < b->count; t++)
        b->sums[t][0] = b->sums[t][1] = vf_set(0);
    for (int col = 0; col < a->cols; col += INPUT_BLOCK) {
        size_t block = (size_t)col / INPUT_BLOCK, stride = a->row_bytes;
        const uint8_t *source = weights + block * block_bytes;
        quant_tile tile = {.weights = &unpacked,
                           .offset = block * sizeof(input_q8_256),
                           .groups = min_int(8, (a->cols - col) / 32),
                           .ahead = weights_ahead(a, ahead + block * block_bytes * (size_t)PANEL_ROWS)};
        if (rows < PANEL_ROWS) { /* repeat the last row rather than read past it */
            for (int r = 0; r < PANEL_ROWS; r++)
                memcpy(padded[r], source + (size_t)min_int(r, rows - 1) * stride,
                       block_bytes * (size_t)tile.groups / 8);
            source = padded[0];
            stride = sizeof padded[0];
        }
        panel_unpack(&unpacked, source, stride, tile.ahead, tile.groups, type);
        multiply_panel(b, tile, type);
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

KERNEL_PART void matmul_quant(const matmul_args *a, tensor_type type)
{
#ifdef SWEEP_TOKENS
    if (try_sweep(a, type))
        return;
#endif
    token_block b;
    size_t lead = min_size((size_t)PANEL_ROWS * a->row_bytes + PREFETCH_LEAD, (size_t)a->rows * a->row_bytes);
    for (size_t at = 0; at < lead; at += CACHE_LINE) /* loads, since so many prefetches would be dropped */
        (void)*(const volatile uint8_t *)(a->weights + at);
    for (b.first = 0; b.first < a->tokens; b.first += MATMUL_TOKEN_BLOCK) {
        b.count = min_int(MATMUL_TOKEN_BLOCK, a->tokens - b.first);
        for (int t = 0; t < b.count; t++)
            b.inputs[t] = matmul_input(a, b.first + t);
        for (int row = 0; row < a->rows; row += PANEL_ROWS) {
            const uint8_t *weights = a->weights + (size_t)row * a->row_bytes;
            int rows = min_int(PANEL_ROWS, a->rows - row);
            multiply_rows(a, &b, weights, rows, type);
            write_sums(a, &b, row, rows);
        }
    }
}

static void matmul_q8_0(const matmul_args *a)
{
    matmul_quant(a, TYPE_Q8_0);
}

static void matmul_q4_k(const matmul_args *a)
{
    matmul_quant(a, TYPE_Q4_K);
}

static void matmul_q5_k(const matmul_args *a)
{
    matmul_quant(a, TYPE_Q5_K);
}

static void matmul_q6_k(const matmul_args *a)
{
    matmul_quant(a, TYPE_Q6_K);
}

static inline void fill_matmul_quant(kernels *k)
{
    k->matmul[TYPE_Q8_0].run = matmul_q8_0;
    k->matmul[TYPE_Q4_K].run = matmul_q4_k;
    k->matmul[TYPE_Q5_K].run = matmul_q5_k;
    k->matmul[TYPE_Q6_K].run = matmul_q6_k;
}
