/* many.cuh - the products of a longer step, which are limited by arithmetic.
 *
 * A block multiplies 128 rows of weights by 64 rows of activations: the next 64 of the step, or a batch of
 * one expert's pairs, so that one launch runs every expert. Each of its 4 warps has two bands of weights to
 * itself, in registers, and unpacks them once for all 64 columns. The activations are shared. They pass
 * through two buffers in shared memory, a chunk at a time, one being filled while the other is read. An
 * expert's last batch is seldom full, so columns are skipped 16 at a time.
 *
 * There is a kernel for each format, since the registers that one needs would crowd the others.
 * Grid: x is 128 rows of weights; y is 64 rows of the step, or a batch. */
#pragma once

#include "device/cuda/kernels/pack.cuh"
#include "device/cuda/kernels/product.cuh"
#include "device/cuda/kernels/routing.cuh"

#define MANY_THREADS (MANY_WARPS * WARP)
#define COLUMN_TILES (MANY_ROWS / 8)
#define SHARING_BLOCKS 8
#define TURNED_STRIDE (GROUP + 4)

typedef struct {
    float of[2][COLUMN_TILES][4]; /* [band][eight columns] */
} many_sums;

/* Starts copying one chunk of each column. */
DEVICE void stage_chunk(int format, uint8_t *to, const uint8_t *in, size_t row_bytes, const int *sources,
                        int columns)
{
    const int pieces = chunk_bytes(format) / 16;
    if (TURING && is_float(format)) { /* one block fits, so nothing else would hide a chain of loads */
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

DEVICE void add_group_to_all(int format, const card_matrix *m, many_sums *sums, const raw_chunk *raw,
                             const uint8_t *staged, int columns, int j)
{
    octet w[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        w[i] = unpack(format, m, &raw[i], j);
    const uint8_t *own = staged + lane_row(0) * chunk_bytes(format);
    const uint8_t *first = staged + lane_row(1) * chunk_bytes(format);
    const uint8_t *second = staged + lane_row(2) * chunk_bytes(format);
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
        finish_staging(); /* and every warp is done with the other buffer */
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

/* A lane has one result of one column. */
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

/* Turns the sums through shared memory, 16 columns at a time, so that a column's 32 results lie across the
 * lanes. They are then stored in one piece, or packed. */
DEVICE void end_columns(const multiply_args *a, const many_sums *sums, const many_columns *columns, int count,
                        int first_row, float *turned)
{
    UNROLL
    for (int tile = 0; tile < COLUMN_TILES; tile += 2) {
        __syncwarp();
        UNROLL
        for (int i = 0; i < 16; i++)
            turned[(i / 8 * 8 + lane_row(1 + i % 2)) * TURNED_STRIDE + i / 2 % 4 * 8 + quad_index()] =
                sums->of[i / 4 % 2][tile + i / 8][i % 4];
        __syncwarp();
        NO_UNROLL
        for (int c = tile * 8; c < min(tile * 8 + 16, count); c++)
            end_column(a, columns->items[c], first_row,
                       turned[c % 16 * TURNED_STRIDE + lane_index()] * columns->gains[c]);
    }
}

DEVICE void multiply_many(int format, const multiply_args *a)
{
    many_columns *columns = (many_columns *)shared_memory();
    uint8_t *staged = (uint8_t *)(columns + 1);
    const card_routing *r = &a->routing;
    const uint8_t *data = a->weights.data;
    int x = (int)blockIdx.x, y = (int)blockIdx.y;
    if (data) { /* blocks that run together share their weights, or a wide matrix would not stay in the cache
                 */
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
    __syncthreads();
    if (first_row < a->weights.rows)
        end_columns(a, &sums, columns, rows.count, first_row,
                    (float *)staged + warp_index() * 16 * TURNED_STRIDE);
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
