/* avx2_vnni.c - the quantized kernels of simd/, on 256 bits with VNNI, as on Intel's desktops since
 * Alder Lake. */
#define USE_DOT 1

#include "kernels/x86/vector_avx2.h"

#include "kernels/simd/attend.h"
#include "kernels/simd/matmul_quant.h"
#include "kernels/x86/x86.h"

void avx2_vnni_fill(kernels *k)
{
    fill_matmul_quant(k);
    fill_attention(k);
}
