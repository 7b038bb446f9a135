/* quant_tile.h - the arithmetic of one panel against a few tokens. */
#pragma once

#include "kernels/x86/panel.h"

typedef struct {
    const panel *weights;
    const uint8_t *const *inputs; /* [tokens] rows */
    size_t offset;                /* of the panel's block within an input row */
    vf (*sums)[PANEL_VECTORS];    /* [tokens] */
    int groups;                   /* of 32 columns */
    uintptr_t ahead;              /* weights to prefetch; 0 if another tile has done it */
} quant_tile;

/* How many vectors of products are summed before a group's scale is applied. The sums must fit 16 bits:
 * without VNNI each holds two products of a vector, and 8 * 2 * 15 * 127 < 2^15. With it they are
 * 32 bits, and a run is a whole group. */
KERNEL_PART int run_length(tensor_type type)
{
    if (USE_VNNI)
        return type == TYPE_Q6_K ? 4 : 8;
    return type == TYPE_Q4_K ? 8 : type == TYPE_Q5_K ? 4 : 2;
}

KERNEL_PART vi add_products(vi run, bool first, vi quants, vi inputs)
{
#if USE_VNNI
    return vi_add_dot_u8(first ? vi_set(0) : run, quants, inputs);
#else
    return first ? vi_dot_u8_pairs(quants, inputs) : vi_add16(run, vi_dot_u8_pairs(quants, inputs));
#endif
}

/* Adds 32 columns, scaled, to `dots`. */
KERNEL_PART void k_quant_group(vi (*dots)[PANEL_VECTORS], const panel *p, const input_q8_256 *const *in,
                               int g, int tokens, tensor_type type)
{
    vi runs[QUANT_TILE_TOKENS][PANEL_VECTORS] = {0};
    int length = run_length(type);
    UNROLLED
    for (int j = 0; j < 8; j++) {
        vi quants[PANEL_VECTORS] = {p->quants[8 * g + j][0], p->quants[8 * g + j][1]};
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            vi inputs = vi_broadcast(&in[t]->quants[32 * g + 4 * j]);
            UNROLLED
            for (int v = 0; v < PANEL_VECTORS; v++) {
                vi run = add_products(runs[t][v], j % length == 0, quants[v], inputs);
                SETTLE(run);
                runs[t][v] = run;
                if (j % length != length - 1)
                    continue;
                vi scale = p->group_scales[type == TYPE_Q6_K ? 2 * g + j / 4 : g][v];
                vi dot = USE_VNNI ? vi_add32(dots[t][v], vi_mul32(run, scale))
                                                       : vi_add_dot_i16(dots[t][v], run, scale);
                SETTLE(dot);
                dots[t][v] = dot;
            }
        }
    }
}

KERNEL_PART void k_quant_tile(const quant_tile *tile, int tokens, tensor_type type)
{
    const panel *p = tile->weights;
    const input_q8_256 *in[QUANT_TILE_TOKENS];
    vi dots[QUANT_TILE_TOKENS][PANEL_VECTORS];
    UNROLLED
    for (int t = 0; t < tokens; t++) {
        in[t] = (const input_q8_256 *)(tile->inputs[t] + tile->offset);
        dots[t][0] = dots[t][1] = vi_set(0);
    }
    ROLLED
    for (int g = 0; g < 8; g++) {
        if (tile->ahead)
            prefetch_stage(tile->ahead, 8 + g, type);
        k_quant_group(dots, p, in, g, tokens, type);
    }
    UNROLLED
    for (int t = 0; t < tokens; t++) {
        const int16_t *input_sums = type == TYPE_Q6_K ? in[t]->sums_of_16 : in[t]->sums_of_32;
        size_t pairs = type == TYPE_Q6_K ? 8 : 4;
        UNROLLED
        for (int v = 0; v < PANEL_VECTORS; v++) {
            vi mins = vi_dot_i16_pairs(p->min_pairs[0][v], vi_broadcast(input_sums));
            UNROLLED
            for (size_t i = 1; i < pairs; i++)
                mins = vi_add_dot_i16(mins, p->min_pairs[i][v], vi_broadcast(input_sums + 2 * i));
            vf block = vf_fnma(p->min_scale[v], vf_from_int(mins), p->scale[v] * vf_from_int(dots[t][v]));
            tile->sums[t][v] = vf_fma(block, vf_set(in[t]->scale), tile->sums[t][v]);
        }
    }
}

KERNEL_PART vi add_signed_products(vi dot, vi quants, vi inputs)
{
#if USE_VNNI
    return vi_add_dot_u8(dot, quants, inputs);
#else
    /* With the sign moved to the input, a pair is at most 2 * 128 * 127 and cannot saturate. */
    return vi_add_dot_i16(dot, vi_dot_u8_pairs(vi_abs8(quants), vi_copy_sign8(inputs, quants)),
                          vi_set(0x10001));
#endif
}

KERNEL_PART void q8_0_tile(const quant_tile *tile, int tokens)
{
    const panel *p = tile->weights;
    const input_q8_32 *in[QUANT_TILE_TOKENS];
    UNROLLED
    for (int t = 0; t < tokens; t++)
        in[t] = (const input_q8_32 *)(tile->inputs[t] + tile->offset);
    ROLLED
    for (int g = 0; g < tile->groups; g++) {
        vi dots[QUANT_TILE_TOKENS][PANEL_VECTORS];
        if (tile->ahead)
            prefetch_stage(tile->ahead, 8 + g, TYPE_Q8_0);
        UNROLLED
        for (int t = 0; t < tokens; t++)
            dots[t][0] = dots[t][1] = vi_set(USE_VNNI ? in[t]->offsets[g] : 0);
        UNROLLED
        for (int j = 0; j < 8; j++) {
            vi quants[PANEL_VECTORS] = {p->quants[8 * g + j][0], p->quants[8 * g + j][1]};
            UNROLLED
            for (int t = 0; t < tokens; t++) {
                vi inputs = vi_broadcast(&in[t]->quants[32 * g + 4 * j]);
                UNROLLED
                for (int v = 0; v < PANEL_VECTORS; v++) {
                    vi dot = add_signed_products(dots[t][v], quants[v], inputs);
                    SETTLE(dot);
                    dots[t][v] = dot;
                }
            }
        }
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            UNROLLED
            for (int v = 0; v < PANEL_VECTORS; v++)
                tile->sums[t][v] = vf_fma(vf_from_int(dots[t][v]),
                                          (vf)p->group_scales[g][v] * in[t]->scales[g], tile->sums[t][v]);
        }
    }
}

KERNEL_PART void fixed_quant_tile(const quant_tile *tile, int tokens, tensor_type type)
{
    if (type == TYPE_Q8_0)
        q8_0_tile(tile, tokens);
    else
        k_quant_tile(tile, tokens, type);
}

KERNEL_PART void run_quant_tile(const quant_tile *tile, int tokens, tensor_type type)
{
    switch (tokens) {
    case 1: fixed_quant_tile(tile, 1, type); break;
    case 2: fixed_quant_tile(tile, 2, type); break;
    case 3: fixed_quant_tile(tile, 3, type); break;
#if QUANT_TILE_TOKENS == 6
    case 4: fixed_quant_tile(tile, 4, type); break;
    case 5: fixed_quant_tile(tile, 5, type); break;
#endif
    default: fixed_quant_tile(tile, QUANT_TILE_TOKENS, type);
    }
}
