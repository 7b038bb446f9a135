/* matmul.c - matrix products in plain C, for any thread.
 *
 * Each block of a weight row is decoded once, and multiplied by up to MATMUL_TOKEN_BLOCK tokens. Quantized
 * products are exact integer sums within a block or group, combined by the fused multiply-adds written here.
 * For Q8_0, NVFP4 and the three common K-quants, the vector kernels do the same float operations in the same
 * order, and give the same bits. */
#include "base/half.h"
#include "base/numbers.h"
#include "kernels/portable/portable.h"

#include <assert.h>
#include <math.h>

/* Adds one block of a weight row to sums[count], one for each token. `weights` is the block itself, which has
 * `length` columns from `col`: INPUT_BLOCK, or fewer at the end of a row. inputs[count] are the tokens' whole
 * packed rows. */
typedef void block_product(float *sums, const uint8_t *const *inputs, int count, tensor_type type,
                           const uint8_t *weights, int col, int length);

static void float_product(float *sums, const uint8_t *const *inputs, int count, tensor_type type,
                          const uint8_t *weights, int col, int length)
{
    float w[INPUT_BLOCK];
    decode_row(w, type, weights, length);
    for (int t = 0; t < count; t++) {
        const float *x = (const float *)inputs[t] + col;
        float lanes[8] = {0}; /* separate sums, so that a compiler may vectorize */
        for (int i = 0; i < length; i += 8)
            for (int j = 0; j < 8; j++)
                lanes[j] += w[i + j] * x[i + j];
        for (int j = 0; j < 8; j++)
            sums[t] += lanes[j];
    }
}

static void q8_0_product(float *sums, const uint8_t *const *inputs, int count, tensor_type type,
                         const uint8_t *weights, int col, int length)
{
    (void)type;
    for (int g = 0; g < length / 32; g++) {
        const block_q8_0 *w = (const block_q8_0 *)weights + g;
        float scale = f16_to_float(w->scale);
        for (int t = 0; t < count; t++) {
            const input_q8_32 *x = (const input_q8_32 *)inputs[t] + col / INPUT_BLOCK;
            int dot = 0;
            for (int i = 0; i < 32; i++)
                dot += w->quants[i] * x->quants[32 * g + i];
            sums[t] = fmaf((float)dot, scale * x->scales[g], sums[t]);
        }
    }
}

static void nvfp4_product(float *sums, const uint8_t *const *inputs, int count, tensor_type type,
                          const uint8_t *weights, int col, int length)
{
    (void)type;
    for (int g = 0; g < length / 16; g++) {
        int8_t levels[16];
        float scale = nvfp4_group_read(levels, weights, g);
        for (int t = 0; t < count; t++) {
            const input_q8_32 *x = (const input_q8_32 *)inputs[t] + col / INPUT_BLOCK;
            int dot = 0;
            for (int i = 0; i < 16; i++)
                dot += levels[i] * x->quants[16 * g + i];
            sums[t] = fmaf((float)dot, scale * x->scales[g / 2], sums[t]);
        }
    }
}

/* The groups' scales and the input's shifts are integers, so the whole block is one integer sum. The minimums
 * need only the sums of the inputs, which packing has left ready. */
static void k_quant_product(float *sums, const uint8_t *const *inputs, int count, tensor_type type,
                            const uint8_t *weights, int col, int length)
{
    (void)length;
    plain_block w;
    int16_t scaled[256];
    plain_block_read(&w, type, weights);
    for (int g = 0; g < 16; g++)
        for (int i = 16 * g; i < 16 * g + 16; i++)
            scaled[i] = (int16_t)(w.scales[g] * w.quants[i]);
    for (int t = 0; t < count; t++) {
        const input_q8_256 *x = (const input_q8_256 *)inputs[t] + col / INPUT_BLOCK;
        int dot = 0, mins = 0;
        for (int g = 0; g < 8; g++) {
            int run = 0;
            for (int i = 32 * g; i < 32 * g + 32; i++)
                run += scaled[i] * x->quants[i];
            dot += run * (1 << x->shifts[g]);
        }
        for (int g = 0; g < 16; g++)
            mins += w.mins[g] * x->sums_of_16[g];
        sums[t] = fmaf(fmaf(-w.min_scale, (float)mins, w.scale * (float)dot), x->scale, sums[t]);
    }
}

/* The vector kernels add a coded type's groups in another order, so they agree only to within rounding. */
static void coded_product(float *sums, const uint8_t *const *inputs, int count, tensor_type type,
                          const uint8_t *weights, int col, int length)
{
    for (int g = 0; g < length / 16; g++) {
        plain_group w;
        coded_group_read(&w, type, weights, g);
        for (int t = 0; t < count; t++) {
            const int8_t *quants;
            float scale;
            if (has_groups_of_16(type)) {
                const input_q8_256 *x = (const input_q8_256 *)inputs[t] + col / INPUT_BLOCK;
                quants = x->quants;
                scale = x->scale * (float)(1 << x->shifts[g / 2]);
            } else {
                const input_q8_32 *x = (const input_q8_32 *)inputs[t] + col / INPUT_BLOCK;
                quants = x->quants;
                scale = x->scales[g / 2];
            }
            int dot = 0, total = 0;
            for (int i = 0; i < 16; i++) {
                dot += w.levels[i] * quants[16 * g + i];
                total += quants[16 * g + i];
            }
            sums[t] = fmaf(w.scale * (float)dot + w.offset * (float)total, scale, sums[t]);
        }
    }
}

static void multiply(const matmul_args *a, tensor_type type, block_product *product)
{
    assert(a->cols % 32 == 0);
    for (int first = 0; first < a->tokens; first += MATMUL_TOKEN_BLOCK) {
        int count = min_int(MATMUL_TOKEN_BLOCK, a->tokens - first);
        const uint8_t *inputs[MATMUL_TOKEN_BLOCK];
        for (int t = 0; t < count; t++)
            inputs[t] = matmul_input(a, first + t);
        for (int row = 0; row < a->rows; row++) {
            const uint8_t *weights = a->weights + (size_t)row * a->row_bytes;
            float sums[MATMUL_TOKEN_BLOCK] = {0};
            for (int col = 0; col < a->cols; col += INPUT_BLOCK)
                product(sums, inputs, count, type, weights + type_row_bytes(type, (size_t)col), col,
                        min_int(INPUT_BLOCK, a->cols - col));
            for (int t = 0; a->scale && t < count; t++)
                sums[t] *= *a->scale;
            for (int t = 0; t < count; t++) {
                float *out = matmul_output(a, first + t) + row;
                *out = a->accumulate ? *out + sums[t] : sums[t];
            }
        }
    }
}

static void matmul_f32(const matmul_args *a)
{
    multiply(a, TYPE_F32, float_product);
}

static void matmul_f16(const matmul_args *a)
{
    multiply(a, TYPE_F16, float_product);
}

static void matmul_bf16(const matmul_args *a)
{
    multiply(a, TYPE_BF16, float_product);
}

static void matmul_q8_0(const matmul_args *a)
{
    multiply(a, TYPE_Q8_0, q8_0_product);
}

static void matmul_q4_k(const matmul_args *a)
{
    multiply(a, TYPE_Q4_K, k_quant_product);
}

static void matmul_q5_k(const matmul_args *a)
{
    multiply(a, TYPE_Q5_K, k_quant_product);
}

static void matmul_q6_k(const matmul_args *a)
{
    multiply(a, TYPE_Q6_K, k_quant_product);
}

static void matmul_nvfp4(const matmul_args *a)
{
    multiply(a, TYPE_NVFP4, nvfp4_product);
}

static void matmul_coded(const matmul_args *a)
{
    multiply(a, a->type, coded_product);
}

void portable_fill_matmul(kernels *k)
{
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
        if (is_coded(type))
            k->matmul[type] =
                (matmul_kernel){matmul_coded, has_groups_of_16(type) ? INPUT_Q8_256 : INPUT_Q8_32};
    k->matmul[TYPE_F32] = (matmul_kernel){matmul_f32, INPUT_F32};
    k->matmul[TYPE_F16] = (matmul_kernel){matmul_f16, INPUT_F32};
    k->matmul[TYPE_BF16] = (matmul_kernel){matmul_bf16, INPUT_F32};
    k->matmul[TYPE_Q8_0] = (matmul_kernel){matmul_q8_0, INPUT_Q8_32};
    k->matmul[TYPE_Q4_K] = (matmul_kernel){matmul_q4_k, INPUT_Q8_256};
    k->matmul[TYPE_Q5_K] = (matmul_kernel){matmul_q5_k, INPUT_Q8_256};
    k->matmul[TYPE_Q6_K] = (matmul_kernel){matmul_q6_k, INPUT_Q8_256};
    k->matmul[TYPE_NVFP4] = (matmul_kernel){matmul_nvfp4, INPUT_Q8_32};
}
