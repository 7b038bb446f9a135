/* attention.cuh - flash attention over pages, for global and window layers and every KV type.
 *
 * A block takes one KV head, a tile of queries and a partition of the pages. The heads of a group are rows of
 * the tile like any others, so a page is read once for all of them. It waits in registers while the page
 * before it is used, and is unpacked into shared memory as halves. Scores and sums are f32.
 *
 * - Narrow: 16 queries, which is one row of any model. The 4 warps divide a page's cells for the scores,
 *   exchange them, and then divide the head's values.
 * - Wide: 128 queries, which is 16 for each of 8 warps, and nothing is exchanged.
 *
 * Page p belongs to partition p % partitions, however long the sequence is. So a launch is the same at any
 * depth, and a query's arithmetic is the same in either kernel, whatever else is in its tile. Grid: x is a
 * partition and a KV head; y is a tile, the longest first; z is a sequence. */
#pragma once

#include "device/cuda/kernels/kv.cuh"
#include "device/cuda/kernels/pack.cuh"

/* Below any score, and finite so that it can be taken from itself. */
#define NO_PEAK (-1e30f)
#define QUERY_STRIDE (HEAD + 8)

/* A block's queries. Query q is head q % group, of the KV head's group, in row q / group. */
typedef struct {
    int first, count;
} query_tile;

/* Its count is not positive if the sequence has fewer tiles than the longest. */
DEVICE query_tile tile_of_block(const attend_args_on_card *a, bool narrow)
{
    const int size = narrow ? NARROW_QUERIES : WIDE_QUERIES;
    row_run run = a->runs[blockIdx.z];
    int before = (int)(gridDim.y - 1 - blockIdx.y) * size;
    query_tile tile = {run.first * a->group + before, min(run.count * a->group - before, size)};
    return tile;
}

DEVICE int first_page_seen(int position, int window)
{
    return max(position - window + 1, 0) / PAGE;
}

/* Norms, rotates and scales the tile's queries into shared memory, eight lanes to each. Scores come out as
 * powers of 2. Queries past the last repeat it. */
DEVICE void prepare_queries(const attend_args_on_card *a, query_tile tile, int kv_head, uint16_t *out,
                            int warps)
{
    const store_args *s = &a->store;
    NO_UNROLL
    for (int done = 0; done < (tile.count + 15) / 16 * 16; done += warps * 4) {
        int q = done + thread_index() / 8, query = tile.first + min(q, tile.count - 1),
            row = query / a->group;
        int first = thread_index() % 8 * 2,
            head = (row * s->kv.kv_heads + kv_head) * a->group + query % a->group;
        const float *raw = a->queries + (size_t)head * HEAD;
        float values[16], squares = 0;
        UNROLL
        for (int k = 0; k < 16; k++) {
            int i = first + k / 2 * 16 + k % 2;
            values[k] = rotated(raw, a->query_norm, s->angles + row * HEAD, s->pairs, i);
            squares += raw[i] * raw[i];
        }
        float gain = rsqrtf(sum_over(squares, 8) / HEAD + s->epsilon) * (1.44269504f / 11.3137085f);
        UNROLL
        for (int k = 0; k < 16; k += 2)
            *(uint32_t *)(out + q * QUERY_STRIDE + first + k * 8) =
                to_halves(values[k] * gain, values[k + 1] * gain);
    }
}

/* The address that this lane gives for a 16x16 corner of a tile of halves. */
DEVICE const uint16_t *corner(const uint16_t *tile, int stride, int line, int column)
{
    return tile + (line + lane_index() % 16) * stride + column + lane_index() / 16 * 8;
}

/* sums[n] += a times 16 lines of the tile, for `count` runs of 8 columns from `column` on. */
DEVICE void multiply_tile(float (*sums)[4], int count, uint4 a, const uint16_t *tile, int stride, int line,
                          int column)
{
    UNROLL
    for (int n = 0; n < count; n += 2) {
        uint4 b = load_matrices_transposed(corner(tile, stride, line, column + 8 * n));
        mma_halves(sums[n], a, make_uint2(b.x, b.y));
        mma_halves(sums[n + 1], a, make_uint2(b.z, b.w));
    }
}

/* What a lane knows of its two queries, g and g + 8 of its warp's 16. */
typedef struct {
    uint4 queries[HEAD / 16];
    float values[HEAD / 8][4]; /* a narrow block's warp has only a quarter of them */
    float peaks[2], totals[2]; /* a total is of this lane's cells only */
    int positions[2];
} softmax_state;

DEVICE void score_page(bool narrow, const softmax_state *s, attend_shared *shared, float (*scores)[4])
{
    const int count = narrow ? PAGE / 8 / NARROW_WARPS : PAGE / 8, first = narrow ? warp_index() * count : 0;
    UNROLL
    for (int i = 0; i < 4 * count; i++)
        scores[i / 4][i % 4] = 0;
    UNROLL
    for (int k = 0; k < HEAD / 16; k++)
        multiply_tile(scores, count, s->queries[k], shared->page.keys[0], PAGE + 8, 16 * k, 8 * first);
    if (!narrow)
        return;
    UNROLL
    for (int n = 0; n < count; n++)
        *(float4 *)shared->scores[first + n][lane_index()] =
            make_float4(scores[n][0], scores[n][1], scores[n][2], scores[n][3]);
    __syncthreads();
    UNROLL
    for (int n = 0; n < PAGE / 8; n++) {
        float4 four = *(const float4 *)shared->scores[n][lane_index()];
        scores[n][0] = four.x;
        scores[n][1] = four.y;
        scores[n][2] = four.z;
        scores[n][3] = four.w;
    }
}

/* Turns one query's scores into weights, and rescales what it has summed so far. */
DEVICE void weigh_scores(softmax_state *s, float (*scores)[4], int which, int page, int window,
                         int value_tiles)
{
    int age = s->positions[which] - page * PAGE - 2 * quad_member(); /* of this lane's first cell */
    float peak = s->peaks[which];
    UNROLL
    for (int i = 0; i < PAGE / 4; i++) {
        float *score = &scores[i / 2][2 * which + i % 2];
        *score = (uint32_t)(age - i / 2 * 8 - i % 2) < (uint32_t)window ? *score : 2 * NO_PEAK;
        peak = fmaxf(peak, *score);
    }
    peak = largest_over(peak, 4);
    float kept = exp2f(s->peaks[which] - peak), total = s->totals[which] * kept;
    UNROLL
    for (int i = 0; i < PAGE / 4; i++) {
        float *score = &scores[i / 2][2 * which + i % 2];
        total += *score = exp2f(*score - peak);
    }
    UNROLL
    for (int i = 0; i < 2 * value_tiles; i++)
        s->values[i / 2][2 * which + i % 2] *= kept;
    s->peaks[which] = peak;
    s->totals[which] = total;
}

DEVICE int value_tiles_of(bool narrow)
{
    return narrow ? HEAD / 8 / NARROW_WARPS : HEAD / 8;
}

DEVICE int first_value_of(bool narrow)
{
    return narrow ? warp_index() * (HEAD / NARROW_WARPS) : 0;
}

DEVICE void attend_page(bool narrow, softmax_state *s, attend_shared *shared, int page, int window)
{
    float scores[PAGE / 8][4];
    score_page(narrow, s, shared, scores);
    weigh_scores(s, scores, 0, page, window, value_tiles_of(narrow));
    weigh_scores(s, scores, 1, page, window, value_tiles_of(narrow));
    UNROLL
    for (int k = 0; k < PAGE / 16; k++) { /* two tiles of results are laid out as one tile of A */
        const float *left = scores[2 * k], *right = scores[2 * k + 1];
        uint4 weights = make_uint4(to_halves(left[0], left[1]), to_halves(left[2], left[3]),
                                   to_halves(right[0], right[1]), to_halves(right[2], right[3]));
        multiply_tile(s->values, value_tiles_of(narrow), weights, shared->page.values[0], HEAD + 8, 16 * k,
                      first_value_of(narrow));
    }
}

DEVICE void write_partition(bool narrow, const attend_args_on_card *a, const softmax_state *s,
                            int first_query, int kv_head, int partition)
{
    query_tile tile = tile_of_block(a, narrow); /* again, rather than keep it in registers */
    UNROLL
    for (int which = 0; which < 2; which++) {
        int q = first_query + quad_index() + 8 * which, query = tile.first + q;
        float total = sum_over(s->totals[which], 4);
        if (q >= tile.count)
            continue;
        int head = (query / a->group * a->store.kv.kv_heads + kv_head) * a->group + query % a->group;
        partition_sum *out = a->sums + (size_t)head * (size_t)a->partitions + partition;
        UNROLL
        for (int n = 0; n < value_tiles_of(narrow); n++)
            *(float2 *)&out->values[first_value_of(narrow) + 8 * n + 2 * quad_member()] =
                make_float2(s->values[n][2 * which], s->values[n][2 * which + 1]);
        if (first_value_of(narrow) == 0 && quad_member() == 0) {
            out->peak = s->peaks[which];
            out->total = total;
        }
    }
}

DEVICE void attend(bool narrow, const attend_args_on_card *a)
{
    attend_shared *shared = (attend_shared *)shared_memory();
    const card_kv *kv = &a->store.kv;
    const int warps = narrow ? NARROW_WARPS : WIDE_WARPS, lines = PAGE * HEAD / 8 / WARP / warps;
    int partition = (int)blockIdx.x / kv->kv_heads, kv_head = (int)blockIdx.x % kv->kv_heads;
    query_tile tile = tile_of_block(a, narrow);
    if (tile.count <= 0)
        return;
    int first_row = tile.first / a->group, last_row = (tile.first + tile.count - 1) / a->group;
    const row_place *place = &a->store.places[first_row];
    int page = first_page_seen(place->position, kv->window),
        last = (place->position + last_row - first_row) / PAGE;
    page += (partition + a->partitions - page % a->partitions) % a->partitions;
    if (page > last)
        return;
    if (narrow && a->stores && last % a->partitions == partition && warp_index() < 2)
        store_head(&a->store, first_row, kv_head);
    prepare_queries(a, tile, kv_head, shared->page.keys[0], warps);
    __syncthreads();

    side_part keys, values;
    const uint8_t *stored = page_of(kv, place, page, kv_head, false);
    fetch_side(&keys, stored, kv->types[0], true, lines);
    fetch_side(&values, stored + kv->values_offset, kv->types[1], false, lines);
    softmax_state s;
    int first_query = narrow ? 0 : 16 * warp_index();
    bool has_queries = narrow || first_query < tile.count;
    UNROLL
    for (int k = 0; k < HEAD / 16; k++)
        s.queries[k] = load_matrices(corner(shared->page.keys[0], QUERY_STRIDE, first_query, 16 * k));
    UNROLL
    for (int i = 0; i < 4 * value_tiles_of(narrow); i++)
        s.values[i / 4][i % 4] = 0;
    UNROLL
    for (int which = 0; which < 2; which++) {
        int query = tile.first + min(first_query + quad_index() + 8 * which, tile.count - 1);
        s.positions[which] = place->position + query / a->group - first_row;
        s.peaks[which] = NO_PEAK;
        s.totals[which] = 0;
    }
    NO_UNROLL
    for (; page <= last; page += a->partitions) {
        stored = page_of(kv, place, min(page + a->partitions, last), kv_head, false);
        __syncthreads();
        stash_side(&keys, shared->page.keys[0], kv->types[0], true, lines);
        stash_side(&values, shared->page.values[0], kv->types[1], false, lines);
        __syncthreads();
        /* Turing's smaller products take more registers, so there a wide tile's values cannot wait in them.
         */
        const bool more = page + a->partitions <= last, values_wait = narrow || !TURING;
        if (more)
            fetch_side(&keys, stored, kv->types[0], true, lines);
        if (more && values_wait)
            fetch_side(&values, stored + kv->values_offset, kv->types[1], false, lines);
        if (has_queries)
            attend_page(narrow, &s, shared, page, kv->window);
        if (!values_wait) {
            side_part next = {0};
            fetch_side(&next, stored + kv->values_offset, kv->types[1], false, lines);
            values = next;
        }
    }
    write_partition(narrow, a, &s, first_query, kv_head, partition);
}

DEVICE void attend_narrow(const attend_args_on_card *a)
{
    attend(true, a);
}

DEVICE void attend_wide(const attend_args_on_card *a)
{
    attend(false, a);
}

/* Folds a query's partitions, applies the softplus gate, and packs the result. Lane s weighs the s-th
 * partition that the query sees. Grid: x is a head, y a row; a thread has one value. */
DEVICE void merge_partitions(const merge_args *a)
{
    int head = (int)blockIdx.x, row = (int)blockIdx.y, position = a->places[row].position;
    int first = first_page_seen(position, a->window), count = min(position / PAGE - first + 1, a->partitions);
    size_t query = (size_t)row * (size_t)a->heads + (size_t)head;
    const partition_sum *sums = a->sums + query * (size_t)a->partitions;
    const partition_sum *own = sums + (first + min(lane_index(), count - 1)) % a->partitions;
    float weight = exp2f(own->peak - largest_over(own->peak, WARP)), value = 0;
    float total = sum_over(lane_index() < count ? weight * own->total : 0, WARP);
    for (int s = 0, partition = first % a->partitions; s < count;
         s++, partition = partition + 1 < a->partitions ? partition + 1 : 0)
        value += __shfl_sync(ALL_LANES, weight, s) * sums[partition].values[thread_index()];
    float gate = a->gates[a->gate_per_value ? query * HEAD + (size_t)thread_index() : query];
    pack_group(&a->out, row, head * (HEAD / GROUP) + warp_index(),
               value / total * (gate > 20 ? gate : log1pf(expf(gate))));
}
