/* avx512_vnni.c - the quantized kernels of simd/, on 512 bits with VNNI, and the sweeps for one token. */
#define USE_DOT 1

#include "kernels/x86/vector_avx512.h"

#include "kernels/x86/sweep_q8_0.h"

#include "kernels/simd/attend.h"
#include "kernels/simd/matmul_quant.h"
#include "kernels/x86/x86.h"

void avx512_vnni_fill(kernels *k)
{
    fill_matmul_quant(k);
    fill_attention(k);
    if (x86_is_zen5())
        avx512_zen5_fill(k);
}
