/* many.cuh - the products of a step of more than 16 rows, which are limited by arithmetic.
 *
 * A block of MANY_WARPS warps multiplies 128 rows of weights by up to 64 rows of activations, here called
 * "columns", as they are in B. Those are 64 adjacent rows of the step, or a batch of one expert's pairs, so
 * that one launch runs every expert.
 *
 * - A warp has 32 rows of weights, two bands, to itself. It loads them into registers, and unpacks each group
 *   once for all 64 columns.
 * - A lane has octets of four rows of weights, and 64 sums: four for each band and each tile of 8 columns.
 * - All warps need the same activations, so those pass through shared memory, after the many_columns. There
 *   are two buffers of one chunk for each column, and one is filled while the other is read. At the end the
 *   same memory transposes the results.
 *
 * An expert's last batch is seldom full, so unused columns are skipped, 16 at a time. There is a kernel for
 * each format, since the registers that one needs would crowd the others.
 *
 * Grid: x is 128 rows of weights; y is 64 rows of the step, or a batch. */
#pragma once

#include "device/cuda/kernels/pack.cuh"
#include "device/cuda/kernels/product.cuh"
#include "device/cuda/kernels/routing.cuh"

#define MANY_THREADS (MANY_WARPS * WARP)
#define COLUMN_TILES (MANY_ROWS / 8)
/* How many blocks in succession take the same weights; see multiply_many. */
#define SHARING_BLOCKS 8
/* Floats for one column's results in end_columns, with padding against bank conflicts. */
#define TRANSPOSED_STRIDE (GROUP + 4)

static_assert(MANY_THREADS == 2 * MANY_ROWS, "two threads look up each column");
static_assert(offsetof(many_bytes_shared, staged) == sizeof(many_columns) &&
                  offsetof(many_halves_shared, staged) == sizeof(many_columns),
              "the buffers follow the columns");
static_assert(sizeof(float) * MANY_WARPS * 16 * TRANSPOSED_STRIDE <= sizeof(byte_chunk) * 2 * MANY_ROWS,
              "the buffers have room to transpose the results");

typedef struct {
    float of[2][COLUMN_TILES][4]; /* [band][tile of eight columns] */
} many_sums;

/* Starts copying one chunk of each column into the buffer `to`, in pieces of 16 bytes. `in` is that chunk of
 * the input's row 0, and `sources` has each column's row. */
DEVICE void stage_chunk(int format, uint8_t *to, const uint8_t *in, size_t row_bytes, const int *sources,
                        int columns)
{
    const int pieces = chunk_bytes(format) / 16;
    /* Turing's copies go through registers, and its shared memory holds only one block of these
     * formats. No other block would run while a thread waited for each load, so all are started
     * before the first store. */
    if (TURING && is_float(format)) {
        enum { EACH = MANY_ROWS * sizeof(half_chunk) / 16 / MANY_THREADS };
        uint4 words[EACH];
        UNROLL
        for (int k = 0; k < EACH; k++) {
            int i = k * MANY_THREADS + thread_index();
            words[k] = ((const uint4 *)(in + (size_t)sources[i / pieces] * row_bytes))[i % pieces];
        }
        UNROLL
        for (int k = 0; k < EACH; k++)
            ((uint4 *)to)[k * MANY_THREADS + thread_index()] = words[k];
        return;
    }
    NO_UNROLL
    for (int i = thread_index(); i < columns * pieces; i += MANY_THREADS)
        stage_bytes(to + i * 16, in + (size_t)sources[i / pieces] * row_bytes + i % pieces * 16);
}

/* Adds group `j` of a chunk to the sums of every column. `raw` is that chunk of the lane's four rows of
 * weights: rows g and g + 8 of each band. */
DEVICE void add_group_to_all(int format, const card_matrix *m, many_sums *sums, const raw_chunk *raw,
                             const uint8_t *staged, int columns, int j)
{
    octet w[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        w[i] = unpack(format, m, &raw[i], j);
    const uint8_t *own = staged + operand_row() * chunk_bytes(format);
    const uint8_t *first = staged + result_row(0) * chunk_bytes(format);
    const uint8_t *second = staged + result_row(1) * chunk_bytes(format);
    UNROLL
    for (int tile = 0; tile < COLUMN_TILES; tile++) {
        if (tile % 2 == 0 && tile * 8 >= columns)
            break;
        int offset = tile * 8 * chunk_bytes(format);
        group_inputs x = load_inputs(format, own + offset, first + offset, second + offset, j);
        add_group(format, sums->of[0][tile], &w[0], &w[1], &x);
        add_group(format, sums->of[1][tile], &w[2], &w[3], &x);
    }
}

/* The main loop, over the chunks of the warp's 32 rows of weights from `first_row`. `columns` is a multiple
 * of 16. A warp that is past the matrix's last row multiplies nothing, but still copies its share of the
 * activations and meets the barriers. */
DEVICE void multiply_columns(int format, const multiply_args *a, const uint8_t *data, int first_row,
                             const int *sources, uint8_t *staged, int columns, many_sums *sums)
{
    const card_matrix *m = &a->weights;
    const uint8_t *in = a->in.forms[form_of(format)], *rows[4];
    const int planes = planes_of(format), buffer_bytes = MANY_ROWS * chunk_bytes(format);
    int steps = chunks_in(m->cols) * planes;
    size_t row_bytes = (size_t)steps * (size_t)chunk_bytes(format);
    bool has_rows = first_row < m->rows;
    UNROLL
    for (int i = 0; i < 4; i++)
        rows[i] = row_start(format, m, data,
                            first_row + (is_in_tiles(format) ? i / 2 * BAND : 8 * i + quad_index()));
    stage_chunk(format, staged, in, row_bytes, sources, columns);
    NO_UNROLL
    for (int step = 0; step < steps; step++) {
        raw_chunk raw[4];
        UNROLL
        for (int i = 0; i < 4; i++) {
            raw[i] = load_chunk(format, m, rows[i], i % 2 * 8 + quad_index(), step / planes);
            if (step + planes < steps && (i % 2 == 0 || !is_in_tiles(format)))
                prefetch_chunk(format, m, rows[i], step / planes + 1);
        }
        finish_staging(); /* its barrier also means that every warp is done with the other buffer */
        if (step + 1 < steps)
            stage_chunk(format, staged + (step + 1) % 2 * buffer_bytes, in + (step + 1) * chunk_bytes(format),
                        row_bytes, sources, columns);
        const uint8_t *ready = staged + step % 2 * buffer_bytes;
        if (has_rows && loads_as_it_unpacks(format)) {
            NO_UNROLL
            for (int j = 0; j < CHUNK_GROUPS; j++)
                add_group_to_all(format, m, sums, raw, ready, columns, j);
        } else if (has_rows) {
            UNROLL
            for (int j = 0; j < CHUNK_GROUPS; j++)
                add_group_to_all(format, m, sums, raw, ready, columns, j);
        }
    }
}

/* Stores one column's 32 results, of which each lane has one. For an up matrix it packs their SwiGLU with the
 * gate's instead, times the routing weight if the matrix is an expert's. */
DEVICE void end_column(const multiply_args *a, int item, int first_row, float value)
{
    int at = first_row + lane_index();
    float *out = a->out + (size_t)item * (size_t)a->weights.rows + at;
    if (a->hidden.width)
        pack_group(&a->hidden, item, first_row / GROUP,
                   swiglu(*out, value) * (a->weights.data ? 1 : a->routing.choices[item].weight));
    else if (at < a->weights.rows)
        *out = value;
}

/* Transposes the warp's sums through its own part of shared memory, 16 columns at a time, so that a column's
 * 32 results lie across the lanes. They can then be stored as adjacent words, or packed as a group. */
DEVICE void end_columns(const multiply_args *a, const many_sums *sums, const many_columns *columns, int count,
                        int first_row, float *transposed)
{
    UNROLL
    for (int tile = 0; tile < COLUMN_TILES; tile += 2) {
        __syncwarp();
        UNROLL
        for (int i = 0; i < 16; i++) { /* [two tiles][two bands][four sums] */
            int column = i / 8 * 8 + result_row(i % 2), weight_row = i / 2 % 4 * 8 + quad_index();
            transposed[column * TRANSPOSED_STRIDE + weight_row] = sums->of[i / 4 % 2][tile + i / 8][i % 4];
        }
        __syncwarp();
        NO_UNROLL
        for (int c = tile * 8; c < min(tile * 8 + 16, count); c++)
            end_column(a, columns->items[c], first_row,
                       transposed[c % 16 * TRANSPOSED_STRIDE + lane_index()] * columns->gains[c]);
    }
}

DEVICE void multiply_many(int format, const multiply_args *a)
{
    many_columns *columns = (many_columns *)shared_memory();
    uint8_t *staged = (uint8_t *)(columns + 1);
    const card_routing *r = &a->routing;
    const uint8_t *data = a->weights.data;
    int x = (int)blockIdx.x, y = (int)blockIdx.y;

    /* Find the block's weights and rows. Blocks tend to start in the order of their numbers, x first,
     * which would read a whole matrix for each 64 rows, and a large one would not stay in the L2
     * cache. So unless the matrix is routed, they are renumbered such that SHARING_BLOCKS in
     * succession take the same weights. */
    if (data) {
        int first = y / SHARING_BLOCKS * SHARING_BLOCKS, number = (y - first) * (int)gridDim.x + x;
        int sharing = min((int)gridDim.y - first, SHARING_BLOCKS);
        x = number / sharing;
        y = first + number % sharing;
    }
    int first_item = data ? y * MANY_ROWS : 0;
    row_list rows = listed_rows(NULL, min(a->rows - first_item, (int)MANY_ROWS), 1);
    if (!data) {
        if (y >= *r->batch_count || !r->homes[r->batches[y].expert])
            return;
        rows = listed_rows(r->pairs + r->batches[y].first, r->batches[y].count, a->in_by_pair ? 1 : r->used);
        data = r->homes[r->batches[y].expert] + a->weights.offset;
    }

    /* List the columns, with two threads for each. */
    int column = thread_index() / 2, item = first_item + item_at(&rows, column);
    float gain = row_gain(&a->in, item / rows.divisor, 2) *
                 scale_of(&a->weights, a->weights.data ? 0 : r->batches[y].expert);
    if (thread_index() % 2 == 0) {
        columns->items[column] = item;
        columns->sources[column] = item / rows.divisor;
        columns->gains[column] = gain;
    }
    __syncthreads();

    many_sums sums;
    UNROLL
    for (int i = 0; i < 2 * COLUMN_TILES * 4; i++)
        sums.of[i / 32][i / 4 % COLUMN_TILES][i % 4] = 0;
    int first_row = (x * MANY_WARPS + warp_index()) * GROUP;
    multiply_columns(format, a, data, first_row, columns->sources, staged, (rows.count + 15) / 16 * 16,
                     &sums);
    __syncthreads(); /* every warp is done with the buffers, which end_columns reuses */
    if (first_row < a->weights.rows)
        end_columns(a, &sums, columns, rows.count, first_row,
                    (float *)staged + warp_index() * 16 * TRANSPOSED_STRIDE);
}

#define MULTIPLY_KERNEL(name, format)                                                                        \
    DEVICE void name(const multiply_args *a)                                                                 \
    {                                                                                                        \
        multiply_many(format, a);                                                                            \
    }

MULTIPLY_KERNEL(multiply_f32, AS_F32)
MULTIPLY_KERNEL(multiply_f16, AS_F16)
MULTIPLY_KERNEL(multiply_bf16, AS_BF16)
MULTIPLY_KERNEL(multiply_q8_0, AS_Q8_0)
MULTIPLY_KERNEL(multiply_q4_k, AS_Q4_K)
MULTIPLY_KERNEL(multiply_q5_k, AS_Q5_K)
MULTIPLY_KERNEL(multiply_q6_k, AS_Q6_K)
MULTIPLY_KERNEL(multiply_rare, AS_RARE)
MULTIPLY_KERNEL(multiply_rare_twice, AS_RARE_TWICE)
