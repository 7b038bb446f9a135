/* avx512_zen5.c - the same as avx512_vnni.c, with the prefetches that Zen 5 wants.
 *
 * A prefetch's cache level is part of the instruction, so the kernels have to be compiled again. */
#define USE_DOT 1
#define PREFETCH_TO_FIRST_LEVEL 1

#include "kernels/x86/vector_avx512.h"

#include "kernels/x86/sweep_q8_0.h"

#include "kernels/simd/attend.h"
#include "kernels/simd/matmul_quant.h"
#include "kernels/x86/x86.h"

void avx512_zen5_fill(kernels *k)
{
    fill_matmul_quant(k);
    fill_attention(k);
}
