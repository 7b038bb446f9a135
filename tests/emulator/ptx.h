/* ptx.h - takes the place of kernels/ptx.cuh and of CUDA's built-in words, so that the kernels compile as C.
 *
 * Only what a target has is defined for it, so Turing's version cannot use a later instruction unnoticed. */
#pragma once

#include "base/half.h"
#include "card.h"

#include <math.h>
#include <stdalign.h>

#ifndef TURING
#define TURING 0
#endif
#define DEVICE static inline
#define UNROLL
#define NO_UNROLL

#define threadIdx (this_lane->thread)
#define blockIdx this_block
#define gridDim this_grid

typedef struct {
    alignas(8) uint32_t x;
    uint32_t y;
} uint2;

typedef struct {
    alignas(16) uint32_t x;
    uint32_t y, z, w;
} uint4;

typedef struct {
    alignas(8) float x;
    float y;
} float2;

typedef struct {
    alignas(16) float x;
    float y, z, w;
} float4;

#define make_uint2(...) ((uint2){__VA_ARGS__})
#define make_uint4(...) ((uint4){__VA_ARGS__})
#define make_float2(...) ((float2){__VA_ARGS__})
#define make_float4(...) ((float4){__VA_ARGS__})

DEVICE int min(int a, int b)
{
    return a < b ? a : b;
}

DEVICE int max(int a, int b)
{
    return a > b ? a : b;
}

#define __float_as_uint float_bits
#define __uint_as_float float_from_bits
#define __int_as_float(bits) float_from_bits((uint32_t)(bits))
#define __expf expf
#define __popc __builtin_popcount
#define rsqrtf(x) (1 / sqrtf(x))
#define __ldcg(pointer) (*(pointer))
#define __ldcv(pointer) (*(pointer))
#define __threadfence() ((void)0)
#define __threadfence_system() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define __syncthreads() meet(block_barrier)
#define __syncwarp() meet(warp_barrier)

DEVICE int __float2int_rn(float value)
{
    return isnan(value) ? 0 : value > 2e9f ? INT32_MAX : value < -2e9f ? INT32_MIN : (int)rintf(value);
}

DEVICE uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= (uint32_t)(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

DEVICE int atomicAdd(int *counter, int amount)
{
    *counter += amount;
    return *counter - amount;
}

DEVICE uint32_t exchange(warp_operation *operation, uint32_t mask, uint32_t value, uint32_t source)
{
    if (mask != 0xffffffffu)
        caught("names only some lanes, which the emulator does not support");
    this_lane->in[0] = value;
    this_lane->in[1] = source;
    meet(operation);
    return this_lane->out[0];
}

DEVICE uint32_t shuffle_bits(uint32_t mask, uint32_t value, int source)
{
    return exchange(shuffle, mask, value, (uint32_t)source);
}

DEVICE int shuffle_int(uint32_t mask, int value, int source)
{
    return (int)shuffle_bits(mask, (uint32_t)value, source);
}

DEVICE float shuffle_float(uint32_t mask, float value, int source)
{
    return float_from_bits(shuffle_bits(mask, float_bits(value), source));
}

#define __shfl_sync(mask, value, source)                                                                     \
    _Generic(value, float : shuffle_float, int : shuffle_int, uint32_t : shuffle_bits)(mask, value, source)
#define __shfl_xor_sync(mask, value, step) __shfl_sync(mask, value, (int)threadIdx.x ^ (step))

#if !TURING
#define __reduce_max_sync(mask, value) exchange(reduce_largest, mask, value, 0)
#define __reduce_add_sync(mask, value) (int)exchange(reduce_total, mask, (uint32_t)(value), 0)
#endif

DEVICE void *shared_memory(void)
{
    return block_shared;
}

#define load_weights(pointer) (counts_reads ? count_read(pointer) : (void)0, *(pointer))
#define load_kv load_weights

#define opaque(value) (value)

/* A card ignores a bad address here. */
DEVICE void prefetch(const void *address)
{
    (void)address;
}

DEVICE float from_half(uint32_t low_bits)
{
    return half_values[low_bits & 0xffff];
}

/* Unlike the CPU's, this overflows. */
DEVICE uint16_t to_half(float value)
{
    return fabsf(value) >= 65520 ? (value < 0 ? 0xfc00 : 0x7c00) : f16_from_float(value);
}

DEVICE uint32_t to_halves(float low, float high)
{
    return to_half(low) | (uint32_t)to_half(high) << 16;
}

DEVICE uint32_t subtract_halves(uint32_t a, uint32_t b)
{
    return to_halves(from_half(a) - from_half(b), from_half(a >> 16) - from_half(b >> 16));
}

DEVICE uint32_t multiply_halves(uint32_t a, uint32_t b)
{
    return to_halves(from_half(a) * from_half(b), from_half(a >> 16) * from_half(b >> 16));
}

DEVICE uint4 load_with(warp_operation *operation, const void *row)
{
    this_lane->address = row;
    meet(operation);
    return make_uint4(this_lane->out[0], this_lane->out[1], this_lane->out[2], this_lane->out[3]);
}

#define load_matrices(row) load_with(ldmatrix, row)
#define load_matrices_transposed(row) load_with(ldmatrix_transposed, row)

DEVICE void multiply_with(warp_operation *operation, void *c, size_t count, uint4 a, uint2 b)
{
    memcpy(this_lane->in, &a, sizeof a);
    memcpy(this_lane->in + 4, &b, sizeof b);
    memcpy(this_lane->in + 6, c, count * sizeof(uint32_t));
    meet(operation);
    memcpy(c, this_lane->out, count * sizeof(uint32_t));
}

#if TURING

#define mma_m8n8k16_s8(c, a, b) multiply_with(mma_8x8x16_bytes, c, 2, make_uint4(a), make_uint2(b))
#define mma_m16n8k8_f16(c, a0, a1, b)                                                                        \
    multiply_with(mma_16x8x8_halves, c, 4, make_uint4(a0, a1), make_uint2(b))

#else

#define mma_m16n8k32_s8(c, a, b) multiply_with(mma_16x8x32_bytes, c, 4, a, b)
#define mma_m16n8k16_f16(c, a, b) multiply_with(mma_16x8x16_halves, c, 4, a, b)

/* The old bytes are gone at once, and the new ones come only at the wait: the worst of both ends. */
DEVICE void copy_async(void *to, const void *from)
{
    if (this_lane->pending_count == MOST_PENDING_COPIES)
        caught("has more asynchronous copies under way than the emulator holds");
    this_lane->pending[this_lane->pending_count++] = (pending_copy){to, from};
    *(uint4 *)to = make_uint4(~0u, ~0u, ~0u, ~0u);
}

DEVICE void wait_for_async_copies(void)
{
    while (this_lane->pending_count) {
        pending_copy copy = this_lane->pending[--this_lane->pending_count];
        *(uint4 *)copy.to = *(const uint4 *)copy.from;
    }
}

#endif
