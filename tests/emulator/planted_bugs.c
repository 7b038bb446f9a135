/* A small program with one bug of each kind that the emulator is meant to catch.
 *
 * Usage: planted_bugs NAME. With "none" it must end with 0. With a bug's name it must end with 1, for a wrong
 * answer, or be ended by the emulator. Without a name it lists them. */
#include "ptx.h"

#include "device/cuda/driver.h"

#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 64, BLOCKS = 8, COUNT = THREADS * BLOCKS };

static const char *const BUGS[] = {
    "missing-barrier",   "missing-warp-barrier", "block-order",     "unset-shared",    "unset-memory",
    "missing-copy-wait", "misaligned-load",      "overrun",         "shared-overrun",  "divergent-barrier",
    "ended-lane",        "host-pointer",         "host-reads-card", "too-many-blocks", "too-much-shared",
    "unpinned-copy",     "missing-host-wait",    "early-reuse",     "missing-event",   "wrong-context"};
static const char *planted;

static bool has(const char *bug)
{
    return strcmp(planted, bug) == 0;
}

typedef struct {
    const float *in;
    float *out;
} kernel_args;

typedef struct {
    alignas(16) float staged[THREADS];
    float swapped[THREADS];
} kernel_shared;

/* out[i] += in[i'], where i' is i's mirror image within its block, with the lowest bit flipped. */
static void mirror(const void *arguments)
{
    const kernel_args *a = arguments;
    kernel_shared *shared = shared_memory();
    unsigned t = threadIdx.x, first = blockIdx.x * THREADS;
    if (t % 4 == 0)
        copy_async(&shared->staged[t], a->in + first + t + has("misaligned-load") + 4 * has("overrun"));
    if (!has("missing-copy-wait"))
        wait_for_async_copies();
    if (has("ended-lane") && t == 3)
        return;
    if (has("divergent-barrier") && t >= LANES)
        return;
    if (!has("missing-barrier"))
        __syncthreads();
    if (!has("unset-shared") || t != 5)
        shared->swapped[t + has("shared-overrun")] = shared->staged[THREADS - 1 - t];
    if (!has("missing-warp-barrier"))
        __syncwarp();
    float before = has("block-order") && first ? a->out[first - 1] - a->in[first - THREADS + 1] : 0;
    a->out[first + t] += shared->swapped[t ^ 1] + before;
    wait_for_async_copies();
}

const emulated_kernel TURING_KERNELS[] = {{0}};
const emulated_kernel LATER_KERNELS[] = {{"lagoon_mirror", mirror, sizeof(kernel_args), THREADS}, {0}};

static float *as_floats(CUdeviceptr address)
{
    return (float *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static CUfunction load_kernel(void)
{
    static const uint64_t IMAGE = 0xba55ed50;
    CUcontext context;
    CUmodule module;
    CUfunction function;
    driver.DevicePrimaryCtxRetain(&context, 0);
    driver.CtxSetCurrent(has("wrong-context") ? NULL : context);
    driver.ModuleLoadData(&module, &IMAGE);
    driver.ModuleGetFunction(&function, module, "lagoon_mirror");
    return function;
}

static bool gives_right_answer(void)
{
    static float unpinned[COUNT];
    const size_t bytes = sizeof unpinned;
    CUfunction function = load_kernel();
    CUdeviceptr in, out;
    CUstream bus, stream;
    CUevent landed;
    float *sent, *received;
    driver.MemAlloc(&in, bytes);
    driver.MemAlloc(&out, bytes);
    driver.MemHostAlloc((void **)&sent, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    driver.MemHostAlloc((void **)&received, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    driver.StreamCreate(&bus, CU_STREAM_NON_BLOCKING);
    driver.StreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    driver.EventCreate(&landed, CU_EVENT_DISABLE_TIMING);
    for (int i = 0; i < COUNT; i++)
        sent[i] = unpinned[i] = (float)(i + 1);

    driver.MemcpyHtoDAsync(in, has("unpinned-copy") ? unpinned : sent, bytes, bus);
    driver.EventRecord(landed, bus);
    if (has("early-reuse"))
        sent[0] = 0;
    if (!has("missing-event"))
        driver.StreamWaitEvent(stream, landed, 0);
    if (!has("unset-memory"))
        driver.MemsetD8Async(out, 0, bytes, stream);
    kernel_args a = {has("host-pointer") ? unpinned : as_floats(in), as_floats(out)};
    driver.LaunchKernel(function, BLOCKS, has("too-many-blocks") ? 65536 : 1, 1, THREADS, 1, 1,
                        has("too-much-shared") ? 49 << 10 : sizeof(kernel_shared), stream, (void *[]){&a},
                        NULL);
    driver.MemcpyDtoHAsync(received, out, bytes, stream);
    if (!has("missing-host-wait"))
        driver.StreamQuery(stream);

    const float *result = has("host-reads-card") ? a.out : received;
    bool right = true;
    for (int i = 0; i < COUNT; i++)
        right &= result[i] == unpinned[i - i % THREADS + (THREADS - 1 - (i % THREADS ^ 1))];
    driver.EventDestroy(landed);
    driver.MemFree(in);
    return right;
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc < 2 && i < sizeof BUGS / sizeof *BUGS; i++)
        puts(BUGS[i]);
    if (argc < 2)
        return 0;
    planted = argv[1];
    setenv("LAGOON_EMULATED_GPUS", "64", 1);
    return !driver_load(&(error){0}) ? 2 : !gives_right_answer();
}
