/* avx2.c - the kernels of simd/, on 256 bits. */
#include "kernels/x86/run_avx2.h"

#include "kernels/simd/attend.h"
#include "kernels/simd/matmul_float.h"
#include "kernels/simd/matmul_quant.h"
#include "kernels/simd/rowwise.h"
#include "kernels/x86/x86.h"

void avx2_fill(kernels *k)
{
    fill_matmul_float(k);
    fill_matmul_quant(k);
    fill_rowwise(k);
    fill_attention(k);
}
