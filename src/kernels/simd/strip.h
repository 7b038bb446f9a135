/* strip.h - products for a few tokens, as when drafts are verified or several replies are written.
 *
 * A strip is LANES rows, with a lane for each. It has a panel's arithmetic, but weights go straight from
 * being unpacked to being multiplied, and all the tokens' sums stay in registers. So the work and the
 * prefetches flow evenly, and the two overlap. */
#pragma once

#include "kernels/simd/quant_tile.h"

#define STRIP_LEAD 4096 /* bytes beyond the strip under way */

typedef struct {
    const uint8_t *inputs[STRIP_TOKENS]; /* each token's input block under way */
    vf sums[STRIP_TOKENS];               /* over the columns so far */
    uintptr_t ahead;                     /* what to prefetch during the 32 columns under way */
} strip;

/* Adds to runs[tokens] the products of columns 4j to 4j + 3 of the block's group `g` of 32. Each group
 * prefetches as many bytes as it reads, spread over its eight calls. */
KERNEL_PART void strip_products(vi *runs, strip *s, vi quants, int g, int j, int tokens, tensor_type type)
{
    size_t share = LANES * block_bytes_of(type) / 8, lines = (share + CACHE_LINE - 1) / CACHE_LINE;
    UNROLLED
    for (size_t line = (size_t)j * lines / 8; line < ((size_t)j + 1) * lines / 8; line++)
        prefetch_far(s->ahead + line * CACHE_LINE);
    s->ahead += j == 7 ? share : 0;
    UNROLLED
    for (int t = 0; t < tokens; t++) {
        const uint8_t *four = s->inputs[t] + 32 * (size_t)g + 4 * (size_t)j;
#ifdef HAS_DOT_FROM_MEMORY
        vi run = vi_add_dot_from_memory(runs[t], quants, four);
#else
        vi run = add_products(runs[t], quants, vi_broadcast(four), type);
#endif
        SETTLE(run);
        runs[t] = run;
    }
}

/* Adds the products of the block's quarter `index`, scaled, to dots[tokens]. It has eight vectors of low
 * nibbles, and then eight of high ones. */
KERNEL_PART void quarter_products(vi *dots, strip *s, const quarter *q, const block_header *header,
                                  size_t index, int tokens, tensor_type type)
{
    vi runs[STRIP_TOKENS] = {0};
    UNROLLED
    for (int at = 0; at < 16; at++) {
        int g = quarter_group(index, at / 8, type), j = at % 8;
        if (j % run_length(type) == 0) {
            UNROLLED
            for (int t = 0; t < tokens; t++)
                runs[t] = k_quant_run_start(s->inputs[t], g, j, type);
        }
        strip_products(runs, s, quarter_quants(q, at / 8, j, type), g, j, tokens, type);
        if ((j + 1) % run_length(type))
            continue;
        UNROLLED
        for (int t = 0; t < tokens; t++)
            dots[t] = add_scaled_run(dots[t], runs[t], header, s->inputs[t], g, j, type);
    }
}

/* Adds one block of each row to the strip's sums. */
KERNEL_PART void k_quant_strip(strip *s, const uint8_t *rows, size_t stride, int tokens, tensor_type type)
{
    block_header header;
    quarter q = {0};
    vi dots[STRIP_TOKENS] = {0};
    read_header(&header, rows, stride, type);
    /* Q6_K's quarters differ, so unrolling them saves branches and copies. With more tokens, the longer code
     * is slower. */
    if (is_centred(type) && tokens <= 2) { /* NOLINT(bugprone-branch-clone) */
        UNROLLED
        for (size_t index = 0; index < 4; index++) {
            read_quarter(&q, rows, stride, index, type);
            quarter_products(dots, s, &q, &header, index, tokens, type);
        }
    } else {
        ROLLED
        for (size_t index = 0; index < 4; index++) {
            read_quarter(&q, rows, stride, index, type);
            quarter_products(dots, s, &q, &header, index, tokens, type);
        }
    }
    UNROLLED
    for (int t = 0; t < tokens; t++)
        s->sums[t] = add_block(s->sums[t], dots[t], &header, (const input_q8_256 *)s->inputs[t], type);
}

KERNEL_PART void q8_0_strip(strip *s, const uint8_t *rows, size_t stride, int tokens)
{
    ROLLED
    for (int g = 0; g < 8; g++, rows += sizeof(block_q8_0)) {
        vi words[8], runs[STRIP_TOKENS];
        load_4_columns(words, rows, stride);
        vf scale = vf_from_low_f16(words[0]);
        load_8_columns(words, rows + offsetof(block_q8_0, quants), stride);
        UNROLLED
        for (int t = 0; t < tokens; t++)
            runs[t] = q8_0_run_start(s->inputs[t], g);
        UNROLLED
        for (int j = 0; j < 8; j++)
            strip_products(runs, s, as_q8_0_quants(words[j]), g, j, tokens, TYPE_Q8_0);
        UNROLLED
        for (int t = 0; t < tokens; t++)
            s->sums[t] = add_q8_0_run(s->sums[t], runs[t], scale, s->inputs[t], g);
    }
}

KERNEL_PART void multiply_strips(const matmul_args *a, int tokens, tensor_type type)
{
    size_t stride = a->row_bytes, block_bytes = block_bytes_of(type);
    size_t ahead = stream_lead(a, LANES * stride + STRIP_LEAD);
    stream_start(a, ahead);
    for (int row = 0; row < a->rows; row += LANES) {
        const uint8_t *rows = a->weights + (size_t)row * stride;
        strip s = {0};
        UNROLLED
        for (int t = 0; t < tokens; t++)
            s.inputs[t] = matmul_input(a, t);
        for (int col = 0; col < a->cols;
             col += INPUT_BLOCK, rows += block_bytes, ahead += LANES * block_bytes) {
            s.ahead = weights_ahead(a, ahead);
            if (type == TYPE_Q8_0)
                q8_0_strip(&s, rows, stride, tokens);
            else
                k_quant_strip(&s, rows, stride, tokens, type);
            UNROLLED
            for (int t = 0; t < tokens; t++)
                s.inputs[t] += input_block_bytes(type);
        }
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            float *out = matmul_output(a, t) + row;
            vf_store(out, a->accumulate ? vf_load(out) + s.sums[t] : s.sums[t]);
        }
    }
}

/* Returns false, and does nothing, for a product that is better left to the panels. */
KERNEL_PART bool try_strips(const matmul_args *a, tensor_type type)
{
    if (a->rows % LANES || a->cols % INPUT_BLOCK || (type == TYPE_Q6_K && a->tokens > Q6_K_STRIP_TOKENS))
        return false;
    _Static_assert(STRIP_TOKENS == 8, "there is a case for each count of tokens");
    switch (a->tokens) {
    case 1: multiply_strips(a, 1, type); return true;
    case 2: multiply_strips(a, 2, type); return true;
    case 3: multiply_strips(a, 3, type); return true;
    case 4: multiply_strips(a, 4, type); return true;
    case 5: multiply_strips(a, 5, type); return true;
    case 6: multiply_strips(a, 6, type); return true;
    case 7: multiply_strips(a, 7, type); return true;
    case 8: multiply_strips(a, 8, type); return true;
    default: return false;
    }
}
