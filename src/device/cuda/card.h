/* card.h - an NVIDIA card, and one thread's orders to it.
 *
 * Orders go through a link, which keeps the first failure and then ignores every later order. So a step is
 * written as a plain list of launches, and its result is looked at once, where it waits. No wait is endless.
 */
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

/* It lasts as long as the process. */
typedef struct {
    CUdevice device;
    char name[16];
    int architecture; /* 86 for sm_86 */
    int multiprocessors;
    bool is_integrated;
    /* These are set by the first link. */
    CUcontext context;
    CUfunction kernels[KERNEL_COUNT];
} card;

typedef struct {
    int x, y, z;
} grid;

typedef struct card_link card_link;

/* Is told of each launch, once before and once after it is ordered. */
typedef struct launch_watcher launch_watcher;
struct launch_watcher {
    void (*before)(launch_watcher *self, card_link *link); /* may be NULL */
    void (*after)(launch_watcher *self, card_link *link, kernel_id kernel, const void *arguments);
};

typedef struct {
    void *address;
    bool is_pinned;
} allocation;

#define MOST_ALLOCATIONS 64

struct card_link {
    card *card;
    CUstream stream;
    launch_watcher *watcher; /* may be NULL */
    int step_rows;           /* a longer step is waited for longer */
    bool failed;
    bool is_hung; /* it failed by not answering, so a call that waits for the card would never return */
    error cause;
    allocation allocations[MOST_ALLOCATIONS];
    int allocation_count;
    size_t allocated; /* on the card */
};

/* Makes a driver call, unless an earlier one has failed. False if either did. */
#define ORDER(link, call, ...)                                                                               \
    link_note(link, (link)->failed ? CUDA_SUCCESS : driver.call(__VA_ARGS__), "cu" #call)
bool link_note(card_link *link, CUresult result, const char *call);

/* Fails the link, with the card's name before the message. */
bool link_fail(card_link *link, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* False, with the cause, if the link has failed. */
bool link_is_sound(const card_link *link, error *err);

/* Gives the link a stream of its own. It must be closed even if it has failed, which frees its memory. */
void link_open(card_link *link, card *c);
void link_close(card_link *link);

/* Call it first whenever the thread may have used another card, or the link another thread. */
void link_enter(card_link *link);

/* NULL for no bytes, or on failure. Pinned memory has the same address on the card. */
void *link_allocate(card_link *link, size_t bytes);
void *link_allocate_pinned(card_link *link, size_t bytes);

/* In the order of the link's stream. The host's side of a copy is pinned. */
void link_upload(card_link *link, void *to, const void *from, size_t bytes);
void link_download(card_link *link, void *to, const void *from, size_t bytes);
void link_clear(card_link *link, void *memory, size_t bytes);
void link_launch(card_link *link, kernel_id kernel, grid blocks, const void *arguments);

#define LAUNCH(link, kernel, arguments, ...)                                                                 \
    link_launch(link, KERNEL_##kernel, (grid){__VA_ARGS__}, arguments)

/* Until the stream is idle; until the event; until the flag is at least `value`. False if the link fails. */
bool link_wait(card_link *link);
bool link_wait_for_event(card_link *link, CUevent event);
bool link_wait_for_flag(card_link *link, const atomic_uint *flag, unsigned value);

/* Whether the stream is idle. It also makes the driver pass on the orders that it has gathered. */
bool link_is_idle(card_link *link);

/* Turns the orders that `give` gives into a graph, without running them. NULL if the link fails. */
CUgraphExec link_capture(card_link *link, void (*give)(void *context), void *context);
