/* run_avx2.h - the inner loop of Q4_K's full tile, for AVX2 without VNNI.
 *
 * It needs exactly the 16 registers: 12 for the runs of six tokens, two for the panel's quants (a and b),
 * one for a broadcast input (x), and one for a product. From C, GCC 12 copies and reloads in it; Clang
 * does not. */
#pragma once

#include "kernels/x86/vector_avx2.h"

#if !defined(__clang__) && !defined(LAGOON_SANITIZED) /* sanitizers do not see into assembly */
#define HAS_FULL_Q4_K_RUN

#define LOAD_QUANTS(j) "vmovdqa 64*" j "(%[quants]), %[a]\n vmovdqa 64*" j "+32(%[quants]), %[b]\n"
#define START_TOKEN(t)                                                                                       \
    "vpbroadcastd (%[in" #t "], %[column]), %[x]\n"                                                          \
    "vpmaddubsw %[x], %[a], %[a" #t "]\n"                                                                    \
    "vpmaddubsw %[x], %[b], %[b" #t "]\n"
#define ADD_TOKEN(t)                                                                                         \
    "vpbroadcastd 4*\\j(%[in" #t "], %[column]), %[x]\n"                                                     \
    "vpmaddubsw %[x], %[a], %[product]\n vpaddw %[product], %[a" #t "], %[a" #t "]\n"                        \
    "vpmaddubsw %[x], %[b], %[x]\n vpaddw %[x], %[b" #t "], %[b" #t "]\n"
#define TOKEN_RUNS(t) [a##t] "=&x"(runs[t][0]), [b##t] "=&x"(runs[t][1]),
#define TOKEN_INPUT(t) [in##t] "r"(in[t]),
#define EACH_TOKEN(part) part(0) part(1) part(2) part(3) part(4) part(5)

/* Sets runs[6][2] to the 16-bit sums of quants[8][2] times each input's 32 bytes from `column`. */
KERNEL_PART void full_q4_k_run(vi (*runs)[2], const vi (*quants)[2], const uint8_t *const *in, size_t column)
{
    vi a, b, x, product;
    /* clang-format off */
    __asm__(LOAD_QUANTS("0") EACH_TOKEN(START_TOKEN)
            ".irp j, 1, 2, 3, 4, 5, 6, 7\n" LOAD_QUANTS("\\j") EACH_TOKEN(ADD_TOKEN) ".endr"
            : EACH_TOKEN(TOKEN_RUNS) [a] "=&x"(a), [b] "=&x"(b), [x] "=&x"(x), [product] "=&x"(product)
            : EACH_TOKEN(TOKEN_INPUT) [quants] "r"(quants), [column] "r"(column)
            : "memory");
    /* clang-format on */
}
#endif
