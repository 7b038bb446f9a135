/* ptx.cuh - the instructions that CUDA C has no word for, one function each.
 *
 * The other files here use nothing else beyond C11 and CUDA's built-in functions. So they also compile as C,
 * beside tests/emulator/ptx.h in place of this file, which is how they are tested without a card. Everything
 * in this folder runs on the card and owns no memory.
 *
 * An instruction with "sync.aligned" in its name must be reached by all 32 lanes of a warp together. */
#pragma once

#include <stdint.h>

#define DEVICE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
/* sm_75 has smaller tensor-core tiles, and neither asynchronous copies nor warp reductions. */
#define TURING (__CUDA_ARCH__ < 800)

/* The block's shared memory, aligned to 16 bytes. EACH_KERNEL gives its size. */
DEVICE void *shared_memory(void)
{
    extern __shared__ uint4 dynamic_shared[];
    return dynamic_shared;
}

/* A launch reads a weight once, so this marks it as the first to leave the caches. */
#define load_weights(pointer) __ldcs(pointer)
/* Keys and values are read from the L2 cache, past the L1, and so include what the same
 * block has just stored. */
#define load_kv(pointer) __ldcg(pointer)

/* Returns `value`, but hides that from the compiler. Whatever is derived from the result is then computed
 * where it is used, and is not hoisted out of a loop to occupy a register. */
DEVICE int opaque(int value)
{
    asm volatile("" : "+r"(value));
    return value;
}

DEVICE void prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* A "half" is an f16. They are passed as their bits, often two in a word with the first in the low 16. */
DEVICE float from_half(uint32_t low_bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)low_bits));
    return value;
}

DEVICE uint16_t to_half(float value)
{
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

DEVICE uint32_t to_halves(float low, float high)
{
#if TURING
    return to_half(low) | (uint32_t)to_half(high) << 16;
#else
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#endif
}

DEVICE uint32_t subtract_halves(uint32_t a, uint32_t b)
{
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE uint32_t multiply_halves(uint32_t a, uint32_t b)
{
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

/* Loads four 8x8 matrices of halves from shared memory. Lane 8m + r gives the address of row r of matrix m,
 * which must be aligned to 16 bytes. Of each matrix, lane 4g + t receives columns 2t and 2t + 1 of row g. */
DEVICE uint4 load_matrices(const void *row)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"((uint32_t)__cvta_generic_to_shared(row))
                 : "memory");
    return m;
}

/* The same, but lane 4g + t receives rows 2t and 2t + 1 of column g. */
DEVICE uint4 load_matrices_transposed(const void *row)
{
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"((uint32_t)__cvta_generic_to_shared(row))
                 : "memory");
    return m;
}

/* The tensor cores: c += A B, where A is m by k and B is k by n. warp.cuh says what each lane holds. */

#if TURING

DEVICE void mma_m8n8k16_s8(int *c, uint32_t a, uint32_t b)
{
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(c[0]), "+r"(c[1])
        : "r"(a), "r"(b));
}

DEVICE void mma_m16n8k8_f16(float *c, uint32_t a0, uint32_t a1, uint32_t b)
{
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(b));
}

#else

DEVICE void mma_m16n8k32_s8(int *c, uint4 a, uint2 b)
{
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

DEVICE void mma_m16n8k16_f16(float *c, uint4 a, uint2 b)
{
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

/* Starts copying 16 aligned bytes from global to shared memory. They are there once this thread has called
 * wait_for_async_copies. */
DEVICE void copy_async(void *to, const void *from)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((uint32_t)__cvta_generic_to_shared(to)),
                 "l"(from)
                 : "memory");
}

DEVICE void wait_for_async_copies(void)
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

#endif
