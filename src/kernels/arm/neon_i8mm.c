/* neon_i8mm.c - the quantized products of simd/, with the instruction that multiplies small matrices
 * of bytes. */
#define USE_DOT 1
#define USE_MATRIX 1

#include "kernels/arm/matrix.h"

#include "kernels/arm/arm.h"
#include "kernels/simd/matmul_quant.h"

void neon_i8mm_fill(kernels *k)
{
    fill_matmul_quant(k);
}
