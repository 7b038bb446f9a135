/* quant_tile.h - the arithmetic of one panel against a few tokens.
 *
 * A tile keeps [tokens][PANEL_VECTORS] sums in registers. For each four columns it loads the panel's vectors
 * once, and multiplies them by each token's four quants, broadcast to all lanes. A run is the products that
 * are summed as integers before any scale is applied.
 *
 * There are two kinds of arithmetic. A K-quant's group scales are integers, so its runs are scaled and summed
 * as integers over the whole block, which is converted to float once. Q8_0's are floats, so each run is
 * converted and added on its own. */
#pragma once

#include "kernels/simd/panel.h"

#define QUANT_TILE_TOKENS 6 /* at most */

/* How many tokens a full tile has, which the instruction set's registers decide. */
KERNEL_PART int tile_tokens(tensor_type type)
{
    if (type == TYPE_Q8_0 || type == TYPE_NVFP4)
        return Q8_0_TILE_TOKENS;
    /* NOLINTNEXTLINE(bugprone-branch-clone): equal in some instruction sets */
    return has_groups_of_16(type) ? GROUPS_OF_16_TILE_TOKENS : QUANT_TILE_TOKENS;
}

/* The size of a block in the input format that the type takes. */
KERNEL_PART size_t input_block_bytes(tensor_type type)
{
    return type == TYPE_Q4_K || type == TYPE_Q5_K || has_groups_of_16(type) ? sizeof(input_q8_256)
                                                                            : sizeof(input_q8_32);
}

/* Whether each run starts from the input's `centring`, which takes off Q6_K's offset of 32. The sum is then
 * half as large, so a run twice as long fits 16 bits. */
KERNEL_PART bool is_centred(tensor_type type)
{
    return !USE_DOT && type == TYPE_Q6_K;
}

/* How much of an input block to prefetch. */
KERNEL_PART size_t input_bytes_read(tensor_type type)
{
    return type == TYPE_Q8_0 || type == TYPE_NVFP4 || is_centred(type) ? input_block_bytes(type)
                                                                       : offsetof(input_q8_256, centring);
}

typedef struct {
    const panel *weights;
    const uint8_t *const *inputs; /* [tokens] packed rows */
    size_t offset;                /* in bytes, of the panel's block within an input row */
    vf (*sums)[PANEL_VECTORS];    /* [tokens], to add to */
    int groups;                   /* of 32 columns */
    stream *ahead;                /* advanced by a slice for each group */
} quant_tile;

/* How many vectors of products are summed before a group's scale is applied. With USE_DOT that is the whole
 * group. Without, a run is two sums of 16 bits in each lane, and a vector adds two products to each. So for
 * Q4_K, 8 * 2 * 15 * 127 < 2^15. */
KERNEL_PART int run_length(tensor_type type)
{
    if (USE_DOT)
        return has_groups_of_16(type) ? 4 : 8;
    switch (type) {
    case TYPE_Q4_K: return 8;
    case TYPE_Q5_K:           /* quants up to 31 */
    case TYPE_Q6_K:           /* up to 32 either way, once centred */
    case TYPE_Q3_K: return 4; /* its whole group */
    default: return 1;        /* IQ2's levels are up to 107, with LEVEL_OFFSET */
    }
}

/* What a run starts from, if it begins at vector `j` of the block's group `g` of 32 columns. */
KERNEL_PART vi k_quant_run_start(const uint8_t *input, int g, int j, tensor_type type)
{
    const input_q8_256 *x = (const input_q8_256 *)input;
    return is_centred(type) ? vi_broadcast(x->centring[2 * g + j / 4]) : vi_set(0);
}

/* Adds the products of each lane's four quants with the four inputs. The run has one i32 in each lane, except
 * for a K-quant without USE_DOT, where it has two i16. */
KERNEL_PART vi add_products(vi run, vi quants, vi inputs, tensor_type type)
{
#if USE_DOT
    (void)type;
    return vi_add_dot_u8(run, quants, inputs);
#else
    if (type != TYPE_Q8_0)
        return vi_add16(run, vi_dot_u8_pairs(quants, inputs));
    /* One side must be unsigned, so the weight's sign moves to the input. A pair is then at most 2 * 128 *
     * 127 and cannot saturate. Multiplying by ones widens the pairs to 32 bits. */
    return vi_add_dot_i16(run, vi_dot_u8_pairs(vi_abs8(quants), vi_copy_sign8(inputs, quants)),
                          vi_set(0x10001));
#endif
}

/* Adds to runs[tokens] the products of `length` vectors of the panel's quants, from `first`. in[tokens] are
 * input blocks, and both formats start with their quants. The two special cases set the runs instead, which
 * is the same because theirs start from zero. */
KERNEL_PART void add_run(vi (*runs)[PANEL_VECTORS], const panel *p, const uint8_t *const *in, int first,
                         int length, int tokens, tensor_type type)
{
#ifdef HAS_FULL_Q4_K_RUN
    if (type == TYPE_Q4_K && tokens == QUANT_TILE_TOKENS) {
        full_q4_k_run(runs, p->quants + first, in, 4 * (size_t)first);
        return;
    }
#endif
#if USE_MATRIX
    (void)type;
    matrix_run(runs, p->quants + first, in, 4 * (size_t)first, length, tokens);
#else
    UNROLLED
    for (int j = 0; j < length; j++) {
        vi quants[PANEL_VECTORS] = {p->quants[first + j][0], p->quants[first + j][1]};
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            vi inputs = vi_broadcast(in[t] + 4 * (size_t)first + 4 * (size_t)j);
            UNROLLED
            for (int v = 0; v < PANEL_VECTORS; v++) {
                vi run = add_products(runs[t][v], quants[v], inputs, type);
                PIN(run);
                runs[t][v] = run;
            }
        }
    }
#endif
}

/* Adds a run to a block's integer sum, times its group's scale and the input's shift. The run has the
 * products of vector `j` of the group `g` of 32 columns. Without USE_DOT, the multiplication also adds the
 * run's two halves. */
KERNEL_PART vi add_scaled_run(vi dot, vi run, const block_header *h, const uint8_t *input, int g, int j,
                              tensor_type type)
{
    vi scale = h->group_scales[has_groups_of_16(type) ? 2 * g + j / 4 : g];
    vi scaled = USE_DOT ? vi_mul32(run, scale) : vi_dot_i16_pairs(run, scale);
    dot = vi_add32(dot, vi_left32_each(scaled, vi_set(((const input_q8_256 *)input)->shifts[g])));
    PIN(dot);
    return dot;
}

/* Adds a block to the rows' float sums. `dot` is all its scaled runs, and the minimums are applied here. */
KERNEL_PART vf add_block(vf sum, vi dot, const block_header *h, const input_q8_256 *x, tensor_type type)
{
    if (is_centred(type))
        return vf_fma(block_value(h, dot, vi_set(0), type), vf_set(x->scale), sum);
    const int16_t *input_sums = has_groups_of_16(type) ? x->sums_of_16 : x->sums_of_32;
    vi mins = vi_dot_i16_pairs(h->min_pairs[0], vi_broadcast(input_sums));
    size_t pairs = has_groups_of_16(type) ? 8 : 4;
    UNROLLED
    for (size_t i = 1; i < pairs; i++)
        mins = vi_add_dot_i16(mins, h->min_pairs[i], vi_broadcast(input_sums + 2 * i));
    return vf_fma(block_value(h, dot, mins, type), vf_set(x->scale), sum);
}

/* Adds the block's group `g` of 32 columns, scaled, to dots[tokens]. */
KERNEL_PART void k_quant_group(vi (*dots)[PANEL_VECTORS], const panel *p, const uint8_t *const *in, int g,
                               int tokens, tensor_type type)
{
    int length = run_length(type);
    UNROLLED
    for (int j = 0; j < 8; j += length) {
        vi runs[QUANT_TILE_TOKENS][PANEL_VECTORS];
        UNROLLED
        for (int t = 0; t < tokens; t++)
            runs[t][0] = runs[t][1] = k_quant_run_start(in[t], g, j, type);
        add_run(runs, p, in, 8 * g + j, length, tokens, type);
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            UNROLLED
            for (int v = 0; v < PANEL_VECTORS; v++)
                dots[t][v] = add_scaled_run(dots[t][v], runs[t][v], &p->headers[v], in[t], g, j, type);
        }
    }
}

KERNEL_PART void k_quant_tile(const quant_tile *tile, int tokens, tensor_type type)
{
    const panel *p = tile->weights;
    const uint8_t *in[QUANT_TILE_TOKENS];
    vi dots[QUANT_TILE_TOKENS][PANEL_VECTORS];
    UNROLLED
    for (int t = 0; t < tokens; t++) {
        in[t] = tile->inputs[t] + tile->offset;
        dots[t][0] = dots[t][1] = vi_set(0);
    }
    ROLLED
    for (int g = 0; g < 8; g++) {
        stream_advance(tile->ahead);
        k_quant_group(dots, p, in, g, tokens, type);
    }
    OPAQUE(p); /* or the headers are loaded before the loop, and spilled */
    UNROLLED
    for (int t = 0; t < tokens; t++) {
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++)
            tile->sums[t][v] =
                add_block(tile->sums[t][v], dots[t][v], &p->headers[v], (const input_q8_256 *)in[t], type);
    }
}

/* What the run of group `g` starts from, so as to cancel the 128 that as_q8_0_quants may have added to
 * the weights. */
KERNEL_PART vi q8_0_run_start(const uint8_t *input, int g)
{
    return vi_set(DOT_IS_UNSIGNED ? ((const input_q8_32 *)input)->offsets[g] : 0);
}

KERNEL_PART vf add_q8_0_run(vf sum, vi run, vf scale, const uint8_t *input, int g)
{
    return vf_fma(vf_from_int(run), scale * ((const input_q8_32 *)input)->scales[g], sum);
}

KERNEL_PART void q8_0_tile(const quant_tile *tile, int tokens)
{
    const panel *p = tile->weights;
    const uint8_t *in[QUANT_TILE_TOKENS];
    UNROLLED
    for (int t = 0; t < tokens; t++)
        in[t] = tile->inputs[t] + tile->offset;
    ROLLED
    for (int g = 0; g < tile->groups; g++) {
        vi dots[QUANT_TILE_TOKENS][PANEL_VECTORS];
        stream_advance(tile->ahead);
        UNROLLED
        for (int t = 0; t < tokens; t++)
            dots[t][0] = dots[t][1] = q8_0_run_start(in[t], g);
        add_run(dots, p, in, 8 * g, 8, tokens, TYPE_Q8_0);
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            UNROLLED
            for (int v = 0; v < PANEL_VECTORS; v++)
                tile->sums[t][v] =
                    add_q8_0_run(tile->sums[t][v], dots[t][v], (vf)p->headers[v].group_scales[g], in[t], g);
        }
    }
}

/* As q8_0_run_start, for one half of group `g`. The input has only the offset of the whole group, so
 * the first half's is found by multiplying its inputs by weights of zero, and the second half's is
 * what remains. */
KERNEL_PART vi half_run_start(const uint8_t *input, int g, int half)
{
    vi first = vi_set(0);
    UNROLLED
    for (size_t j = 0; DOT_IS_UNSIGNED && j < 4; j++)
        first = add_products(first, as_q8_0_quants(vi_set(0)), vi_broadcast(input + 32 * (size_t)g + 4 * j),
                             TYPE_Q8_0);
    return half ? vi_add32(q8_0_run_start(input, g), first) : vi_sub32(vi_set(0), first);
}

/* Q8_0's arithmetic, with a scale for every 16 weights. Those span too wide a range to be summed as integers,
 * as a K-quant's are. */
KERNEL_PART void nvfp4_tile(const quant_tile *tile, int tokens)
{
    const panel *p = tile->weights;
    const uint8_t *in[QUANT_TILE_TOKENS];
    UNROLLED
    for (int t = 0; t < tokens; t++)
        in[t] = tile->inputs[t] + tile->offset;
    ROLLED
    for (int g = 0; g < tile->groups; g++) {
        stream_advance(tile->ahead);
        UNROLLED
        for (int half = 0; half < 2; half++) {
            vi dots[QUANT_TILE_TOKENS][PANEL_VECTORS];
            UNROLLED
            for (int t = 0; t < tokens; t++)
                dots[t][0] = dots[t][1] = half_run_start(in[t], g, half);
            add_run(dots, p, in, 8 * g + 4 * half, 4, tokens, TYPE_Q8_0);
            UNROLLED
            for (int t = 0; t < tokens; t++) {
                UNROLLED
                for (int v = 0; v < PANEL_VECTORS; v++)
                    tile->sums[t][v] = add_q8_0_run(tile->sums[t][v], dots[t][v],
                                                    (vf)p->headers[v].group_scales[2 * g + half], in[t], g);
            }
        }
    }
}

KERNEL_PART void fixed_quant_tile(const quant_tile *tile, int tokens, tensor_type type)
{
    if (type == TYPE_Q8_0)
        q8_0_tile(tile, tokens);
    else if (type == TYPE_NVFP4)
        nvfp4_tile(tile, tokens);
    else
        k_quant_tile(tile, tokens, type);
}

/* Runs the first of `tokens`, as many as a tile holds. Each case passes a constant, and so is compiled for
 * its own size. */
KERNEL_PART void run_quant_tile(const quant_tile *tile, int tokens, tensor_type type)
{
    switch (tokens < tile_tokens(type) ? tokens : 0) {
    case 1: fixed_quant_tile(tile, 1, type); break;
    case 2: fixed_quant_tile(tile, 2, type); break;
    case 3: fixed_quant_tile(tile, 3, type); break;
    case 4: fixed_quant_tile(tile, 4, type); break;
    case 5: fixed_quant_tile(tile, 5, type); break;
    default: fixed_quant_tile(tile, tile_tokens(type), type);
    }
}
