/* probes.cuh - two kernels that only read, or only multiply. The others are rated against them.
 *
 * Both take any number of blocks of ROW_WARPS warps, and no shared memory. Each ends in a store on an
 * arbitrary and unlikely condition, which keeps the compiler from dropping its work. */
#pragma once

#include "device/cuda/kernels/warp.cuh"

/* Reads `count` words of 16 bytes, with adjacent threads on adjacent words. */
DEVICE void probe_memory(const probe_args *a)
{
    size_t threads = (size_t)gridDim.x * ROW_WARPS * WARP;
    uint32_t mixed = 0;
    for (size_t i = (size_t)blockIdx.x * ROW_WARPS * WARP + threadIdx.x; i < a->count; i += threads) {
        uint4 word = load_weights((const uint4 *)a->data + i);
        mixed ^= word.x ^ word.y ^ word.z ^ word.w;
    }
    if (mixed == 0x1a600aau)
        *a->sink = 1;
}

/* Each warp makes `count` products, in four independent chains so that none waits for the one before. */
DEVICE void probe_tensor_cores(const probe_args *a)
{
    uint4 left = make_uint4(threadIdx.x, 1, 2, 3);
    uint2 right = make_uint2(threadIdx.x, 4);
    int whole[4][4] = {{0}, {1}, {2}, {3}};
    float real[4][4] = {{0}, {1}, {2}, {3}}, total = 0;
    for (size_t done = 0; done < a->count && a->halves; done += 4) {
        UNROLL
        for (int chain = 0; chain < 4; chain++)
            mma_halves(real[chain], left, right);
    }
    for (size_t done = 0; done < a->count && !a->halves; done += 4) {
        UNROLL
        for (int chain = 0; chain < 4; chain++)
            mma_bytes(whole[chain], left, right);
    }
    UNROLL
    for (int i = 0; i < 16; i++)
        total += real[i >> 2][i & 3] + (float)whole[i >> 2][i & 3];
    if (total == 0.123f)
        *a->sink = 1;
}
