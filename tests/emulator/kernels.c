/* The product's kernels, compiled as C. The build does this twice: for Turing, and for later cards. */
#include "ptx.h"

#include "device/cuda/kernels/all.cuh"

#define ENTRY_POINT(name, arguments, ...)                                                                    \
    static void run_##name(const void *a)                                                                    \
    {                                                                                                        \
        name((const arguments *)a);                                                                          \
    }

EACH_KERNEL(ENTRY_POINT)

#define TABLE_ROW(name, arguments, warps, ...) {"lagoon_" #name, run_##name, sizeof(arguments), (warps)*WARP},

#if TURING
const emulated_kernel TURING_KERNELS[] = {EACH_KERNEL(TABLE_ROW){0}};
#else
const emulated_kernel LATER_KERNELS[] = {EACH_KERNEL(TABLE_ROW){0}};
#endif
