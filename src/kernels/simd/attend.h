/* attend.h - one page of attention, as two small matrix products around a softmax.
 *
 *     scores[queries][KV_PAGE]  = queries * keys
 *     weights                   = exp(scores - peak), in place, and 0 where a query does not see the cell
 *     sums[queries][HEAD_SIZE] += weights * values
 *
 * Both products cover the whole page, so they need no masks. portable/attention.c has the twin, which
 * rescales its sums at every cell and so agrees only to within rounding. */
#pragma once

#include "kernels/simd/page_quantized.h"

#include <assert.h>
#include <math.h>

/* Multiplies one side for a tile of `queries`, and returns that number. `widened` is NULL for a side
 * in f16. */
KERNEL_PART int multiply_tile(page_tile t, const widened_side *widened, int queries, kv_side side)
{
    if (!widened)
        f16_page_tile(t, queries, side);
    else if (side == KV_KEYS)
        quantized_key_tile(t, widened, queries);
    else
        quantized_value_tile(t, widened, queries);
    return queries;
}

/* One of the two products, for all the queries, in the largest tiles that fit. With 32 registers the
 * sizes include Laguna's query groups of 6, 8 and 9, so that decode reads a page once. Only the first
 * tile prefetches. */
KERNEL_PART void multiply_side(const attend_args *a, float (*scores)[KV_PAGE], kv_side side)
{
    widened_side room, *widened = a->types[side] == TYPE_F16 ? NULL : &room;
    if (widened)
        widen_side(widened, a->sides[side], side, a->types[side]);
    page_tile t = {a, scores, 0, (uintptr_t)a->upcoming[side]};
    while (t.first < a->count) {
        int queries = a->count - t.first, done;
        if (queries >= ATTEND_TILE_QUERIES)
            done = multiply_tile(t, widened, ATTEND_TILE_QUERIES, side);
#if ATTEND_TILE_QUERIES == 12
        else if (queries >= 9)
            done = multiply_tile(t, widened, 9, side);
        else if (queries == 8)
            done = multiply_tile(t, widened, 8, side);
        else if (queries >= 6)
            done = multiply_tile(t, widened, 6, side);
#endif
        else if (queries >= 4)
            done = multiply_tile(t, widened, 4, side);
        else if (queries == 3)
            done = multiply_tile(t, widened, 3, side);
        else if (queries == 2)
            done = multiply_tile(t, widened, 2, side);
        else
            done = multiply_tile(t, widened, 1, side);
        t.first += done;
        t.scores += done;
        t.ahead = 0;
    }
}

/* Turns one query's scores[KV_PAGE] into weights, adds those to its total, and rescales its sum if the peak
 * rose. `scale` is a factor that the scores still lack. The query sees the cells from `first` to `last`,
 * either of which may lie outside the page. */
KERNEL_PART void weigh_scores(float *scores, float scale, attention_sum *sum, int first, int last)
{
    if (last < 0 || first >= KV_PAGE) {
        memset(scores, 0, KV_PAGE * sizeof *scores);
        return;
    }
    vf seen[KV_PAGE / LANES], peaks = vf_set(sum->peak), total = vf_set(0);
    UNROLLED
    for (int at = 0; at < KV_PAGE; at += LANES) {
        vf x = vf_load(scores + at) * scale;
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
    assert(a->count <= ATTEND_MAX_QUERIES);
    _Alignas(CACHE_LINE) float scores[ATTEND_MAX_QUERIES][KV_PAGE];
    multiply_side(a, scores, KV_KEYS);
    for (int q = 0; q < a->count; q++)
        weigh_scores(scores[q], a->types[KV_KEYS] == TYPE_F16 ? 1 : a->rounded[q].scale, &a->sums[q],
                     a->first_seen[q] - a->page_start, a->last_seen[q] - a->page_start);
    multiply_side(a, scores, KV_VALUES);
}

static void merge_attention(attention_sum *totals, const attention_sum *parts, int count)
{
    for (int q = 0; q < count; q++) {
        attention_sum *total = &totals[q];
        const attention_sum *part = &parts[q];
        if (part->total == 0) /* it has no key that this query sees */
            continue;
        float peak = part->peak > total->peak ? part->peak : total->peak;
        vf keep = vf_exp(vf_set(total->peak - peak)), add = vf_exp(vf_set(part->peak - peak));
        total->peak = peak;
        total->total = total->total * keep[0] + part->total * add[0];
        UNROLLED
        for (int i = 0; i < HEAD_SIZE; i += LANES)
            vf_store(total->values + i, vf_load(total->values + i) * keep + vf_load(part->values + i) * add);
    }
}

static inline void fill_attention(kernels *k)
{
    k->merge_attention = merge_attention;
    k->attend = attend;
}
