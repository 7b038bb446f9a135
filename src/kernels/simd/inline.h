/* inline.h - what makes one kernel source serve many tile sizes.
 *
 * A KERNEL_PART is always inlined, so a size passed as a constant unrolls its loops and its arrays become
 * registers. */
#pragma once

#include <stdint.h>
#include <string.h>

#define KERNEL_PART static inline __attribute__((always_inline, unused))
/* For a kernel's alternatives, which would otherwise disturb each other's use of registers. */
#define KERNEL_APART static __attribute__((noinline, unused))
#ifdef LAGOON_SANITIZED /* instrumenting the unrolled code takes ten minutes */
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1")

/* Pins a running sum in a register here. Otherwise the compiler reorders integer additions and spills, or
 * puts off the arithmetic and leaves the prefetches in one burst. */
#if defined(__aarch64__)
#define SETTLE(vector) __asm__ volatile("" : "+w"(vector))
#else
#define SETTLE(vector) __asm__ volatile("" : "+v"(vector))
#endif

/* A file defines these as 1, first, to use an instruction that sums four products of bytes (VNNI, or Arm's
 * dotprod), or one that multiplies small matrices of bytes (Arm's i8mm). */
#ifndef USE_DOT
#define USE_DOT 0
#endif
#ifndef USE_MATRIX
#define USE_MATRIX 0
#endif

#define CACHE_LINE 64

/* Takes a number, since the address may lie past the end of anything. It asks for the first-level cache:
 * Zen 5 drops requests for the second when it is busy, and each line that it drops stalls a kernel. */
KERNEL_PART void prefetch_far(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 3); /* NOLINT(performance-no-int-to-ptr) */
}

KERNEL_PART int32_t load_four_bytes(const void *data)
{
    int32_t value;
    memcpy(&value, data, sizeof value);
    return value;
}
