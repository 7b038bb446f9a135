/* module.cu - the module that the driver loads: an entry point for each kernel, named lagoon_ and
 * the kernel's name.
 *
 * __grid_constant__ lets a kernel take the address of its arguments without a copy in each thread's stack. */
#include "device/cuda/kernels/ptx.cuh"

#include "device/cuda/kernels/all.cuh"

#define ENTRY_POINT(name, arguments, warps, blocks, shared_bytes)                                            \
    extern "C" __global__ void __launch_bounds__((warps)*WARP, blocks)                                       \
        lagoon_##name(const __grid_constant__ arguments a)                                                   \
    {                                                                                                        \
        name(&a);                                                                                            \
    }

EACH_KERNEL(ENTRY_POINT)
