/* x86.h - the x86-64 kernel sets. Each .c file is compiled for its instruction set, and fills the table.
 *
 * Only kernels.c calls these from outside, on any thread. A set may be filled only if the CPU has it, since
 * even its fill function may use those instructions. */
#pragma once

#include "kernels/kernels.h"

bool x86_has_avx2(void);
bool x86_has_avx2_vnni(void);
bool x86_has_avx512(void);
bool x86_has_avx512_vnni(void);
bool x86_has_avx512_bf16(void);
bool x86_is_zen5(void); /* or later */

void avx2_fill(kernels *k);
void avx2_vnni_fill(kernels *k);
void avx512_fill(kernels *k);
void avx512_vnni_fill(kernels *k);
void avx512_zen5_fill(kernels *k); /* avx512_vnni_fill's kernels, with other prefetches */
void avx512_bf16_fill(kernels *k);
