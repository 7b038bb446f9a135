/* inline.h - what makes one kernel source serve many tile sizes, and keeps the compiler from undoing it.
 *
 * A KERNEL_PART is always inlined, so a size passed as a constant unrolls its loops and its arrays become
 * registers. A `type` is passed as a constant too, so tests of it cost nothing. */
#pragma once

#include <stdint.h>
#include <string.h>

#define KERNEL_PART static inline __attribute__((always_inline, unused))
/* Never inlined. It is for a kernel's alternatives, which would otherwise disturb each other's use
 * of registers. */
#define KERNEL_APART static __attribute__((noinline, unused))

/* Put before a loop: UNROLLED unrolls it whole, and ROLLED keeps it a loop so that the code stays small. */
#ifdef LAGOON_SANITIZED /* instrumenting the unrolled code takes ten minutes */
#define UNROLLED
#define ROLLED
#elif defined(__clang__) /* given a count, it unrolls before inlining has made the bounds constant */
#define UNROLLED _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#endif

#if defined(__aarch64__)
#define IN_REGISTER "+w"
#else
#define IN_REGISTER "+v"
#endif
/* Pins a running sum in a register. Otherwise the compiler reorders integer additions and spills. */
#define PIN(vector) __asm__("" : IN_REGISTER(vector))
/* The same, and the sum must also be computed at this point. Otherwise the compiler may put off the
 * arithmetic, and leave the prefetches in one burst. */
#define SETTLE(vector) __asm__ volatile("" : IN_REGISTER(vector))

/* Hides where a pointer came from. Otherwise the compiler moves loads out of a loop, or keeps a pointer for
 * every row, and runs out of registers. */
#define OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))

/* A file defines these as 1, first, to use an instruction that sums four products of bytes (VNNI, or Arm's
 * dotprod), or one that multiplies small matrices of bytes (Arm's i8mm). */
#ifndef USE_DOT
#define USE_DOT 0
#endif
#ifndef USE_MATRIX
#define USE_MATRIX 0
#endif

#define CACHE_LINE 64

/* Prefetches are for the second-level cache; on Zen 4, asking for the first gets as little as half of the
 * bandwidth. But Zen 5 drops such requests when it is busy, and each line that it drops stalls a kernel. */
#ifndef PREFETCH_TO_FIRST_LEVEL
#define PREFETCH_TO_FIRST_LEVEL 0
#endif

/* Asks memory for a line well before its use. It takes a number, since the address may lie past the end of
 * any object. */
KERNEL_PART void prefetch_far(uintptr_t address)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)address, 0, 2 + PREFETCH_TO_FIRST_LEVEL);
}

/* Brings a line on to the first-level cache, shortly before its use. On Zen 4 that adds an eighth to a
 * sweep's speed. */
KERNEL_PART void prefetch_near(uintptr_t address)
{
    if (!PREFETCH_TO_FIRST_LEVEL)
        __builtin_prefetch((const void *)address); /* NOLINT(performance-no-int-to-ptr) */
}

KERNEL_PART int32_t load_four_bytes(const void *data)
{
    int32_t value;
    memcpy(&value, data, sizeof value);
    return value;
}
