/* inline.h - what makes one kernel source serve many tile sizes.
 *
 * A KERNEL_PART is always inlined, so a size passed as a constant unrolls its loops and its arrays become
 * registers. */
#pragma once

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define KERNEL_PART static inline __attribute__((always_inline, unused))
#ifdef __SANITIZE_ADDRESS__ /* instrumenting the unrolled code takes ten minutes */
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1")

/* Pins a running sum in a register here. Otherwise the compiler reorders integer additions and spills. */
#define SETTLE(vector) __asm__("" : "+v"(vector))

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
