/* product.cuh - one group of a band of weights, times eight rows of activations. few.cuh and many.cuh are
 * both built from this.
 *
 * Weights are the tensor cores' A and activations their B, the narrower operand, so one row of activations
 * costs what eight do. Each product is one group deep, because the scales change with every group. They are
 * applied in f32, and the sums over groups are f32. */
#pragma once

#include "device/cuda/kernels/unpack_rare.cuh"

/* These are the bits of the float 1.5 * 2^23, whose last place is worth 1. An integer sum that starts from
 * them ends as the bits of the float BIAS + sum, since a group's sum is below 2^22 in magnitude. That saves a
 * conversion from integer to float, which is slower than a multiply-add. */
#define BIAS_BITS 0x4b400000
#define BIAS 12582912.0f

/* Which of eight rows of activations is column `c` of B: 0, 1, 2, 3, 5, 4, 7, 6. Rows that are four apart
 * start in the same bank of shared memory. In this order neither the quants that half a warp loads, nor the
 * scales that a quad loads, come from two such rows. */
DEVICE int row_in_column(int c)
{
    return c ^ c >> 2;
}

/* The row of activations, among the eight, whose values this lane gives to the tensor cores. */
DEVICE int operand_row(void)
{
    return row_in_column(quad_index());
}

/* The two rows for which it gets results back. `which` is 0 or 1. */
DEVICE int result_row(int which)
{
    return row_in_column(2 * quad_member() + which);
}

DEVICE bool is_float(int format)
{
    return format <= AS_BF16;
}

/* For these formats, a chunk's groups are taken in a real loop. Unrolled, they would need
 * too many registers. */
DEVICE bool loads_as_it_unpacks(int format)
{
    return format == AS_F32 || format >= AS_RARE;
}

DEVICE int form_of(int format)
{
    if (format == AS_F32)
        return FORM_FINE;
    return is_float(format) ? FORM_HALVES : FORM_BYTES;
}

DEVICE int chunk_bytes(int format)
{
    return is_float(format) ? (int)sizeof(half_chunk) : (int)sizeof(byte_chunk);
}

/* How many chunks of activations meet each chunk of weights. FORM_FINE has two such "planes". */
DEVICE int planes_of(int format)
{
    return format == AS_F32 ? 2 : 1;
}

/* `expert` is 0 for a matrix that is not a routed expert's. */
DEVICE float scale_of(const card_matrix *m, int expert)
{
    return m->scale ? m->scale[expert] : 1;
}

/* What a lane needs of one group of the activations. */
typedef struct {
    uint2 values[2];  /* its octet of operand_row: eight bytes in the first, or four halves in each */
    float2 scales[2]; /* the group_scale of each result_row */
} group_inputs;

/* Group `j` of three chunks of packed activations: `own` of the lane's operand_row, and `first` and `second`
 * of its result rows. Both kinds of chunk start with their scales. */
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

/* dots[4] += one group of halves, as two products that are 16 deep. */
DEVICE void add_halves(float *dots, uint4 upper, uint4 lower, const group_inputs *in)
{
    mma_halves(dots, make_uint4(upper.x, lower.x, upper.y, lower.y), in->values[0]);
    mma_halves(dots, make_uint4(upper.z, lower.z, upper.w, lower.w), in->values[1]);
}

/* out[4] = one group's integer products, times the scales of weight rows g (`upper`) and g + 8 (`lower`). A
 * scale has at most 19 significant bits and BIAS has 2, so their product is exact, and the fused multiply-add
 * removes the bias without error. */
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

/* Adds one group's products to the lane's four sums, which are [row g, row g + 8 of the band][result_row].
 * `upper` and `lower` are the lane's octets of those two rows of weights. */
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
        /* The group's minimum multiplies the sum of the activations' quants. */
        if (format == AS_Q4_K || format == AS_Q5_K)
            dots[i] = fmaf(i < 2 ? upper->other : lower->other, in->scales[i % 2].y, dots[i]);
        sums[i] = fmaf(dots[i], in->scales[i % 2].x, sums[i]);
    }
}
