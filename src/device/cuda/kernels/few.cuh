/* few.cuh - the products of a step of up to 16 rows, which are limited by reading the weights.
 *
 * A block of FEW_WARPS warps takes a "slab" of 32 rows of weights, and multiplies it by all the rows of
 * activations, so each weight is read once.
 *
 * - Warp w has band w % 2 of the slab, and "slice" w / 2 of its length, which is every fourth chunk. While it
 *   multiplies one chunk, the next is prefetched.
 * - Quad g has rows g and g + 8 of the band, and each lane an octet of every group of them.
 * - Activations are small, and are read straight from global memory, through the L1 cache.
 * - Shared memory is only where the four slices' sums meet (slice_sums). After that a warp takes one row of
 *   activations at a time, with a lane for each of the slab's 32 results. Those are one group of the next
 *   product's input, so the same block can pack them.
 *
 * A row's arithmetic never depends on the other rows, so checking drafts gives the bits
 * that decoding does. */
#pragma once

#include "device/cuda/kernels/pack.cuh"
#include "device/cuda/kernels/product.cuh"
#include "device/cuda/kernels/routing.cuh"

/* What one block multiplies. */
typedef struct {
    const card_matrix *matrix;
    const uint8_t *data; /* where the matrix starts, also for a routed expert's */
    int slab;
    int part, parts; /* the block takes one of `parts` equal ranges of the chunks */
    const packed_rows *in;
    row_list rows;
} slab_job;

/* `home` is used only for a routed expert's matrix. */
DEVICE slab_job whole_slab(const card_matrix *m, const uint8_t *home, int slab, const packed_rows *in,
                           row_list rows)
{
    slab_job job = {m, m->data ? m->data : home + m->offset, slab, 0, 1, in, rows};
    return job;
}

/* Adds group `j` of a chunk to `sums`, which has four for rows 0 to 7 of the activations and four for rows 8
 * to 15. `raw` is the chunk of weight rows g and g + 8. `offsets` are each row's, in bytes from `in`. They
 * are volatile so that they are read from shared memory each time, since six more registers would spill. */
DEVICE void add_group_to_few(int format, const slab_job *job, float sums[2][4], const raw_chunk *raw,
                             const uint8_t *in, const volatile int *offsets, int j)
{
    octet upper = unpack(format, job->matrix, &raw[0], j), lower = unpack(format, job->matrix, &raw[1], j);
    UNROLL
    for (int eight = 0; eight < 2; eight++) {
        if (eight > 0 && job->rows.count <= 8)
            break;
        UNROLL
        for (int plane = 0; plane < planes_of(format); plane++) {
            const uint8_t *from = in + plane * chunk_bytes(format);
            const volatile int *at = offsets + 8 * eight;
            group_inputs x = load_inputs(format, from + at[operand_row()], from + at[result_row(0)],
                                         from + at[result_row(1)], j);
            add_group(format, sums[eight], &upper, &lower, &x);
        }
    }
}

/* This warp's band times its slice of the chunks. A warp that has no chunk or no rows returns as a whole, and
 * its sums stay zero. */
DEVICE void multiply_slice(int format, const slab_job *job, int *offsets, float sums[2][4])
{
    const card_matrix *m = job->matrix;
    int chunks = chunks_in(m->cols), step = planes_of(format) * chunk_bytes(format);
    int chunk = job->part * chunks / job->parts + warp_index() / 2;
    int end = (job->part + 1) * chunks / job->parts;
    int g = quad_index(), first = job->slab * GROUP + warp_index() % 2 * BAND;
    if (chunk >= end || first >= m->rows)
        return;
    if (lane_index() < FEW_ROWS)
        offsets[lane_index()] = source_at(&job->rows, lane_index()) * chunks * step;
    __syncwarp();
    const uint8_t *upper_row = row_start(format, m, job->data, first + g);
    const uint8_t *lower_row = row_start(format, m, job->data, first + g + 8);
    NO_UNROLL
    for (; chunk < end; chunk += FEW_SLICES) {
        raw_chunk raw[2] = {load_chunk(format, m, upper_row, g, chunk),
                            load_chunk(format, m, lower_row, g + 8, chunk)};
        if (chunk + FEW_SLICES < end) {
            prefetch_chunk(format, m, upper_row, chunk + FEW_SLICES);
            if (!is_in_tiles(format))
                prefetch_chunk(format, m, lower_row, chunk + FEW_SLICES);
        }
        const uint8_t *in = job->in->forms[form_of(format)] + chunk * step;
        if (loads_as_it_unpacks(format)) {
            NO_UNROLL
            for (int j = 0; j < CHUNK_GROUPS; j++)
                add_group_to_few(format, job, sums, raw, in, offsets, j);
        } else {
            UNROLL
            for (int j = 0; j < CHUNK_GROUPS; j++)
                add_group_to_few(format, job, sums, raw, in, offsets, j);
        }
    }
}

/* Leaves this warp's sums in shared memory. The caller must pass a barrier before it reads them. Formats are
 * told apart once, here, so that one launch can take matrices of different types. */
DEVICE void multiply_slab(const slab_job *job, slice_sums *out)
{
    float sums[2][4] = {{0, 0, 0, 0}, {0, 0, 0, 0}};
    int *offsets = out->offsets[warp_index()];
    switch (job->matrix->format) {
    case AS_F32: multiply_slice(AS_F32, job, offsets, sums); break;
    case AS_F16: multiply_slice(AS_F16, job, offsets, sums); break;
    case AS_BF16: multiply_slice(AS_BF16, job, offsets, sums); break;
    case AS_Q8_0: multiply_slice(AS_Q8_0, job, offsets, sums); break;
    case AS_Q4_K: multiply_slice(AS_Q4_K, job, offsets, sums); break;
    case AS_Q5_K: multiply_slice(AS_Q5_K, job, offsets, sums); break;
    case AS_Q6_K: multiply_slice(AS_Q6_K, job, offsets, sums); break;
    case AS_RARE: multiply_slice(AS_RARE, job, offsets, sums); break;
    default: multiply_slice(AS_RARE_TWICE, job, offsets, sums); break;
    }
    UNROLL
    for (int i = 0; i < 8; i++) {
        int slice = warp_index() / 2, column = i / 4 * 8 + result_row(i % 2);
        int weight_row = warp_index() % 2 * BAND + i / 2 % 2 * 8 + quad_index();
        out->sums[slice][column][weight_row] = sums[i / 4][i % 4];
    }
}

/* The product of the slab's row `lane` with one row of activations, which is a column of B. */
DEVICE float slab_result(const slice_sums *slices, int column)
{
    float sum = 0;
    UNROLL
    for (int slice = 0; slice < FEW_SLICES; slice++)
        sum += slices->sums[slice][column][lane_index()];
    return sum;
}

/* Multiplies a slab, and writes its results times `scale` to `out`, which is [places][parts][the matrix's
 * rows]. A row's place is its item with `by_item`, and otherwise its position in the job's list. */
DEVICE void store_slab(const slab_job *job, slice_sums *slices, float *out, bool by_item, float scale)
{
    multiply_slab(job, slices);
    __syncthreads();
    int width = job->matrix->rows, at = job->slab * GROUP + lane_index();
    for (int column = warp_index(); column < job->rows.count; column += FEW_WARPS) {
        float gain = row_gain(job->in, source_at(&job->rows, column), WARP) * scale;
        int place = (by_item ? item_at(&job->rows, column) : column) * job->parts + job->part;
        if (at < width)
            out[(size_t)place * (size_t)width + (size_t)at] = slab_result(slices, column) * gain;
    }
}

/* Up to four matrices of any types, times the same rows: Q, K, V and the gate, or else the head. Grid: x is a
 * slab, counting on through the matrices. */
DEVICE void project_few(const project_args *a)
{
    int slab = (int)blockIdx.x, which = 0;
    for (; slab * GROUP >= a->matrices[which].rows; which++)
        slab -= (a->matrices[which].rows + GROUP - 1) / GROUP;
    slab_job job = whole_slab(&a->matrices[which], NULL, slab, &a->in, listed_rows(a->picked, a->rows, 1));
    store_slab(&job, ((few_shared *)shared_memory())->of, a->outputs[which], false, scale_of(job.matrix, 0));
}

/* The router's product. The last block to end then chooses the experts, with a warp for each row,
 * and sorts the pairs.
 *
 * Grid: x is a slab, and y a part of the chunks. 256 experts make only 8 slabs, which alone would leave
 * most of the card idle. */
DEVICE void route_few(const route_args *a)
{
    route_shared *shared = (route_shared *)shared_memory();
    slab_job job =
        whole_slab(&a->router, NULL, (int)blockIdx.x, &a->in, listed_rows(NULL, a->choose.rows, 1));
    job.part = (int)blockIdx.y;
    job.parts = a->choose.parts;
    store_slab(&job, &shared->slices, a->choose.scores, false, scale_of(&a->router, 0));
    if (!arrives_last(a->arrivals, (int)(gridDim.x * gridDim.y), &shared->is_last))
        return;
    for (int row = warp_index(); row < a->choose.rows; row += FEW_WARPS)
        choose_for_row(&a->choose, row, shared->routing.keys[warp_index()]);
    __syncthreads();
    sort_pairs(&a->choose, &shared->routing);
}

/* The gate and up matrices and their SwiGLU, packed for the down matrix. An expert's routing weight is
 * multiplied in here, so that its results later need only be added.
 *
 * Grid: x is a slab of both matrices; y is 0 for the common network, and then 1 + a batch. Blocks
 * end at once if they are past the narrower network's rows or past the last batch, or if the expert
 * is not on the card. */
DEVICE void expand_few(const expand_args *a)
{
    few_shared *shared = (few_shared *)shared_memory();
    const card_routing *r = &a->routing;
    int slab = (int)blockIdx.x, batch = (int)blockIdx.y - 1;
    bool routed = batch >= 0;
    int network = routed ? ROUTED : COMMON;
    if (slab * GROUP >= a->gate[network].rows || (routed && batch >= *r->batch_count))
        return;
    row_list rows = listed_rows(NULL, a->rows, 1);
    const uint8_t *home = NULL;
    if (routed) {
        rows = listed_rows(r->pairs + r->batches[batch].first, r->batches[batch].count, r->used);
        home = r->homes[r->batches[batch].expert];
        if (!home)
            return;
    }
    NO_UNROLL
    for (int up = 0; up < 2; up++) {
        slab_job job = whole_slab(up ? &a->up[network] : &a->gate[network], home, slab, &a->in, rows);
        multiply_slab(&job, &shared->of[up]);
    }
    __syncthreads();
    int expert = routed ? r->batches[batch].expert : 0;
    float gate_scale = scale_of(&a->gate[network], expert), up_scale = scale_of(&a->up[network], expert);
    for (int column = warp_index(); column < rows.count; column += FEW_WARPS) {
        int item = item_at(&rows, column);
        float gain = row_gain(&a->in, item / rows.divisor, WARP);
        float value = swiglu(slab_result(&shared->of[0], column) * gain * gate_scale,
                             slab_result(&shared->of[1], column) * gain * up_scale);
        pack_group(&a->hidden[network], item, slab, routed ? value * r->choices[item].weight : value);
    }
}

/* The down matrices, or attention's output matrix. Each block writes its results to a place of their own. Of
 * the blocks that share a slab, the last to end then finishes that group of every row, so the order of the
 * additions is fixed.
 *
 * Grid: x is a slab; y is a part of the common matrix, and after those a batch. The block of an expert that
 * is not on the card multiplies nothing, but still counts as having arrived. */
DEVICE void contract_few(const contract_args *a)
{
    few_shared *shared = (few_shared *)shared_memory();
    const card_routing *r = &a->routing;
    int slab = (int)blockIdx.x, parts = a->finish.common_parts, batch = (int)blockIdx.y - parts;
    bool routed = batch >= 0;
    int network = routed ? ROUTED : COMMON, batches = a->finish.routed ? *r->batch_count : 0;
    if (batch >= batches)
        return;
    row_list rows = listed_rows(NULL, a->rows, 1);
    const uint8_t *home = NULL;
    if (routed) {
        rows = listed_rows(r->pairs + r->batches[batch].first, r->batches[batch].count, 1);
        home = r->homes[r->batches[batch].expert];
    }
    if (!routed || home) {
        slab_job job = whole_slab(&a->down[network], home, slab, &a->hidden[network], rows);
        job.part = routed ? 0 : (int)blockIdx.y;
        job.parts = routed ? 1 : parts;
        store_slab(&job, shared->of, routed ? a->finish.routed : a->finish.common, true,
                   scale_of(job.matrix, routed ? r->batches[batch].expert : 0));
    }
    if (a->arrivals && arrives_last(a->arrivals + slab, parts + batches, &shared->is_last))
        for (int row = warp_index(); row < a->rows; row += FEW_WARPS)
            finish_group(&a->finish, row, slab);
}
