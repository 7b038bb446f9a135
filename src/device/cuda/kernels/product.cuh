/* product.cuh - one group of a band of weights, times eight rows of activations.
 *
 * Weights are the tensor cores' A and activations their B, so one row costs what eight do. Decoding and long
 * steps are both built from this. Sums are f32, and each group's scales are applied in f32. */
#pragma once

#include "device/cuda/kernels/unpack_rare.cuh"

/* An integer sum that starts from these bits ends as the float 1.5 * 2^23 + sum. That saves a conversion,
 * which runs at a quarter of the rate of a multiply-add. */
#define BIAS_BITS 0x4b400000
#define BIAS 12582912.0f

/* Which of eight rows is column `c` of B. In this order neither a half warp's quants nor a quad's scales meet
 * in a bank of shared memory. */
DEVICE int row_in_column(int c)
{
    return c ^ c >> 2;
}

/* A lane reads values of one row, and gets results for two others. These are the three. */
DEVICE int lane_row(int which)
{
    return row_in_column(which == 0 ? quad_index() : 2 * quad_member() + which - 1);
}

DEVICE bool is_float(int format)
{
    return format <= AS_BF16;
}

/* These formats take a chunk's groups in a loop. Unrolled, they would need too many registers. */
DEVICE bool loads_as_it_unpacks(int format)
{
    return format == AS_F32 || format >= AS_RARE;
}

DEVICE int form_of(int format)
{
    return format == AS_F32 ? FORM_FINE : is_float(format) ? FORM_HALVES : FORM_BYTES;
}

DEVICE int chunk_bytes(int format)
{
    return is_float(format) ? (int)sizeof(half_chunk) : (int)sizeof(byte_chunk);
}

/* How many chunks of activations meet each chunk of weights. */
DEVICE int planes_of(int format)
{
    return format == AS_F32 ? 2 : 1;
}

/* `expert` is 0 for a matrix that is not a routed expert's. */
DEVICE float scale_of(const card_matrix *m, int expert)
{
    return m->scale ? m->scale[expert] : 1;
}

typedef struct {
    uint2 values[2];
    float2 scales[2]; /* group_scale, of the two rows that this lane has results for */
} group_inputs;

/* The chunks are those of the lane's three rows. */
DEVICE group_inputs load_inputs(int format, const uint8_t *own, const uint8_t *first, const uint8_t *second,
                                int j)
{
    group_inputs in;
    if (is_float(format)) {
        in.values[0] = *(const uint2 *)((const half_chunk *)own)->halves[j][0][quad_member()];
        in.values[1] = *(const uint2 *)((const half_chunk *)own)->halves[j][1][quad_member()];
    } else {
        in.values[0] = ((const uint2 *)((const byte_chunk *)own)->quants)[4 * j + quad_member()];
    }
    in.scales[0] = ((const float2 *)first)[j];
    in.scales[1] = ((const float2 *)second)[j];
    return in;
}

DEVICE octet unpack(int format, const card_matrix *m, const raw_chunk *raw, int j)
{
    if (format < AS_RARE)
        return unpack_common(format, m, raw, j);
    int group = group_within(m, raw->chunk, j);
    return format == AS_RARE ? unpack_rare(m, raw->row, group) : unpack_rare_twice(m, raw->row, group);
}

DEVICE void add_halves(float *dots, uint4 upper, uint4 lower, const group_inputs *in)
{
    mma_halves(dots, make_uint4(upper.x, lower.x, upper.y, lower.y), in->values[0]);
    mma_halves(dots, make_uint4(upper.z, lower.z, upper.w, lower.w), in->values[1]);
}

/* A scale has at most 19 significant bits and BIAS has 2, so their product is exact and cancels exactly. */
DEVICE void scale_bytes(float *out, uint4 quants, float upper, float lower, const group_inputs *in)
{
    int dots[4] = {BIAS_BITS, BIAS_BITS, BIAS_BITS, BIAS_BITS};
    mma_bytes(dots, quants, in->values[0]);
    UNROLL
    for (int i = 0; i < 4; i++) {
        float scale = i < 2 ? upper : lower;
        out[i] = fmaf(__int_as_float(dots[i]), scale, -BIAS * scale);
    }
}

/* `upper` and `lower` are of rows g and g + 8 of the band. */
DEVICE void add_group(int format, float *sums, const octet *upper, const octet *lower, const group_inputs *in)
{
    float dots[4] = {0, 0, 0, 0}, more[4];
    uint4 u = upper->values, l = lower->values;
    if (format == AS_F32)
        add_halves(dots, upper->rest, lower->rest, in);
    if (is_float(format))
        add_halves(dots, u, l, in);
    else
        scale_bytes(dots, make_uint4(u.x, l.x, u.y, l.y), upper->scale, lower->scale, in);
    bool twice = format == AS_Q6_K || format == AS_RARE_TWICE;
    if (twice)
        scale_bytes(more, make_uint4(u.z, l.z, u.w, l.w), upper->other, lower->other, in);
    UNROLL
    for (int i = 0; i < 4; i++) {
        if (twice)
            dots[i] += more[i];
        if (format == AS_Q4_K || format == AS_Q5_K)
            dots[i] = fmaf(i < 2 ? upper->other : lower->other, in->scales[i % 2].y, dots[i]);
        sums[i] = fmaf(dots[i], in->scales[i % 2].x, sums[i]);
    }
}
