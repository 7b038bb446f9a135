#include "check.h"

#include "base/half.h"
#include "base/numbers.h"

#include <stdio.h>

#define LONGEST_ROW (12288 + 256)
#define OUTPUT_GAP 3 /* floats between output rows, which must stay untouched */

typedef struct {
    tensor_type type;
    int rows, cols, tokens;
    bool scattered; /* row lists, and accumulation */
    int extreme; /* 0 for random values, else the byte that fills the weights, against the largest inputs */
} matmul_case;

static const float MATRIX_SCALE = 3e-4f;

static void put_half(uint8_t *at, uint16_t half)
{
    memcpy(at, &half, sizeof half);
}

static size_t scale_offset(tensor_type type)
{
    size_t bytes = (size_t)type_find(type)->block_bytes;
    bool is_last = type == TYPE_Q3_K || type == TYPE_Q6_K || type == TYPE_TQ1_0 || type == TYPE_TQ2_0;
    return type == TYPE_Q2_K ? bytes - 4 : is_last ? bytes - 2 : 0;
}

static uint8_t *make_weights(harness *h, const matmul_case *c)
{
    size_t size = (size_t)c->rows * type_row_bytes(c->type, (size_t)c->cols);
    uint8_t *weights = guarded(size);
    for (size_t i = 0; i < size; i++)
        weights[i] = (uint8_t)(c->extreme ? (uint64_t)c->extreme : rng_next(&h->random));
    for (uint8_t *block = weights; block < weights + size; block += type_find(c->type)->block_bytes) {
        float value = (float)(2 * rng_uniform(&h->random) - 1);
        if (c->type == TYPE_F32)
            memcpy(block, &value, sizeof value);
        else if (c->type == TYPE_BF16)
            put_half(block, bf16_from_float(value));
        else if (c->type == TYPE_MXFP4)
            block[0] = (uint8_t)(120 + 4 * value);
        else if (c->type == TYPE_IQ1_M) /* the top of the scale's exponent */
            block[55] = (block[55] & 0x8f) | 0x20;
        else if (c->type != TYPE_NVFP4) /* an F16 value, or a block's scale */
            put_half(block + scale_offset(c->type), f16_from_float(value / 64));
        if (c->type == TYPE_Q2_K || c->type == TYPE_Q4_K || c->type == TYPE_Q5_K ||
            has_minimums_of_32(c->type))
            put_half(block + scale_offset(c->type) + 2, f16_from_float((float)rng_uniform(&h->random) / 8));
    }
    return weights;
}

/* The arguments for one table, with the inputs in its format and a fresh output. */
static matmul_args prepare(const kernels *k, const matmul_case *c, const uint8_t *weights,
                           const float *inputs)
{
    matmul_kernel kernel = k->matmul[c->type];
    input_format format = kernel.input;
    size_t stride = input_row_bytes(format, c->cols), out_stride = (size_t)c->rows + OUTPUT_GAP;
    uint8_t *packed = guarded(stride * (size_t)c->tokens);
    float *out = guarded(out_stride * (size_t)c->tokens * sizeof *out);
    int *order = guarded((size_t)c->tokens * sizeof *order),
        *rotated = guarded((size_t)c->tokens * sizeof *order);
    for (int t = 0; t < c->tokens; t++) {
        order[t] = c->tokens - 1 - t;
        rotated[t] = (t + 1) % c->tokens;
        if (format != INPUT_F32)
            k->pack[format](packed + (size_t)t * stride, inputs + (size_t)t * (size_t)c->cols, c->cols);
    }
    for (size_t i = 0; i < out_stride * (size_t)c->tokens; i++)
        out[i] = (float)(i % 7);
    return (matmul_args){.weights = weights,
                         .row_bytes = type_row_bytes(c->type, (size_t)c->cols),
                         .rows = c->rows,
                         .cols = c->cols,
                         .tokens = c->tokens,
                         .in = format == INPUT_F32 ? (const uint8_t *)inputs : packed,
                         .in_stride = stride,
                         .in_rows = c->scattered ? order : NULL,
                         .out = out,
                         .out_stride = out_stride,
                         .out_rows = c->scattered ? rotated : NULL,
                         .accumulate = c->scattered,
                         .type = c->type,
                         .scale = c->type == TYPE_NVFP4 && c->tokens % 3 ? &MATRIX_SCALE : NULL};
}

/* Every input is exact in BF16, and with a 127 in each 32 in the quantized formats too, though some groups
 * are an eighth the size of others. So all the kernels must agree with plain arithmetic on the decoded
 * weights, to within f32 rounding. */
static float *make_inputs(harness *h, const matmul_case *c)
{
    size_t count = (size_t)c->tokens * (size_t)c->cols;
    float *inputs = guarded(count * sizeof *inputs);
    for (size_t i = 0; i < count; i++) {
        size_t token = i / (size_t)c->cols;
        int quant = c->extreme || i % 32 == token % 32 ? 127 : rng_below(&h->random, 255) - 127;
        int shift = c->extreme ? 0 : (int)(rng_next(&(rng){i / 32}) % 4);
        inputs[i] = (float)(quant * (1 << shift)) * (token % 2 ? -0x1p12f : 0x1p-4f);
    }
    return inputs;
}

static void multiply_plainly(const matmul_args *a, const float *inputs)
{
    static float row[LONGEST_ROW];
    for (int r = 0; r < a->rows; r++) {
        const uint8_t *stored = a->weights + (size_t)r * a->row_bytes;
        decode_row(row, a->type, stored, a->cols);
        for (int t = 0; t < a->tokens; t++) {
            const float *x = inputs + (size_t)(a->in_rows ? a->in_rows[t] : t) * (size_t)a->cols;
            double sum = a->accumulate ? matmul_output(a, t)[r] : 0;
            for (int i = 0; i < a->cols; i++)
                sum += (double)row[i] * (double)x[i] * (a->scale ? (double)*a->scale : 1);
            matmul_output(a, t)[r] = (float)sum;
        }
    }
}

static void run_one_token_at_a_time(matmul_kernel kernel, const matmul_args *all)
{
    for (int t = 0; t < all->tokens; t++) {
        matmul_args a = *all;
        a.tokens = 1;
        a.in = matmul_input(all, t);
        a.out = matmul_output(all, t);
        a.in_rows = a.out_rows = NULL;
        kernel.run(&a);
    }
}

static void check_case(harness *h, matmul_case c)
{
    const uint8_t *weights = make_weights(h, &c);
    const float *inputs = make_inputs(h, &c);
    matmul_args plain = prepare(h->portable, &c, weights, inputs),
                twin = prepare(h->portable, &c, weights, inputs);
    matmul_args fast = prepare(h->tested, &c, weights, inputs),
                singly = prepare(h->tested, &c, weights, inputs);
    matmul_kernel kernel = h->tested->matmul[c.type];
    bool has_exact_twin = type_find(c.type)->block_values > 1 && !is_coded(c.type), gaps_kept = true;
    multiply_plainly(&plain, inputs);
    if (has_exact_twin)
        h->portable->matmul[c.type].run(&twin);
    kernel.run(&fast);
    run_one_token_at_a_time(kernel, &singly);

    size_t count = fast.out_stride * (size_t)c.tokens;
    const void *bits = fast.out;
    for (size_t i = 0; i < count; i++)
        gaps_kept &= i % fast.out_stride < (size_t)c.rows || fast.out[i] == (float)(i % 7);
    const char *problem =
        !gaps_kept                                    ? "writes outside its rows"
        : !is_close(fast.out, plain.out, count, 2e-5) ? "differs from plain arithmetic"
        : has_exact_twin && memcmp(bits, twin.out, count * sizeof(float)) != 0 ? "differs from portable"
        : memcmp(bits, singly.out, count * sizeof(float)) != 0                 ? "depends on the other tokens"
                                                                               : NULL;
    expect(h, !problem, "matmul %s, %d x %d, %d tokens, extreme %d: %s", type_find(c.type)->name, c.rows,
           c.cols, c.tokens, c.extreme, problem ? problem : "");
    harness_release();
}

typedef struct {
    const harness *harness;
    tensor_type type;
    matmul_args portable, tested;
} timed_matmul;

static void run_timed(const kernels *k, void *context)
{
    const timed_matmul *t = context;
    const matmul_args *a = k == t->harness->portable ? &t->portable : &t->tested;
    k->matmul[t->type].run(a);
}

/* One token, an expert's share of a prompt, and a whole block. The weights stay in the second-level cache.
 * It draws from a copy of the harness, so that the checks get the same values with and without timing. */
static void time_type(const harness *original, tensor_type type)
{
    harness copy = *original, *h = &copy;
    static const int TOKENS[] = {1, 4, 16, MATMUL_TOKEN_BLOCK};
    for (int i = 0; h->timing && i < COUNT_OF(TOKENS); i++) {
        matmul_case c = {type, 64, 2048, TOKENS[i]};
        const uint8_t *weights = make_weights(h, &c);
        const float *inputs = make_inputs(h, &c);
        timed_matmul t = {h, type, prepare(h->portable, &c, weights, inputs),
                          prepare(h->tested, &c, weights, inputs)};
        char name[48];
        snprintf(name, sizeof name, "matmul %s, %d tokens", type_find(type)->name, c.tokens);
        time_both(h, name, run_timed, &t, (double)c.rows * c.cols * c.tokens, "MAC");
        harness_release();
    }
}

void check_matmul(harness *h)
{
    static const int ROWS[] = {1, 6, 32, 48, 72, 97}, EXTREMES[] = {0xff, 0x80, 0x7f};
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++) {
        if (!h->tested->matmul[type].run)
            continue;
        int block = type_find(type)->block_values, ragged = block == 256 ? 768 : block == 64 ? 320 : 352;
        for (int tokens = 1; tokens <= 13; tokens++)
            for (int i = 0; i < COUNT_OF(ROWS); i++)
                check_case(h,
                           (matmul_case){type, ROWS[i], i % 2 ? 256 : ragged, tokens, (tokens + i / 2) % 2});
        check_case(h, (matmul_case){type, 40, 512, MATMUL_TOKEN_BLOCK + 3, true});
        for (int cols = 3072; cols <= LONGEST_ROW;
             cols += 4736) /* rows of more blocks than a vector has lanes */
            check_case(h, (matmul_case){type, 16, cols / 256 * 256, 3, true});
        for (int i = 0; i < COUNT_OF(EXTREMES); i++) {
            rng before = h->random; /* the same weights in whole tiles, and in strips */
            check_case(h, (matmul_case){type, 32, 512, 10, false, EXTREMES[i]});
            h->random = before;
            check_case(h, (matmul_case){type, 32, 512, 2, false, EXTREMES[i]});
        }
        time_type(h, type);
    }
}
