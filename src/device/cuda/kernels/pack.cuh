/* pack.cuh - how products end: SwiGLU, adding to the residual, and packing a row for the next product.
 *
 * In the functions that take a `group`, a warp has that group of one row, and each lane one of its values.
 * The kernels of few.cuh call them as their last act, and a long step launches finish_rows for it. */
#pragma once

#include "device/cuda/kernels/warp.cuh"

/* A group is scaled so that its largest magnitude becomes this half. That keeps its smaller values, and the
 * remainders in FORM_FINE, well clear of the subnormals. */
#define HALF_TOP 1024.0f
/* How many experts' results are loaded before any is added. S uses 10 for each row. */
#define PAIRS_AT_ONCE 10

/* `group` is within the chunk. The order of its halves is the one in which load_inputs reads them. */
DEVICE void store_half(half_chunk *chunk, int group, uint16_t half, float scale)
{
    int lane = lane_index();
    chunk->halves[group][lane / 4 % 2][lane / 8][lane % 4] = half;
    if (lane == 0)
        *(float2 *)&chunk->scales[group] = make_float2(scale, 0);
}

/* Scales and rounds a group, and stores it in every form that `p` has. */
DEVICE void store_group(const packed_rows *p, int row, int group, float value)
{
    /* Compared as bits, NaN is the largest. It becomes the scale, and so reaches the logits,
     * where it is noticed. */
    float largest = __uint_as_float(warp_largest(__float_as_uint(fabsf(value))));
    float unit = largest > 1e-30f ? value / largest : 0;
    size_t chunk = (size_t)row * (size_t)chunks_in(p->width) + (size_t)(group / CHUNK_GROUPS);
    int within = group % CHUNK_GROUPS;
    if (p->forms[FORM_BYTES]) {
        byte_chunk *out = (byte_chunk *)p->forms[FORM_BYTES] + chunk;
        int quant = __float2int_rn(unit * 127), sum = warp_total(quant);
        out->quants[within * GROUP + lane_index()] = (int8_t)quant;
        if (lane_index() == 0)
            *(float2 *)&out->scales[within] = make_float2(largest * (1.0f / 127), (float)sum);
    }
    uint16_t half = to_half(unit * HALF_TOP);
    if (p->forms[FORM_HALVES])
        store_half((half_chunk *)p->forms[FORM_HALVES] + chunk, within, half, largest / HALF_TOP);
    if (p->forms[FORM_FINE]) {
        half_chunk *out = (half_chunk *)p->forms[FORM_FINE] + 2 * chunk;
        store_half(out, within, half, largest / HALF_TOP);
        store_half(out + 1, within, to_half(unit * HALF_TOP - from_half(half)), largest / HALF_TOP);
    }
}

/* Does the writer's share of the norm, as packed_rows describes, and stores the group. The warp that has a
 * row's last group also fills the rest of the last chunk with zeros. */
DEVICE void pack_group(const packed_rows *p, int row, int group, float value)
{
    int groups = p->width / GROUP, end = group + 1 == groups ? chunks_in(p->width) * CHUNK_GROUPS : group + 1;
    if (p->norm) {
        float squares = sum_over(value * value, WARP);
        if (lane_index() == 0)
            p->squares[row * groups + group] = squares;
        value *= p->norm[group * GROUP + lane_index()];
    }
    NO_UNROLL
    for (int g = group; g < end; g++)
        store_group(p, row, g, g == group ? value : 0);
}

/* The reader's share of a row's RMS norm: 1 / sqrt(mean of the squares + epsilon). The whole warp must call
 * it, and each run of `lanes` lanes may ask about a different row. */
DEVICE float row_gain(const packed_rows *p, int row, int lanes)
{
    if (!p->norm)
        return 1;
    int groups = p->width / GROUP;
    float squares = 0;
    for (int g = lane_index() % lanes; g < groups; g += lanes)
        squares += p->squares[row * groups + g];
    return rsqrtf(sum_over(squares, lanes) / (float)p->width + p->epsilon);
}

DEVICE float swiglu(float gate, float up)
{
    return gate / (1 + __expf(-gate)) * up;
}

/* Adds all results for one group of a row to the residual, and packs the sum. They are added in the order of
 * their numbers, so the sum does not depend on which block ended first. They may come from other blocks of
 * the same launch, so they are read past the L1 cache. */
DEVICE void finish_group(const finish_args *a, int row, int group)
{
    size_t width = (size_t)a->next.width, column = (size_t)group * GROUP + (size_t)lane_index();
    float sum = 0;
    for (int part = row * a->common_parts; part < (row + 1) * a->common_parts; part++)
        sum += __ldcg(a->common + (size_t)part * width + column);
    for (int first = row * a->used, end = first + a->used; a->routed && first < end; first += WARP) {
        /* Each lane looks up whether one pair counts, so that no load of a result waits for such a look-up.
         * The sum over the warp gathers those answers as a bit for each pair. */
        int expert = first + lane_index() < end ? a->choices[first + lane_index()].expert : -1;
        bool counts = expert >= 0 && (a->homes[expert] || (a->streamed[expert / 32] >> (expert % 32) & 1));
        uint32_t own_bit = counts ? 1u << lane_index() : 0;
        uint32_t wanted = (uint32_t)warp_total((int)own_bit);
        const float *from = a->routed + (size_t)first * width + column;
        for (; wanted; wanted >>= PAIRS_AT_ONCE, from += PAIRS_AT_ONCE * width) {
            float parts[PAIRS_AT_ONCE];
            UNROLL
            for (int i = 0; i < PAIRS_AT_ONCE; i++)
                parts[i] = wanted >> i & 1 ? __ldcg(from + (size_t)i * width) : 0;
            UNROLL
            for (int i = 0; i < PAIRS_AT_ONCE; i++)
                sum += parts[i];
        }
    }
    if (a->host) /* the CPU rewrites these for each layer, so no cached copy will do */
        sum += __ldcv(a->host + (size_t)row * width + column);
    float *value = a->residual + (size_t)row * width + column;
    *value += sum;
    pack_group(&a->next, row, group, *value);
}

/* With nothing to add, it only packs the residual.
 *
 * Grid: x is ROW_WARPS groups, one for each warp; y is a row. No shared memory. */
DEVICE void finish_rows(const finish_args *a)
{
    int group = (int)blockIdx.x * ROW_WARPS + warp_index();
    if (group < a->next.width / GROUP)
        finish_group(a, (int)blockIdx.y, group);
}

/* Hands the normed rows and their choices to the host, and then raises the flag that it polls. They are
 * written to mapped memory, since a copy could have to queue behind an upload of experts. The fences make
 * every block's writes visible to the host before the flag is.
 *
 * Grid: x is a row. The threads of its ROW_WARPS warps take four floats each, in rotation. Shared memory is
 * the flag of arrives_last. */
DEVICE void publish_rows(const publish_args *a)
{
    int row = (int)blockIdx.x, words = a->in.width / 4;
    float gain = row_gain(&a->in, row, WARP);
    for (int i = thread_index(); i < words; i += ROW_WARPS * WARP) {
        float4 x = ((const float4 *)a->residual)[row * words + i], w = ((const float4 *)a->in.norm)[i];
        ((float4 *)a->normed_out)[row * words + i] =
            make_float4(x.x * gain * w.x, x.y * gain * w.y, x.z * gain * w.z, x.w * gain * w.w);
    }
    for (int i = row * a->used + thread_index(); i < (row + 1) * a->used; i += ROW_WARPS * WARP)
        a->choices_out[i] = a->choices[i];
    __threadfence_system();
    if (arrives_last(a->arrivals, (int)gridDim.x, (int *)shared_memory()) && thread_index() == 0) {
        __threadfence_system();
        *(volatile uint32_t *)a->flag = a->signal;
    }
}
