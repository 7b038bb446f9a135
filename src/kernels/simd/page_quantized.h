/* page_quantized.h - attention's two products with a quantized side, in pairs of 16-bit integers.
 *
 * That is twice the rate of f32. Queries and weights keep 15 bits, so rounding them adds nothing to speak of
 * to the cache's own error. A side is first widened to 16 bits on the stack, once for all the queries; the
 * tiles are then those of page_f16.h.
 *
 * A key's scale covers 32 rows of depth, so it multiplies their integer sum. A value's scale differs with
 * every row of depth, so it is folded into the weights before they are rounded. */
#pragma once

#include "kernels/simd/page_f16.h"
#include "kernels/simd/stream.h"

#define HEAD_GROUPS (HEAD_SIZE / 32)

typedef struct {
    vi pairs[KV_SIDE_VALUES / 2 / LANES];    /* [depth / 2][width] pairs of i16, from vi_pair_bytes */
    vf scales[HEAD_GROUPS][KV_PAGE / LANES]; /* with a lane for each cell */
    vf largest[KV_PAGE / LANES];             /* values only: the largest magnitude among a cell's scales */
    float poison;        /* values only: NaN if a scale is not finite, which rounding would hide; else 0 */
    size_t stored_bytes; /* of the side, for two vectors of pairs; it paces the prefetches */
} widened_side;

/* Fills `pairs` from two stored rows at a time. A q4_0 byte has two values that are half a head apart, so its
 * high nibbles go to the second half of the depth for keys, and of the width for values. Adding 0xfff8 takes
 * off the 8 that is stored with each. */
KERNEL_PART void widen_quants(widened_side *out, const kv_quantized *in, kv_side side, tensor_type type)
{
    size_t width = side_width(side), halves = type == TYPE_Q4_0 ? 2 : 1;
    size_t stored_width = side == KV_KEYS ? width : width / halves;
    size_t second_half = side == KV_KEYS ? sizeof out->pairs / sizeof(vi) / 2 : width / 2 / LANES;
    const uint8_t *row = in->quants;
    ROLLED
    for (vi *pairs = out->pairs; row < in->quants + (size_t)KV_SIDE_VALUES / halves;
         row += 2 * stored_width, pairs += width / LANES) {
        UNROLLED
        for (size_t v = 0; v < stored_width / LANES; v++) {
            vi pair = vi_pair_bytes(row + v * LANES, row + stored_width + v * LANES);
            for (size_t half = 0; type == TYPE_Q4_0 && half < 2; half++)
                pairs[v + half * second_half] =
                    vi_add16(vi_right32(pair, 4 * (int)half) & vi_set(0x000f000f), vi_set((int)0xfff8fff8));
            if (type == TYPE_Q8_0)
                pairs[v] = pair;
        }
    }
    out->stored_bytes = 4 * (size_t)LANES / halves;
}

/* Values' scales are stored as [KV_PAGE][HEAD_GROUPS], and are transposed here so that a lane is a cell. */
KERNEL_PART void widen_value_scales(widened_side *out, const kv_quantized *in)
{
    vf total = vf_set(0);
    for (size_t v = 0; v < KV_PAGE / LANES; v++) {
        vf together[HEAD_GROUPS], largest = vf_set(0);
        vi apart[HEAD_GROUPS];
        UNROLLED
        for (size_t g = 0; g < HEAD_GROUPS; g++)
            together[g] = vf_load_f16(in->scales + (v * HEAD_GROUPS + g) * LANES);
        load_4_columns(apart, (const uint8_t *)together, HEAD_GROUPS * sizeof(float));
        UNROLLED
        for (size_t g = 0; g < HEAD_GROUPS; g++) {
            out->scales[g][v] = (vf)apart[g];
            largest = vf_max(largest, (vf)(apart[g] & vi_set(INT32_MAX)));
            total += (vf)apart[g];
        }
        out->largest[v] = largest;
    }
    out->poison = vf_sum(total) * 0;
}

KERNEL_PART void widen_side(widened_side *out, const kv_quantized *in, kv_side side, tensor_type type)
{
    if (type == TYPE_Q8_0)
        widen_quants(out, in, side, TYPE_Q8_0);
    else
        widen_quants(out, in, side, TYPE_Q4_0);
    if (side == KV_VALUES)
        widen_value_scales(out, in);
    for (size_t g = 0; side == KV_KEYS && g < HEAD_GROUPS; g++)
        for (size_t v = 0; v < KV_PAGE / LANES; v++)
            out->scales[g][v] = vf_load_f16(in->scales + g * KV_PAGE + v * LANES);
}

/* A query's weights times the scales of each group of the values, as scale * quant. Cells that the query does
 * not see have a weight of 0, so they have no effect on the rounding. */
typedef struct {
    _Alignas(CACHE_LINE) int16_t quants[HEAD_GROUPS][KV_PAGE];
    float scale;
} weights_q16;

/* Sets out[queries] from weights[queries], with a scale for each that makes its largest product the
 * largest i16. */
KERNEL_APART void round_weights(weights_q16 *out, float (*weights)[KV_PAGE], int queries,
                                const widened_side *values)
{
    float gains[ATTEND_TILE_QUERIES];
    for (int q = 0; q < queries; q++) {
        vf top = vf_set(0);
        UNROLLED
        for (size_t v = 0; v < KV_PAGE / LANES; v++)
            top = vf_max(vf_load(weights[q] + v * LANES) * values->largest[v], top);
        float largest = vf_largest(top);
        gains[q] = q16_gain(largest);
        out[q].scale = largest * (1.0f / INT16_MAX) + values->poison;
    }
    for (int q = 0; q < queries; q++) {
        UNROLLED
        for (size_t v = 0; v < KV_PAGE / LANES; v += 2) {
            vf low = vf_load(weights[q] + v * LANES) * gains[q],
               high = vf_load(weights[q] + (v + 1) * LANES) * gains[q];
            UNROLLED
            for (size_t g = 0; g < HEAD_GROUPS; g++)
                vi_store_i16(out[q].quants[g] + v * LANES, vf_round(low * values->scales[g][v]),
                             vf_round(high * values->scales[g][v + 1]));
        }
    }
}

/* A stretch of a side's depth, for two vectors of its width. */
typedef struct {
    const vi *right;     /* the widened side's first two vectors */
    const uint8_t *left; /* the first query's factors, [depth] i16 */
    size_t left_stride;  /* bytes to the next query's */
    size_t depth;
} pair_run;

/* Sets dots[queries] to the run's integer sums, and prefetches as many bytes of another side as the run has
 * of this one. */
KERNEL_PART void multiply_pairs(vi (*dots)[2], pair_run run, stream *ahead, int queries, kv_side side)
{
    UNROLLED
    for (int q = 0; q < queries; q++)
        dots[q][0] = dots[q][1] = vi_set(0);
    if (ahead->next) { /* the scales make a side a little longer than its quants */
        prefetch_far(ahead->next);
        prefetch_far(ahead->next + CACHE_LINE);
        ahead->next += run.depth / 8 * LANES;
    }
    ROLLED
    for (size_t i = 0; i < run.depth; i += 2, run.right += side_width(side) / LANES) {
        vi right[2] = {run.right[0], run.right[1]};
        if (ahead->next) {
            prefetch_far(ahead->next);
            ahead->next += ahead->slice_bytes;
        }
        UNROLLED
        for (size_t q = 0; q < (size_t)queries; q++) {
            vi factors = vi_broadcast(run.left + q * run.left_stride + i * sizeof(int16_t));
            UNROLLED
            for (int v = 0; v < 2; v++) {
                vi dot = vi_add_pair_products(dots[q][v], right[v], factors);
                SETTLE(dot);
                dots[q][v] = dot;
            }
        }
    }
}

/* Sets the tile's scores, but for each query's own scale, which weigh_scores applies. */
KERNEL_PART void quantized_key_tile(page_tile t, const widened_side *keys, int queries)
{
    const query_q16 *rounded = t.args->rounded + t.first;
    stream ahead = {t.ahead, keys->stored_bytes};
    for (size_t v = 0; v < KV_PAGE / LANES; v += 2) {
        ROLLED
        for (size_t g = 0; g < HEAD_GROUPS; g++) {
            vi dots[ATTEND_TILE_QUERIES][2];
            pair_run run = {keys->pairs + 16 * g * KV_PAGE / LANES + v,
                            (const uint8_t *)(rounded->quants + 32 * g), sizeof *rounded, 32};
            multiply_pairs(dots, run, &ahead, queries, KV_KEYS);
            UNROLLED
            for (int q = 0; q < queries; q++) {
                UNROLLED
                for (size_t i = 0; i < 2; i++) {
                    float *out = t.scores[q] + (v + i) * LANES;
                    vf dot = vf_from_int(dots[q][i]), scales = keys->scales[g][v + i];
                    vf_store(out, g ? vf_fma(dot, scales, vf_load(out)) : dot * scales);
                }
            }
        }
    }
}

KERNEL_PART void quantized_value_tile(page_tile t, const widened_side *values, int queries)
{
    weights_q16 weights[ATTEND_TILE_QUERIES];
    attention_sum *totals = t.args->sums + t.first;
    stream ahead = {t.ahead, values->stored_bytes};
    round_weights(weights, t.scores, queries, values);
    ROLLED
    for (size_t col = 0; col < HEAD_SIZE; col += 2 * (size_t)LANES) {
        vi dots[ATTEND_TILE_QUERIES][2];
        pair_run run = {values->pairs + col / LANES, (const uint8_t *)weights->quants[col / 32],
                        sizeof *weights, KV_PAGE};
        multiply_pairs(dots, run, &ahead, queries, KV_VALUES);
        UNROLLED
        for (int q = 0; q < queries; q++) {
            UNROLLED
            for (size_t i = 0; i < 2; i++) {
                float *out = totals[q].values + col + i * LANES;
                vf_store(out, vf_fma(vf_from_int(dots[q][i]), vf_set(weights[q].scale), vf_load(out)));
            }
        }
    }
}
