/* card.h - an NVIDIA card, and one thread's orders to it.
 *
 * An "order" is a launch, a copy or any other driver call. Orders go through a "link": a CUDA stream, with
 * the memory that was allocated through it, which the link owns. A link keeps its first failure and then
 * ignores every later order. So a step is written as a plain list of launches, and its result is looked at
 * once, where it waits. Every wait has a time limit.
 *
 * A link has no lock, so one thread at a time may use it. Several links on different
 * threads may share a card. */
#pragma once

#include "device/cuda/driver.h"
#include "device/cuda/kernels/arguments.h"

#include <stdatomic.h>

typedef enum {
#define KERNEL_ID(name, ...) KERNEL_##name,
    EACH_KERNEL(KERNEL_ID)
#undef KERNEL_ID
        KERNEL_COUNT
} kernel_id;

const char *kernel_name(kernel_id kernel);

/* backend.c owns these, and they last as long as the process. So does a card's context, once it has one. */
typedef struct {
    CUdevice device;
    char name[16];    /* such as "CUDA0" */
    int architecture; /* 86 for sm_86 */
    int multiprocessors;
    bool is_integrated; /* its memory is the machine's RAM */
    /* These are set by the first link. */
    CUcontext context;
    CUfunction kernels[KERNEL_COUNT];
} card;

/* Blocks in a launch. A `y` or `z` that is left at 0 counts as 1. */
typedef struct {
    int x, y, z;
} grid;

typedef struct card_link card_link;

/* Is told of each launch, once before and once after it is ordered. That is how check/ compares and times
 * kernels. `arguments` lasts only for the call. */
typedef struct launch_watcher launch_watcher;
struct launch_watcher {
    void (*before)(launch_watcher *self, card_link *link); /* may be NULL */
    void (*after)(launch_watcher *self, card_link *link, kernel_id kernel, const void *arguments);
};

typedef struct {
    void *address;
    bool is_pinned; /* in RAM; otherwise on the card */
} allocation;

#define MOST_ALLOCATIONS 64

struct card_link {
    card *card;
    CUstream stream;
    launch_watcher *watcher; /* may be NULL */
    int step_rows;           /* of the step under way; the time limit of a wait grows with it */
    bool failed;
    bool is_hung; /* it failed by not answering, so a call that waits for the card would never return */
    error cause;  /* of the first failure */
    allocation allocations[MOST_ALLOCATIONS];
    int allocation_count;
    size_t allocated; /* bytes on the card */
};

/* Makes a driver call, unless an earlier one has failed. False if either did. */
#define ORDER(link, call, ...)                                                                               \
    link_note(link, (link)->failed ? CUDA_SUCCESS : driver.call(__VA_ARGS__), "cu" #call)

/* Fails the link if `result` is an error. Returns whether the link is still sound. */
bool link_note(card_link *link, CUresult result, const char *call);

/* Fails the link, with the card's name before the message, unless it has failed already. Returns false. */
bool link_fail(card_link *link, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* False, with the cause, if the link has failed. */
bool link_is_sound(const card_link *link, error *err);

/* Gives the link a stream of its own, and enters it. A card's first link also loads the kernels. A failure
 * stays in the link, which must be closed all the same. */
void link_open(card_link *link, card *c);

/* Waits for the stream, and frees the link's memory. A hung link is left as it is.
 * Accepts a link of zeros. */
void link_close(card_link *link);

/* Makes the card's context current on this thread, as the driver needs for any order. Call it first whenever
 * the thread may have used another card, or the link another thread. */
void link_enter(card_link *link);

/* Memory that lasts until the link is closed, and is not cleared. NULL for no bytes, or on failure. Pinned
 * memory is in RAM, and the card can use it at the same address. */
void *link_allocate(card_link *link, size_t bytes);
void *link_allocate_pinned(card_link *link, size_t bytes);

/* These four return at once, and take effect in the order of the link's stream. The host's side of a copy
 * must be pinned, and left alone until then. A kernel's arguments are copied, and may go at once. */
void link_upload(card_link *link, void *to, const void *from, size_t bytes);
void link_download(card_link *link, void *to, const void *from, size_t bytes);
void link_clear(card_link *link, void *memory, size_t bytes);
void link_launch(card_link *link, kernel_id kernel, grid blocks, const void *arguments);

/* LAUNCH(link, name, &arguments, x, y, z), where y and z may be left out. */
#define LAUNCH(link, kernel, arguments, ...)                                                                 \
    link_launch(link, KERNEL_##kernel, (grid){__VA_ARGS__}, arguments)

/* Wait until the stream is idle, until the event has happened, or until a kernel of this link has raised a
 * flag in pinned memory to at least `value`. False if the link fails. */
bool link_wait(card_link *link);
bool link_wait_for_event(card_link *link, CUevent event);
bool link_wait_for_flag(card_link *link, const atomic_uint *flag, unsigned value);

/* Whether the stream is idle. It also makes the driver pass on the orders that it has gathered. */
bool link_is_idle(card_link *link);

/* Turns the orders that `give` gives into a graph, without running them. `give` must not wait for the link.
 * The caller destroys the graph. NULL if the link fails. */
CUgraphExec link_capture(card_link *link, void (*give)(void *context), void *context);
