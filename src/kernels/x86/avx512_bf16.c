/* avx512_bf16.c - products with BF16 weights, where the CPU multiplies that type itself. The inputs are
 * rounded to BF16 too. */
#define USE_BF16 1

#include "kernels/x86/vector_avx512.h"

#include "kernels/simd/matmul_float.h"
#include "kernels/x86/x86.h"

static void matmul_bf16_pairs(const matmul_args *a)
{
    matmul_float(a, FLOAT_BF16_PAIRS);
}

void avx512_bf16_fill(kernels *k)
{
    k->matmul[TYPE_BF16] = (matmul_kernel){matmul_bf16_pairs, INPUT_BF16};
}
