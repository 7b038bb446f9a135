#include "unit.h"

#include "base/numbers.h"
#include "base/random.h"
#include "borrowed/types.h"

#include <math.h>

/* Enough blocks to name every entry of the largest codebook, all but surely. */
#define ROWS 1024
#define COLS 256

/* Any bytes are a block, provided that its scales are of a usable size. */
static void make_weights(uint8_t *weights, float (*decoded)[COLS], tensor_type type)
{
    const type_info *info = type_find(type);
    rng random = {0};
    for (int at = 0; at < ROWS * COLS; at += info->block_values, weights += info->block_bytes) {
        float *values = decoded[at / COLS] + at % COLS, size = 0;
        while (!(size > 1e-2f && size < 1e4f)) {
            for (int i = 0; i < info->block_bytes; i++)
                weights[i] = (uint8_t)rng_next(&random);
            any_type_decode(values, type, weights, info->block_values);
            size = 0;
            for (int i = 0; i < info->block_values; i++)
                size += fabsf(values[i]);
        }
    }
}

/* Token i is the unit vector i, so each output is one weight. */
static void check_type(kernels *k, tensor_type type)
{
    static _Alignas(64) uint8_t weights[ROWS * COLS], inputs[COLS][sizeof(input_q8_256)];
    static float decoded[ROWS][COLS], out[COLS][ROWS];
    const matmul_kernel *kernel = &k->matmul[type];
    make_weights(weights, decoded, type);
    for (int t = 0; t < COLS; t++) {
        float unit[COLS] = {0};
        unit[t] = 1;
        k->pack[kernel->input](inputs[t], unit, COLS);
    }
    kernel->run(&(matmul_args){weights, type_row_bytes(type, COLS), ROWS, COLS, COLS, (uint8_t *)inputs,
                               sizeof *inputs, .out = (float *)out, .out_stride = ROWS, .type = type,
                               .codebook = kernel->codebook});
    int wrong = 0;
    for (int row = 0; row < ROWS; row++) {
        float largest = 0;
        for (int i = 0; i < COLS; i++)
            largest = fmaxf(largest, fabsf(decoded[row][i]));
        for (int i = 0; i < COLS; i++)
            wrong += !(fabsf(out[i][row] - decoded[row][i]) <= 1e-5f * largest);
    }
    if (wrong)
        print_error("%s, with the %s kernels\n", type_find(type)->name, k->name);
    assert_int_equal(wrong, 0);
}

TEST(coded_kernels_read_every_weight_as_ggml_does)
{
    kernels k;
    error err;
    if (!any_type_can_decode(TYPE_IQ2_XXS))
        skip();
    for (int level = 0; kernels_name(level); level++)
        for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
            if (is_coded(type) && kernels_init(&k, kernels_name(level), &err) && k.matmul_coded) {
                assert_true(borrowed_kernel_add(&k, type, &err));
                assert_true(k.matmul[type].run == k.matmul_coded);
                check_type(&k, type);
            }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(coded_kernels_read_every_weight_as_ggml_does)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
