/* x86.h - the x86-64 kernel sets. Each .c file is compiled for its instruction set, and fills the table. */
#pragma once

#include "kernels/kernels.h"

bool x86_has_avx2(void);
bool x86_has_avx2_vnni(void);
bool x86_has_avx512(void);
bool x86_has_avx512_vnni(void);
bool x86_has_avx512_bf16(void);

void avx2_fill(kernels *k);
void avx2_vnni_fill(kernels *k);
void avx512_fill(kernels *k);
void avx512_vnni_fill(kernels *k);
void avx512_bf16_fill(kernels *k);
