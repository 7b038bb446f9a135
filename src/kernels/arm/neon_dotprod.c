/* neon_dotprod.c - the quantized products of simd/, with the instruction that sums four products of bytes. */
#define USE_DOT 1

#include "kernels/arm/vector_neon.h"

#include "kernels/arm/arm.h"
#include "kernels/simd/matmul_quant.h"

void neon_dotprod_fill(kernels *k)
{
    fill_matmul_quant(k);
}
