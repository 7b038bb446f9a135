/* emulate.h - SIMDe's software versions in place of the VNNI and BF16 instructions. */
#pragma once
#pragma GCC system_header

#include <immintrin.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>

/* Out of line, or the unrolled kernels take minutes to compile. */
#define EMULATED static __attribute__((noinline, unused))

#ifdef __AVX512F__
EMULATED __m512i emulated_dpbusd(__m512i sum, __m512i a, __m512i b)
{
    return simde_mm512_dpbusd_epi32(sum, a, b);
}

EMULATED __m512i emulated_dpwssd(__m512i sum, __m512i a, __m512i b)
{
    return simde_mm512_dpwssd_epi32(sum, a, b);
}

EMULATED __m512 emulated_dpbf16(__m512 sum, __m512bh a, __m512bh b)
{
    simde__m512bh left, right;
    simde_memcpy(&left, &a, sizeof left);
    simde_memcpy(&right, &b, sizeof right);
    return simde_mm512_dpbf16_ps(sum, left, right);
}

#define _mm512_dpbusd_epi32 emulated_dpbusd
#define _mm512_dpwssd_epi32 emulated_dpwssd
#define _mm512_dpbf16_ps emulated_dpbf16
#else
EMULATED __m256i emulated_dpbusd(__m256i sum, __m256i a, __m256i b)
{
    return simde_mm256_dpbusd_epi32(sum, a, b);
}

EMULATED __m256i emulated_dpwssd(__m256i sum, __m256i a, __m256i b)
{
    return simde_mm256_dpwssd_epi32(sum, a, b);
}

#define _mm256_dpbusd_avx_epi32 emulated_dpbusd
#define _mm256_dpwssd_avx_epi32 emulated_dpwssd
#endif
