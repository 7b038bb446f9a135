/* attention.cuh - flash attention over pages, for global and window layers and every KV type.
 *
 * A block takes one KV head, a "tile" of one sequence's queries, and one partition of the pages. The query
 * heads that share the KV head are rows of the tile like any others, so a page is read once for all of them.
 * Each page is fetched into registers while the one before it is used, and is then unpacked into shared
 * memory as halves (attend_shared), where every warp reads it with ldmatrix. Scores and sums are f32.
 *
 * - attend_narrow has up to 16 queries, which is at least one row of every published model. All its 4 warps
 *   hold all of them. They divide a page's cells for the scores, exchange those through shared memory, and
 *   then divide the head's values.
 * - attend_wide has up to 128 queries, 16 for each of its 8 warps, and nothing is exchanged.
 *
 * In both, quad g has queries g and g + 8 of its warp's 16. Its member t has cells 2t and 2t + 1 of every 8
 * for the scores, and likewise values 2t and 2t + 1 of every 8 for the sums.
 *
 * Page p belongs to partition p % partitions, however long the sequence is. So a launch is the same at any
 * depth, and a query's arithmetic is the same in either kernel, whatever else is in its tile.
 *
 * Grid: x is partition * kv_heads + KV head; y is a tile, counting from the last, which sees the most pages
 * and so should start first; z is a sequence's run of rows. */
#pragma once

#include "device/cuda/kernels/kv.cuh"
#include "device/cuda/kernels/pack.cuh"

/* A peak below any score. It is finite, so that subtracting it from itself gives 0 and not NaN. Hidden cells
 * score twice this, and so weigh 0 even while a query has seen no other. */
#define NO_PEAK (-1e30f)
/* Halves for each query in shared memory, with padding against bank conflicts. */
#define QUERY_STRIDE (HEAD + 8)
/* log2(e) / sqrt(HEAD): the usual scale of scores, and the change of base that lets softmax use exp2f. */
#define SCORE_SCALE (1.44269504f / 11.3137085f)

static_assert(sizeof(uint16_t) * WIDE_QUERIES * QUERY_STRIDE <= sizeof(page_shared),
              "a tile's queries fit where its pages will be");

/* A block's queries, numbered through the step for one KV head: query q is in row q / group, and is head q %
 * group of those that share the KV head. */
typedef struct {
    int first, count;
} query_tile;

/* The tile's count is zero or negative if this sequence has fewer tiles than the step's longest. */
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

/* Norms, rotates and scales the tile's queries into `out`, which is [queries][QUERY_STRIDE] in shared
 * memory. Eight lanes take a query, and each lane two adjacent values of every 16. The last query is
 * repeated to fill a warp's 16. */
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
        float gain = rsqrtf(sum_over(squares, 8) / HEAD + s->epsilon) * SCORE_SCALE;
        UNROLL
        for (int k = 0; k < 16; k += 2)
            *(uint32_t *)(out + q * QUERY_STRIDE + first + k * 8) =
                to_halves(values[k] * gain, values[k + 1] * gain);
    }
}

/* The address that this lane gives to load_matrices, for the 16x16 halves of `tile` that start at
 * `line` and `column`. */
DEVICE const uint16_t *corner(const uint16_t *tile, int stride, int line, int column)
{
    return tile + (line + lane_index() % 16) * stride + column + lane_index() / 16 * 8;
}

/* sums[n] += A B for each n below `count`, which is even. A is `a`, and B is 16 lines of `tile` from `line`
 * on, in the 8 columns from column + 8n on. */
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
    uint4 queries[HEAD / 16];  /* as the tensor cores' A, for each 16 of a head's values */
    float values[HEAD / 8][4]; /* weighted sums, for each 8 values; a narrow block's warp uses a quarter */
    float peaks[2], totals[2]; /* as in partition_sum, but a total is of this lane's cells only */
    int positions[2];
} softmax_state;

/* Fills `scores`, [PAGE / 8][4], from the keys in shared memory. In a narrow block each warp computes a
 * quarter of them and gets the rest from the others, so all its threads must call this together. */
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

/* One page of the online softmax, for the lane's query `which` (0 or 1): hides the cells that it may not see,
 * replaces the scores by weights, and rescales what it has summed so far to the new peak. */
DEVICE void weigh_scores(softmax_state *s, float (*scores)[4], int which, int page, int window,
                         int value_tiles)
{
    /* How far this lane's first cell lies before the query. A later cell's age is negative, and so as an
     * unsigned number it fails the same test as one that has left the window. */
    int age = s->positions[which] - page * PAGE - 2 * quad_member();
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
        *score = exp2f(*score - peak);
        total += *score;
    }
    UNROLL
    for (int i = 0; i < 2 * value_tiles; i++)
        s->values[i / 2][2 * which + i % 2] *= kept;
    s->peaks[which] = peak;
    s->totals[which] = total;
}

/* How many runs of 8 of the head's values a warp sums. The next function gives its first value. */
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
    for (int k = 0; k < PAGE / 16; k++) {
        /* A lane's results for two runs of 8 cells are just what it must hold of an A that is 16 deep, so the
         * weights stay in their registers. */
        const float *left = scores[2 * k], *right = scores[2 * k + 1];
        uint4 weights = make_uint4(to_halves(left[0], left[1]), to_halves(left[2], left[3]),
                                   to_halves(right[0], right[1]), to_halves(right[2], right[3]));
        multiply_tile(s->values, value_tiles_of(narrow), weights, shared->page.values[0], HEAD + 8, 16 * k,
                      first_value_of(narrow));
    }
}

/* Writes the partition_sum of each of the warp's queries, which start at `first_query` in the tile. */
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

    /* Find the first and last page that the tile sees. A partition that has none of them writes nothing, and
     * merge_partitions does not read it. */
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

    /* With one row for each sequence, only the block that has the last page reads the new cell. So that block
     * can store it, and the barrier is all the order that is needed. */
    if (narrow && a->stores && last % a->partitions == partition && warp_index() < 2)
        store_head(&a->store, first_row, kv_head);
    prepare_queries(a, tile, kv_head, shared->page.keys[0], warps);
    __syncthreads();

    /* Start fetching the first page, and meanwhile move the queries from shared memory into registers. */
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

    /* For each page: unpack it into shared memory, start fetching the next, and attend. */
    NO_UNROLL
    for (; page <= last; page += a->partitions) {
        stored = page_of(kv, place, min(page + a->partitions, last), kv_head, false);
        __syncthreads(); /* every warp is done with the page before, or with the queries */
        stash_side(&keys, shared->page.keys[0], kv->types[0], true, lines);
        stash_side(&values, shared->page.values[0], kv->types[1], false, lines);
        __syncthreads();
        /* Turing's smaller products take more registers. So there a wide block has none for the next page's
         * values to wait in, and fetches them only after it has attended. */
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

/* Folds a query's partitions into one softmax, applies the softplus gate, and packs the result for
 * the output matrix.
 *
 * Grid: x is a head, and y a row. A block has a thread for each of the head's values, so a warp has one group
 * to pack. In every warp, lane s finds the weight of the s-th partition that the query sees, and shares it by
 * shuffles, so no shared memory is needed. */
DEVICE void merge_partitions(const merge_args *a)
{
    int head = (int)blockIdx.x, row = (int)blockIdx.y, position = a->places[row].position;
    int first = first_page_seen(position, a->window), count = min(position / PAGE - first + 1, a->partitions);
    size_t query = (size_t)row * (size_t)a->heads + (size_t)head;
    const partition_sum *sums = a->sums + query * (size_t)a->partitions;
    const partition_sum *own = sums + (first + min(lane_index(), count - 1)) % a->partitions;
    float weight = exp2f(own->peak - largest_over(own->peak, WARP)), value = 0;
    float total = sum_over(lane_index() < count ? weight * own->total : 0, WARP);
    int partition = first % a->partitions;
    for (int s = 0; s < count; s++) {
        value += __shfl_sync(ALL_LANES, weight, s) * sums[partition].values[thread_index()];
        partition = partition + 1 < a->partitions ? partition + 1 : 0;
    }
    float gate = a->gates[a->gate_per_value ? query * HEAD + (size_t)thread_index() : query];
    float softplus = gate > 20 ? gate : log1pf(expf(gate)); /* past 20 the two are the same float */
    pack_group(&a->out, row, head * (HEAD / GROUP) + warp_index(), value / total * softplus);
}
