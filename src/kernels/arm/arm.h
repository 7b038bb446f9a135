/* arm.h - the arm64 kernel sets. Each .c file is compiled for its instruction set, and fills the table.
 *
 * Only kernels.c calls these, on any thread. A set may be filled only if the CPU has it. */
#pragma once

#include "kernels/kernels.h"

bool arm_has_dotprod(void);
bool arm_has_i8mm(void);

void neon_fill(kernels *k);
void neon_dotprod_fill(kernels *k);
void neon_i8mm_fill(kernels *k);
