/* rowwise.c - the kernels that work along one row of activations, in plain C: packing, the norm and the gate.
 *
 * They are pure, for any thread. formats.h says what each field of a packed block means. The vector kernels
 * pack to the same bytes. */
#include "base/half.h"
#include "base/numbers.h"
#include "kernels/portable/portable.h"

#include <assert.h>
#include <math.h>

size_t input_row_bytes(input_format format, int length)
{
    size_t blocks = (size_t)divide_up(length, INPUT_BLOCK);
    switch (format) {
    case INPUT_F32: return (size_t)length * sizeof(float);
    case INPUT_BF16: return (size_t)length * sizeof(uint16_t);
    case INPUT_Q8_32: return blocks * sizeof(input_q8_32);
    default: return blocks * sizeof(input_q8_256);
    }
}

/* NaN if any value is: a broken model must not look like a working one. */
static float largest_magnitude(const float *in, int length)
{
    float largest = 0;
    for (int i = 0; i < length; i++)
        if (isnan(in[i]) || fabsf(in[i]) > largest)
            largest = fabsf(in[i]);
    return largest;
}

/* Returns the sum of the quants. */
static int quantize(int8_t *out, const float *in, int length, float gain)
{
    int sum = 0;
    for (int i = 0; i < length; i++) {
        out[i] = (int8_t)lrintf(in[i] * gain);
        sum += out[i];
    }
    return sum;
}

static void pack_q8_32(void *out, const float *in, int length)
{
    assert(length % 32 == 0);
    for (int at = 0; at < length; at += 32) {
        input_q8_32 *block = (input_q8_32 *)out + at / INPUT_BLOCK;
        float largest = largest_magnitude(in + at, 32);
        block->scales[at / 32 % 8] = largest / 127;
        block->offsets[at / 32 % 8] =
            -128 * quantize(block->quants + at % INPUT_BLOCK, in + at, 32, quantizer_gain(largest));
    }
}

static void set_centring(input_q8_256 *x)
{
    for (int h = 0; h < 16; h++)
        for (int part = 0; part < 2; part++) {
            int sum = 0;
            for (int i = 16 * h + 2 * part; i < 16 * h + 16; i += 4)
                sum += x->quants[i] + x->quants[i + 1];
            x->centring[h][part] = (int16_t)(-32 * sum);
        }
}

/* The block's scale is such that its largest value is 127 at the largest shift. A group of smaller values
 * takes a smaller shift, and so finer quants. */
static void pack_q8_256(void *out, const float *in, int length)
{
    assert(length % INPUT_BLOCK == 0);
    for (input_q8_256 *block = out; length > 0; block++, in += INPUT_BLOCK, length -= INPUT_BLOCK) {
        float largest = largest_magnitude(in, INPUT_BLOCK);
        block->scale = largest / (127 << LARGEST_SHIFT);
        for (size_t g = 0; g < 8; g++) {
            int shift = group_shift(largest_magnitude(in + 32 * g, 32), largest);
            block->shifts[g] = shift;
            float gain = ldexpf(quantizer_gain(largest), LARGEST_SHIFT - shift);
            for (size_t h = 2 * g; h < 2 * g + 2; h++)
                block->sums_of_16[h] =
                    (int16_t)(quantize(block->quants + 16 * h, in + 16 * h, 16, gain) * (1 << shift));
            block->sums_of_32[g] = (int16_t)(block->sums_of_16[2 * g] + block->sums_of_16[2 * g + 1]);
        }
        set_centring(block);
    }
}

static void pack_bf16(void *out, const float *in, int length)
{
    for (int i = 0; i < length; i++)
        ((uint16_t *)out)[i] = bf16_from_float(in[i]);
}

static void rms_norm(float *out, const float *in, const float *weight, int length, float epsilon)
{
    double squares = 0;
    for (int i = 0; i < length; i++)
        squares += (double)in[i] * (double)in[i];
    float gain = 1 / sqrtf((float)(squares / length) + epsilon);
    for (int i = 0; i < length; i++)
        out[i] = in[i] * gain * weight[i];
}

static void swiglu(float *gate, const float *up, int length, float scale)
{
    for (int i = 0; i < length; i++)
        gate[i] = gate[i] / (1 + expf(-gate[i])) * up[i] * scale;
}

void portable_fill(kernels *k)
{
    k->pack[INPUT_BF16] = pack_bf16;
    k->pack[INPUT_Q8_32] = pack_q8_32;
    k->pack[INPUT_Q8_256] = pack_q8_256;
    k->rms_norm = rms_norm;
    k->swiglu = swiglu;
    portable_fill_matmul(k);
    portable_fill_attention(k);
}
