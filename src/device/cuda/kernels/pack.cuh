/* pack.cuh - how products end: SwiGLU, the residual, and packing a row for the next product.
 *
 * In all of these a warp has one group of one row, and each lane one value. The decoding kernels call them as
 * their last act. A long step ends its half layers with finish_rows. */
#pragma once

#include "device/cuda/kernels/warp.cuh"

/* A group's largest magnitude as a half. It keeps the rest, and their remainders, clear of the subnormals. */
#define HALF_TOP 1024.0f
#define PAIRS_AT_ONCE 10

DEVICE void store_half(half_chunk *chunk, int group, uint16_t half, float scale)
{
    int lane = lane_index();
    chunk->halves[group][lane / 4 % 2][lane / 8][lane % 4] = half;
    if (lane == 0)
        *(float2 *)&chunk->scales[group] = make_float2(scale, 0);
}

DEVICE void store_group(const packed_rows *p, int row, int group, float value)
{
    /* As bits, NaN is the largest. It becomes the scale, and so reaches the logits, where it is noticed. */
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

/* What is left of a row's RMS norm for its reader to apply. Each run of `lanes` lanes asks about one row. */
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

/* Parts are added in the order of their numbers, so the sum does not depend on which block ended first. */
DEVICE void finish_group(const finish_args *a, int row, int group)
{
    size_t width = (size_t)a->next.width, column = (size_t)group * GROUP + (size_t)lane_index();
    float sum = 0;
    for (int part = row * a->common_parts; part < (row + 1) * a->common_parts; part++)
        sum += __ldcg(a->common + (size_t)part * width + column);
    for (int first = row * a->used, end = first + a->used; a->routed && first < end; first += WARP) {
        /* A lane looks up each pair, so that no load below waits for another. */
        int expert = first + lane_index() < end ? a->choices[first + lane_index()].expert : -1;
        bool counts =
            expert >= 0 && (!a->homes || a->homes[expert] || a->streamed[expert / 32] >> expert % 32 & 1);
        uint32_t wanted = (uint32_t)warp_total((int)((uint32_t)counts << lane_index()));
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
    if (a->host)
        sum += __ldcv(a->host + (size_t)row * width + column);
    float *value = a->residual + (size_t)row * width + column;
    *value += sum;
    pack_group(&a->next, row, group, *value);
}

/* Grid: x is ROW_WARPS groups, y a row. With nothing to add, it only packs. */
DEVICE void finish_rows(const finish_args *a)
{
    int group = (int)blockIdx.x * ROW_WARPS + warp_index();
    if (group < a->next.width / GROUP)
        finish_group(a, (int)blockIdx.y, group);
}

/* Hands normed rows and their choices to the host, through mapped memory, and then raises the flag that it
 * polls. A copy would have to queue behind any upload of experts. Grid: x is a row. */
DEVICE void publish_rows(const publish_args *a)
{
    int row = (int)blockIdx.x, words = a->in.width / 4;
    float gain = row_gain(&a->in, row, WARP);
    for (int i = thread_index(); a->normed_out && i < words; i += ROW_WARPS * WARP) {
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
