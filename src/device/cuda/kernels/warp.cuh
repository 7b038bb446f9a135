/* warp.cuh - what a warp or a block does together, the same on Turing as on later cards. Every lane of the
 * warp, or thread of the block, must make the same call.
 *
 * A "quad" is four adjacent lanes: lane 4g + t is member t of quad g. The tensor cores multiply A, which has
 * 16 rows, by B, which has 8 columns. That lane holds parts of rows g and g + 8 of A, and of column g of B.
 * Its four results are columns 2t and 2t + 1 of row g, and then the same of row g + 8. */
#pragma once

#include "device/cuda/kernels/arguments.h"

#define ALL_LANES 0xffffffffu

/* Lane, warp and quad numbers are derived from this afresh at each use, which is cheaper in registers than
 * keeping them. Being unsigned makes each a shift or a mask. */
DEVICE unsigned unsigned_thread_index(void)
{
    return (unsigned)opaque((int)threadIdx.x);
}

DEVICE int thread_index(void)
{
    return (int)threadIdx.x;
}

DEVICE int lane_index(void)
{
    return (int)(unsigned_thread_index() % WARP);
}

DEVICE int warp_index(void)
{
    return (int)(unsigned_thread_index() / WARP);
}

DEVICE int quad_index(void)
{
    return (int)(unsigned_thread_index() % WARP / 4);
}

DEVICE int quad_member(void)
{
    return (int)(unsigned_thread_index() % 4);
}

/* Sums within each run of `lanes` adjacent lanes, a power of 2. All lanes of a run get the same bits. */
DEVICE float sum_over(float value, int lanes)
{
    UNROLL
    for (int step = lanes / 2; step > 0; step /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

DEVICE float largest_over(float value, int lanes)
{
    UNROLL
    for (int step = lanes / 2; step > 0; step /= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

DEVICE uint32_t warp_largest(uint32_t value)
{
#if TURING
    UNROLL
    for (int step = WARP / 2; step > 0; step /= 2) {
        uint32_t other = __shfl_xor_sync(ALL_LANES, value, step);
        value = other > value ? other : value;
    }
    return value;
#else
    return __reduce_max_sync(ALL_LANES, value);
#endif
}

DEVICE int warp_total(int value)
{
#if TURING
    UNROLL
    for (int step = WARP / 2; step > 0; step /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
#else
    return __reduce_add_sync(ALL_LANES, value);
#endif
}

/* c[4] += A B, for signed bytes, 32 deep. Words a.x and a.z are of row g, and meet b.x and b.y. Words a.y and
 * a.w are the same of row g + 8. */
DEVICE void mma_bytes(int *c, uint4 a, uint2 b)
{
#if TURING
    mma_m8n8k16_s8(c, a.x, b.x);
    mma_m8n8k16_s8(c + 2, a.y, b.x);
    mma_m8n8k16_s8(c, a.z, b.y);
    mma_m8n8k16_s8(c + 2, a.w, b.y);
#else
    mma_m16n8k32_s8(c, a, b);
#endif
}

/* The same, 16 halves deep, summed in f32. */
DEVICE void mma_halves(float *c, uint4 a, uint2 b)
{
#if TURING
    mma_m16n8k8_f16(c, a.x, a.y, b.x);
    mma_m16n8k8_f16(c, a.z, a.w, b.y);
#else
    mma_m16n8k16_f16(c, a, b);
#endif
}

/* Copies 16 aligned bytes from global to shared memory. The block may read them only after finish_staging. */
DEVICE void stage_bytes(void *to, const void *from)
{
#if TURING
    *(uint4 *)to = *(const uint4 *)from;
#else
    copy_async(to, from);
#endif
}

DEVICE void finish_staging(void)
{
#if !TURING
    wait_for_async_copies();
#endif
    __syncthreads();
}

/* True, for all its threads, in the last of `expected` blocks to get here. That block can go on with work
 * that would otherwise need another launch: the fences let it read what the others wrote before they arrived,
 * provided that it reads past its L1 cache, with __ldcg. No block waits for another, so they need not be
 * resident together. `*arrivals` must start at 0, and is left at 0 for the next launch. */
DEVICE bool arrives_last(int *arrivals, int expected, int *shared_flag)
{
    __threadfence();
    __syncthreads();
    if (thread_index() == 0) {
        *shared_flag = atomicAdd(arrivals, 1) == expected - 1;
        if (*shared_flag)
            *arrivals = 0;
        __threadfence();
    }
    __syncthreads();
    return *shared_flag;
}
