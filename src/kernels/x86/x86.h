/* x86.h - the x86-64 kernel sets. Each .c file is compiled for its instruction set, and fills the table. */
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
void avx512_zen5_fill(kernels *k); /* the same, but for how they prefetch */
void avx512_bf16_fill(kernels *k);
