/* attend.h - one page of attention, as two small matrix products around a softmax. */
#pragma once

#include "base/half.h"
#include "base/numbers.h"
#include "kernels/kernels.h"
#include "kernels/simd/vector.h"

#include <math.h>

#define SUM_STRIDE (sizeof(attention_sum) / sizeof(float))

/* out[query][width] (+)= left[query][depth] * right[depth][width], where `right` is half of a page. */
typedef struct {
    float *out;
    const float *left;
    const uint16_t *right;
    uintptr_t ahead; /* half a page to prefetch, or 0 */
} page_product;

/* Scores are queries times keys. With `weighted_values`, the product is weights times values, accumulated. */
KERNEL_PART void fixed_page_product(page_product p, int queries, bool weighted_values)
{
    size_t width = weighted_values ? HEAD_SIZE : KV_PAGE, depth = weighted_values ? KV_PAGE : HEAD_SIZE;
    size_t out_stride = weighted_values ? SUM_STRIDE : KV_PAGE;
    for (size_t col = 0; col < width; col += 2 * (size_t)LANES) {
        vf sums[ATTEND_TILE_QUERIES][2];
        UNROLLED
        for (size_t q = 0; q < (size_t)queries; q++) {
            sums[q][0] = weighted_values ? vf_load(p.out + q * out_stride + col) : vf_set(0);
            sums[q][1] = weighted_values ? vf_load(p.out + q * out_stride + col + LANES) : vf_set(0);
        }
        for (size_t i = 0; i < depth; i++) {
            vf low = vf_load_f16(p.right + i * width + col),
               high = vf_load_f16(p.right + i * width + col + LANES);
            if (p.ahead)
                prefetch_far(p.ahead + (col * depth + i * 2 * LANES) * sizeof *p.right);
            UNROLLED
            for (size_t q = 0; q < (size_t)queries; q++) {
                vf factor = vf_set(p.left[q * depth + i]);
                sums[q][0] = vf_fma(factor, low, sums[q][0]);
                sums[q][1] = vf_fma(factor, high, sums[q][1]);
            }
        }
        UNROLLED
        for (size_t q = 0; q < (size_t)queries; q++) {
            vf_store(p.out + q * out_stride + col, sums[q][0]);
            vf_store(p.out + q * out_stride + col + LANES, sums[q][1]);
        }
    }
}

/* The tile sizes include Laguna's query groups of 6, 8 and 9, so that decode passes over a page once. */
KERNEL_PART void run_page_product(page_product p, int queries, bool weighted_values)
{
    while (queries > 0) {
        int tile;
        if (queries >= ATTEND_TILE_QUERIES)
            fixed_page_product(p, tile = ATTEND_TILE_QUERIES, weighted_values);
#if ATTEND_TILE_QUERIES == 12
        else if (queries >= 9)
            fixed_page_product(p, tile = 9, weighted_values);
        else if (queries == 8)
            fixed_page_product(p, tile = 8, weighted_values);
        else if (queries >= 6)
            fixed_page_product(p, tile = 6, weighted_values);
#endif
        else if (queries >= 4)
            fixed_page_product(p, tile = 4, weighted_values);
        else if (queries == 3)
            fixed_page_product(p, tile = 3, weighted_values);
        else if (queries == 2)
            fixed_page_product(p, tile = 2, weighted_values);
        else
            fixed_page_product(p, tile = 1, weighted_values);
        queries -= tile;
        p.out += (size_t)tile * (weighted_values ? SUM_STRIDE : KV_PAGE);
        p.left += (size_t)tile * (weighted_values ? KV_PAGE : HEAD_SIZE);
        p.ahead = 0;
    }
}

/* Turns one query's scores into weights, and rescales its sum if the peak rose. It sees slots first..last. */
KERNEL_PART void weigh_scores(float *scores, attention_sum *sum, int first, int last)
{
    if (last < 0 || first >= KV_PAGE) {
        memset(scores, 0, KV_PAGE * sizeof *scores);
        return;
    }
    vf seen[KV_PAGE / LANES], peaks = vf_set(sum->peak), total = vf_set(0);
    UNROLLED
    for (int at = 0; at < KV_PAGE; at += LANES) {
        vf x = vf_load(scores + at);
        seen[at / LANES] =
            first > 0 || last < KV_PAGE - 1 ? vf_keep_lanes(x, first - at, last - at, vf_set(-INFINITY)) : x;
        peaks = vf_max(seen[at / LANES], peaks);
    }
    float peak = vf_largest(peaks);
    if (peak > sum->peak) {
        vf shrink = vf_exp(vf_set(sum->peak - peak));
        for (int i = 0; i < HEAD_SIZE; i += LANES)
            vf_store(sum->values + i, vf_load(sum->values + i) * shrink);
        sum->total *= shrink[0];
        sum->peak = peak;
    }
    UNROLLED
    for (int at = 0; at < KV_PAGE; at += LANES) {
        vf weights = vf_exp(seen[at / LANES] - peak);
        vf_store(scores + at, weights);
        total += weights;
    }
    sum->total += vf_sum(total);
}

static void attend(const attend_args *a)
{
    _Alignas(CACHE_LINE) float scores[ATTEND_MAX_QUERIES * KV_PAGE];
    run_page_product((page_product){scores, a->queries, a->sides[KV_KEYS], (uintptr_t)a->upcoming[KV_KEYS]},
                     a->count, false);
    for (int q = 0; q < a->count; q++)
        weigh_scores(scores + (size_t)q * KV_PAGE, &a->sums[q], a->first_seen[q] - a->page_start,
                     a->last_seen[q] - a->page_start);
    run_page_product(
        (page_product){(float *)a->sums, scores, a->sides[KV_VALUES], (uintptr_t)a->upcoming[KV_VALUES]},
        a->count, true);
}

/* LANES values that are adjacent in memory, starting with value `i` of position `slot`. */
KERNEL_PART void expand_vector(uint16_t *out, const kv_quantized *in, int slot, int i, kv_side side,
                               tensor_type type)
{
    int width = type == TYPE_Q8_0 ? HEAD_SIZE : HEAD_SIZE / 2;
    const uint16_t *scales = &in->scales[kv_index(side, slot, i / 32, HEAD_SIZE / 32)];
    vi quants = vi_load_i8(&in->quants[kv_index(side, slot, i % width, width)]);
    if (type == TYPE_Q4_0)
        quants = vi_add32(vi_right32(quants, i / width * 4) & vi_set(15), vi_set(-8));
    vf x = vf_from_int(quants) * (side == KV_KEYS ? vf_load_f16(scales) : vf_set(half_value(*scales)));
    vf_store_f16(out + kv_index(side, slot, i, HEAD_SIZE),
                 vf_min(vf_set(F16_MAX), vf_max(vf_set(-F16_MAX), x)));
}

KERNEL_PART void expand_side(uint16_t *restrict out, const kv_quantized *restrict in, kv_side side,
                             tensor_type type)
{
    for (int i = 0; side == KV_KEYS && i < HEAD_SIZE; i++) {
        UNROLLED
        for (int slot = 0; slot < KV_PAGE; slot += LANES)
            expand_vector(out, in, slot, i, KV_KEYS, type);
    }
    for (int slot = 0; side == KV_VALUES && slot < KV_PAGE; slot++) {
        UNROLLED
        for (int i = 0; i < HEAD_SIZE; i += LANES)
            expand_vector(out, in, slot, i, KV_VALUES, type);
    }
}

static void expand(uint16_t *out, const kv_quantized *in, kv_side side, tensor_type type)
{
    if (type == TYPE_Q8_0)
        expand_side(out, in, side, TYPE_Q8_0);
    else
        expand_side(out, in, side, TYPE_Q4_0);
}

static inline void fill_attention(kernels *k)
{
    k->attend = attend;
    k->expand = expand;
}
