/* neon.c - the kernels of simd/ for any 64-bit Arm. Quantized products stay portable until there
 * is dotprod. */
#include "kernels/arm/vector_neon.h"

#include "kernels/arm/arm.h"
#include "kernels/simd/attend.h"
#include "kernels/simd/matmul_float.h"
#include "kernels/simd/rowwise.h"

void neon_fill(kernels *k)
{
    fill_matmul_float(k);
    fill_rowwise(k);
    fill_attention(k);
}
