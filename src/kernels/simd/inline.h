/* inline.h - what makes one kernel source serve many tile sizes.
 *
 * A KERNEL_PART is always inlined, so a size passed as a constant unrolls its loops and its arrays become
 * registers. */
#pragma once

#include <stdint.h>
#include <string.h>

#define KERNEL_PART static inline __attribute__((always_inline, unused))
#ifdef LAGOON_SANITIZED /* instrumenting the unrolled code takes ten minutes */
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1")

/* Pins a running sum in a register here. Otherwise the compiler reorders integer additions and spills. */
#if defined(__aarch64__)
#define SETTLE(vector) __asm__("" : "+w"(vector))
#else
#define SETTLE(vector) __asm__("" : "+v"(vector))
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

/* Into the second-level cache. Takes a number, since the address may lie past the end of anything. */
KERNEL_PART void prefetch_far(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

KERNEL_PART int32_t load_four_bytes(const void *data)
{
    int32_t value;
    memcpy(&value, data, sizeof value);
    return value;
}
