/* page_f16.h - attention's two products with a side of a page in f16, for a tile of queries.
 *
 * Keys are stored transposed, so both products have the same form: each query has a factor for every row of
 * the side, and sums those rows. A tile keeps two vectors of the side's width for each query in registers, so
 * each stored value is converted once for all its queries. */
#pragma once

#include "kernels/kernels.h"
#include "kernels/simd/vector.h"

/* A few of a call's queries. Queries times keys give `scores`. Those then become weights, which times the
 * values are added to the sums. */
typedef struct {
    const attend_args *args;
    float (*scores)[KV_PAGE]; /* [queries in the tile] */
    int first;                /* the tile's first query, among the call's */
    uintptr_t ahead;          /* a side to prefetch, or 0 */
} page_tile;

/* A side is a matrix [depth][width], and a product sums over its depth. */
KERNEL_PART size_t side_width(kv_side side)
{
    return side == KV_KEYS ? KV_PAGE : HEAD_SIZE;
}

KERNEL_PART size_t side_depth(kv_side side)
{
    return side == KV_KEYS ? HEAD_SIZE : KV_PAGE;
}

/* Where a product goes for one of the tile's queries. `sums` starts at the tile's first. */
KERNEL_PART float *tile_output(page_tile t, attention_sum *sums, size_t query, kv_side side)
{
    return side == KV_KEYS ? t.scores[query] : sums[query].values;
}

KERNEL_PART void f16_page_tile(page_tile t, int queries, kv_side side)
{
    size_t width = side_width(side), depth = side_depth(side);
    const float *left = side == KV_KEYS ? t.args->queries + (size_t)t.first * HEAD_SIZE : (float *)t.scores;
    const uint16_t *right = t.args->sides[side];
    attention_sum *totals = t.args->sums + t.first;
    for (size_t col = 0; col < width; col += 2 * (size_t)LANES) {
        vf sums[ATTEND_TILE_QUERIES][2];
        UNROLLED
        for (size_t q = 0; q < (size_t)queries; q++) {
            sums[q][0] = side == KV_KEYS ? vf_set(0) : vf_load(totals[q].values + col);
            sums[q][1] = side == KV_KEYS ? vf_set(0) : vf_load(totals[q].values + col + LANES);
        }
        for (size_t i = 0; i < depth; i++) {
            vf low = vf_load_f16(right + i * width + col),
               high = vf_load_f16(right + i * width + col + LANES);
            if (t.ahead)
                prefetch_far(t.ahead + (col * depth + i * 2 * LANES) * sizeof *right);
            UNROLLED
            for (size_t q = 0; q < (size_t)queries; q++) {
                vf factor = vf_set(left[q * depth + i]);
                sums[q][0] = vf_fma(factor, low, sums[q][0]);
                sums[q][1] = vf_fma(factor, high, sums[q][1]);
            }
        }
        UNROLLED
        for (size_t q = 0; q < (size_t)queries; q++) {
            vf_store(tile_output(t, totals, q, side) + col, sums[q][0]);
            vf_store(tile_output(t, totals, q, side) + col + LANES, sums[q][1]);
        }
    }
}
