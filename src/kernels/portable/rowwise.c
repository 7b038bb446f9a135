/* Kernels that work along one row of activations. */
#include "base/half.h"
#include "base/numbers.h"
#include "kernels/portable/portable.h"

#include <math.h>

size_t input_row_bytes(input_format format, int length)
{
    size_t blocks = (size_t)divide_up(length, INPUT_BLOCK);
    switch (format) {
    case INPUT_F32: return (size_t)length * sizeof(float);
    case INPUT_BF16: return (size_t)length * sizeof(uint16_t);
    case INPUT_Q8_32: return blocks * sizeof(input_q8_32);
    case INPUT_Q8_256: return blocks * sizeof(input_q8_256);
    default:
        return BORROWED_HEADER + round_up(blocks * (format == INPUT_GGML_Q8_K   ? 292
                                                    : format == INPUT_GGML_Q8_1 ? 8 * 36
                                                                                : 8 * 34),
                                          32);
    }
}

/* Returns the scale, which is NaN if any value is: a broken model must not look like a working one. */
static float quantize(int8_t *out, const float *in, int length)
{
    float largest = 0;
    for (int i = 0; i < length; i++)
        if (isnan(in[i]) || fabsf(in[i]) > largest)
            largest = fabsf(in[i]);
    float gain = quantizer_gain(largest);
    for (int i = 0; i < length; i++)
        out[i] = (int8_t)lrintf(in[i] * gain);
    return largest / 127;
}

static int sum_of(const int8_t *quants, int length)
{
    int sum = 0;
    for (int i = 0; i < length; i++)
        sum += quants[i];
    return sum;
}

static void pack_q8_32(void *out, const float *in, int length)
{
    for (int at = 0; at < length; at += 32) {
        input_q8_32 *block = (input_q8_32 *)out + at / INPUT_BLOCK;
        int8_t *quants = block->quants + at % INPUT_BLOCK;
        block->scales[at / 32 % 8] = quantize(quants, in + at, 32);
        block->offsets[at / 32 % 8] = -128 * sum_of(quants, 32);
    }
}

static void pack_q8_256(void *out, const float *in, int length)
{
    for (int at = 0; at < length; at += INPUT_BLOCK) {
        input_q8_256 *block = (input_q8_256 *)out + at / INPUT_BLOCK;
        block->scale = quantize(block->quants, in + at, INPUT_BLOCK);
        for (int i = 0; i < INPUT_BLOCK; i += 16)
            block->sums_of_16[i / 16] = (int16_t)sum_of(block->quants + i, 16);
        for (int i = 0; i < INPUT_BLOCK; i += 32)
            block->sums_of_32[i / 32] = (int16_t)sum_of(block->quants + i, 32);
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
