/* card.c - links, on the driver's streams.
 *
 * Waits poll the driver, and never block in it. That is what lets them give up on a card that has
 * stopped answering. */
#include "device/cuda/card.h"

#include "base/numbers.h"
#include "device/cuda/image.h"
#include "device/gpu/host_worker.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

/* A wait spins for about as long as a fast card should take for a token, so that decoding never waits for a
 * wake-up. After that it naps, which leaves power to the card. */
#define SPIN_SECONDS 5e-3
#define NAP_NANOSECONDS 30000

/* CUDA's limits: on a grid's y and z, on a kernel's arguments, and on a block's shared memory on Turing,
 * which has the least. */
#define MOST_BLOCKS_IN_Y_OR_Z 65535
#define MOST_ARGUMENT_BYTES 4096
#define MOST_SHARED_BYTES (64 << 10)

#define CHECK_LIMITS(name, arguments, warps, blocks, shared_bytes)                                           \
    static_assert(sizeof(arguments) <= MOST_ARGUMENT_BYTES && (int)(shared_bytes) <= MOST_SHARED_BYTES,      \
                  #name " fits every card");
EACH_KERNEL(CHECK_LIMITS)

static const struct {
    const char *name;
    unsigned threads, shared_bytes;
} KERNELS[] = {
#define KERNEL_ROW(name, arguments, warps, blocks, shared_bytes) {#name, (warps)*WARP, shared_bytes},
    EACH_KERNEL(KERNEL_ROW)};

const char *kernel_name(kernel_id kernel)
{
    return KERNELS[kernel].name;
}

bool link_fail(card_link *link, const char *format, ...)
{
    char text[sizeof link->cause.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!link->failed)
        error_set(&link->cause, "%s: %s", link->card->name, text);
    link->failed = true;
    return false;
}

bool link_note(card_link *link, CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        link_fail(link, "%s failed: %s", call, driver_describe(result));
    return !link->failed;
}

bool link_is_sound(const card_link *link, error *err)
{
    return !link->failed || fail(err, "%s", link->cause.message);
}

/* The module is never unloaded: it goes with the context. */
static bool load_kernels(card_link *link)
{
    card *c = link->card;
    CUmodule module;
    CUresult result = driver.ModuleLoadData(&module, cuda_image);
    if (result != CUDA_SUCCESS)
        return link_fail(link, "its driver cannot load our kernels for sm_%d (%s); update the driver",
                         c->architecture, driver_describe(result));
    for (int k = 0; k < KERNEL_COUNT; k++) {
        char name[64];
        snprintf(name, sizeof name, "lagoon_%s", KERNELS[k].name);
        if (ORDER(link, ModuleGetFunction, &c->kernels[k], module, name))
            ORDER(link, FuncSetAttribute, c->kernels[k], CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  (int)KERNELS[k].shared_bytes);
    }
    return !link->failed;
}

void link_open(card_link *link, card *c)
{
    static pthread_mutex_t first_use = PTHREAD_MUTEX_INITIALIZER;
    CUcontext context = NULL;
    *link = (card_link){.card = c};
    pthread_mutex_lock(&first_use);
    if (!c->context && ORDER(link, DevicePrimaryCtxRetain, &context, c->device)) {
        if (ORDER(link, CtxSetCurrent, context) && load_kernels(link))
            c->context = context;
        else
            driver.DevicePrimaryCtxRelease(c->device);
    }
    pthread_mutex_unlock(&first_use);
    link_enter(link);
    ORDER(link, StreamCreate, &link->stream, CU_STREAM_NON_BLOCKING);
}

void link_enter(card_link *link)
{
    ORDER(link, CtxSetCurrent, link->card->context);
}

static CUdeviceptr on_card(const void *address)
{
    return (CUdeviceptr)(uintptr_t)address;
}

void link_close(card_link *link)
{
    if (!link->stream || link->is_hung)
        return;
    link->failed = false; /* after a failed allocation, the card still works */
    link_enter(link);
    if (!link_wait(link) && link->is_hung)
        return;
    for (const allocation *a = link->allocations; a < link->allocations + link->allocation_count; a++)
        if (a->is_pinned)
            driver.MemFreeHost(a->address);
        else
            driver.MemFree(on_card(a->address));
    driver.StreamDestroy(link->stream);
    link->stream = NULL;
}

/* Lists an allocation for link_close, and returns it. */
static void *own(card_link *link, void *address, bool is_pinned)
{
    assert(link->allocation_count < MOST_ALLOCATIONS);
    link->allocations[link->allocation_count++] = (allocation){address, is_pinned};
    return address;
}

void *link_allocate(card_link *link, size_t bytes)
{
    CUdeviceptr address = 0;
    size_t free = 0, total;
    if (!bytes || link->failed)
        return NULL;
    CUresult result = driver.MemAlloc(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && ORDER(link, MemGetInfo, &free, &total))
        link_fail(
            link,
            "cannot allocate %zu MiB, with %zu MiB free; close what else uses the card, or leave it more "
            "room with --fit-target",
            round_up(bytes, MIB) / MIB, free / MIB);
    if (!link_note(link, result, "cuMemAlloc"))
        return NULL;
    link->allocated += bytes;
    return own(link, (void *)(uintptr_t)address, false); /* NOLINT(performance-no-int-to-ptr) */
}

void *link_allocate_pinned(card_link *link, size_t bytes)
{
    void *address = NULL;
    if (!bytes || link->failed)
        return NULL;
    CUresult result =
        driver.MemHostAlloc(&address, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    if (result == CUDA_SUCCESS)
        return own(link, address, true);
    link_fail(link, "cannot pin %zu MiB of RAM (%s); free some memory, or lower -ub",
              round_up(bytes, MIB) / MIB, driver_describe(result));
    return NULL;
}

void link_upload(card_link *link, void *to, const void *from, size_t bytes)
{
    ORDER(link, MemcpyHtoDAsync, on_card(to), from, bytes, link->stream);
}

void link_download(card_link *link, void *to, const void *from, size_t bytes)
{
    ORDER(link, MemcpyDtoHAsync, to, on_card(from), bytes, link->stream);
}

void link_clear(card_link *link, void *memory, size_t bytes)
{
    if (bytes)
        ORDER(link, MemsetD8Async, on_card(memory), 0, bytes, link->stream);
}

void link_launch(card_link *link, kernel_id kernel, grid blocks, const void *arguments)
{
    assert(kernel < KERNEL_COUNT);
    assert(blocks.x > 0 && blocks.y <= MOST_BLOCKS_IN_Y_OR_Z && blocks.z <= MOST_BLOCKS_IN_Y_OR_Z);
    launch_watcher *watcher = link->watcher;
    void *parameters[] = {(void *)arguments};
    if (watcher && watcher->before)
        watcher->before(watcher, link);
    ORDER(link, LaunchKernel, link->card->kernels[kernel], (unsigned)blocks.x, (unsigned)max_int(blocks.y, 1),
          (unsigned)max_int(blocks.z, 1), KERNELS[kernel].threads, 1, 1, KERNELS[kernel].shared_bytes,
          link->stream, parameters, NULL);
    if (watcher && !link->failed)
        watcher->after(watcher, link, kernel, arguments);
}

/* Reads the driver's answer to a query of a stream or an event. A kernel's fault shows up here,
 * and fails the link. */
static bool has_ended(card_link *link, CUresult answer)
{
    if (answer != CUDA_SUCCESS && answer != CUDA_ERROR_NOT_READY)
        link_fail(link,
                  "the card has failed: %s. Restart Lagoon; if it happens again, run `lagoon check-gpu`",
                  driver_describe(answer));
    return answer == CUDA_SUCCESS;
}

bool link_is_idle(card_link *link)
{
    return !link->failed && has_ended(link, driver.StreamQuery(link->stream));
}

/* Pauses between two polls. False once the link has failed, which it does if the wait has become too long. */
static bool keep_waiting(card_link *link, vigil *v)
{
    double waited = vigil_seconds(v);
    if (waited < SPIN_SECONDS)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    if (waited > SPIN_SECONDS && !link->failed && waited > gpu_patience_seconds(link->step_rows)) {
        link->is_hung = true;
        link_fail(link, "the card has not answered for %.0f seconds. Restart Lagoon", waited);
    }
    return !link->failed;
}

bool link_wait(card_link *link)
{
    for (vigil v = {0}; !link_is_idle(link) && keep_waiting(link, &v);)
        continue;
    return !link->failed;
}

bool link_wait_for_event(card_link *link, CUevent event)
{
    for (vigil v = {0};
         !link->failed && !has_ended(link, driver.EventQuery(event)) && keep_waiting(link, &v);)
        continue;
    return !link->failed;
}

bool link_wait_for_flag(card_link *link, const atomic_uint *flag, unsigned value)
{
    vigil v = {0};
    while (atomic_load(flag) < value) {
        /* The flag is read again, since it may have been raised just before the stream became idle. */
        if (link_is_idle(link) && atomic_load(flag) < value)
            return link_fail(link, "what the card wrote to RAM has not arrived; run `lagoon check-gpu`");
        if (!keep_waiting(link, &v))
            return false;
    }
    return !link->failed;
}

CUgraphExec link_capture(card_link *link, void (*give)(void *context), void *context)
{
    CUgraph graph = NULL;
    CUgraphExec ready = NULL;
    assert(!link->watcher); /* it would wait for launches that are only recorded */
    /* In the global mode, another thread's ordinary use of the driver could spoil the capture. */
    if (!ORDER(link, StreamBeginCapture, link->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        return NULL;
    give(context);
    /* Not through ORDER: the capture must be ended even if the link has failed. */
    link_note(link, driver.StreamEndCapture(link->stream, &graph), "cuStreamEndCapture");
    ORDER(link, GraphInstantiateWithFlags, &ready, graph, 0);
    if (graph)
        driver.GraphDestroy(graph);
    return link->failed ? NULL : ready;
}
