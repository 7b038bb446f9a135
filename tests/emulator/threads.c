/* Running a kernel. Blocks run one after another, and each of their threads is a fiber.
 *
 * A warp runs until its next barrier, and a lane until its next operation with the warp. Blocks, warps and
 * lanes all go in an order that is shuffled anew each time, so whatever counts on an order soon gives wrong
 * answers. */
#include "base/random.h"
#include "card.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_WARPS 32
#define MOST_SHARED_BYTES (64 << 10)
/* Not a multiple of a page, or all stacks would meet in the same sets of the cache. */
#define STACK_BYTES ((32 << 10) + 320)

/* For functions that switch fibers: their callers must not count on any register that a call may change. */
#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

typedef struct warp {
    fiber lanes[LANES];
    fiber *resumed; /* the next to run */
    warp_operation *operation;
    int arrived;
} warp;

fiber *this_lane;
dim3 this_block, this_grid;
uint8_t *block_shared;
size_t block_shared_bytes;

static warp warps[MOST_WARPS];
static void *scheduler;
static const emulated_kernel *running;
static const void *running_arguments;
static rng order = {1};

void caught(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "emulator: %s ", running ? running->name : "the host");
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\n");
    va_end(arguments);
    _exit(EXIT_CAUGHT);
}

static void run_lane(void);

#ifdef __x86_64__

/* swapcontext makes a system call, which would be most of the time. This keeps nothing but the place to go on
 * from, and has the compiler save whatever else it needs. */
static inline void switch_fiber(void **from, void *to)
{
    __asm__ volatile("lea -128(%%rsp), %%rsp; push %%rbp; lea 1f(%%rip), %%rax; push %%rax; mov %%rsp, (%0);"
                     "mov %1, %%rsp; pop %%rax; jmp *%%rax;"
                     "1: pop %%rbp; lea 128(%%rsp), %%rsp"
                     : "+D"(from), "+S"(to)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
                       "memory", "cc");
}

static void *new_fiber(uint8_t *stack)
{
    void (**top)(void) = (void (**)(void))(stack + STACK_BYTES) - 2;
    *top = run_lane;
    return top;
}

#else

#include <ucontext.h>

static inline void switch_fiber(void **from, void *to)
{
    ucontext_t here;
    *from = &here;
    swapcontext(&here, to);
}

static void *new_fiber(uint8_t *stack)
{
    ucontext_t *first = (ucontext_t *)stack;
    getcontext(first);
    first->uc_stack = (stack_t){.ss_sp = first + 1, .ss_size = STACK_BYTES - sizeof *first};
    makecontext(first, run_lane, 0);
    return first;
}

#endif

OPAQUE void meet(warp_operation *operation)
{
    fiber *l = this_lane;
    warp *w = l->warp;
    if (w->arrived && w->operation != operation)
        caught(
            "diverges: the lanes of a warp are at different barriers or warp operations, or some have ended");
    w->operation = operation;
    if (++w->arrived < LANES) {
        this_lane = l->next;
        switch_fiber(&l->context, l->next->context);
        return;
    }
    w->arrived = 0;
    operation(w->lanes);
}

void warp_barrier(fiber *lanes)
{
    (void)lanes;
}

OPAQUE void block_barrier(fiber *lanes)
{
    lanes->warp->resumed = this_lane;
    switch_fiber(&this_lane->context, scheduler);
}

OPAQUE static void end_warp(fiber *lanes)
{
    for (int i = 0; i < LANES; i++)
        if (lanes[i].pending_count)
            caught("ends without waiting for its asynchronous copies");
    block_barrier(lanes);
}

static void run_lane(void)
{
    for (;;) {
        running->run(running_arguments);
        meet(end_warp);
    }
}

static void shuffle_numbers(unsigned *numbers, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        unsigned other = (unsigned)((rng_next(&order) >> 32) * (i + 1) >> 32);
        numbers[i] = i;
        numbers[i] = numbers[other];
        numbers[other] = i;
    }
}

static void shuffle_lanes(warp *w)
{
    unsigned ring[LANES];
    shuffle_numbers(ring, LANES);
    for (int i = 0; i < LANES; i++)
        w->lanes[ring[i]].next = &w->lanes[ring[(i + 1) % LANES]];
}

OPAQUE static void resume(warp *w)
{
    this_lane = w->resumed;
    switch_fiber(&scheduler, this_lane->context);
}

static void run_block(unsigned warp_count)
{
    unsigned turns[MOST_WARPS];
    memset(block_shared, 0xff, block_shared_bytes);
    count_new_block();
    shuffle_lanes(&warps[rng_next(&order) % warp_count]);
    do {
        shuffle_numbers(turns, warp_count);
        for (unsigned i = 0; i < warp_count; i++)
            resume(&warps[turns[i]]);
        for (unsigned i = 1; i < warp_count; i++)
            if (warps[i].operation != warps[0].operation)
                caught("diverges: some warps wait at a barrier that others have ended without");
    } while (warps[0].operation != end_warp);
}

static void on_fault(int signal)
{
    caught(signal != SIGSEGV ? "makes a misaligned access"
           : running         ? "touches memory out of bounds, or that is not its card's"
                             : "touches the card's memory, or has crashed");
}

static uint8_t *start_card(void)
{
    uint8_t *stacks = fenced_allocate((size_t)MOST_WARPS * LANES * STACK_BYTES, true);
    for (unsigned thread = 0; thread < MOST_WARPS * LANES; thread++) {
        warp *w = &warps[thread / LANES];
        w->lanes[thread % LANES] = (fiber){
            .thread = {thread}, .context = new_fiber(stacks + (size_t)thread * STACK_BYTES), .warp = w};
        w->resumed = w->lanes;
    }
    for (int i = 0; i < MOST_WARPS; i++)
        shuffle_lanes(&warps[i]);
    instructions_start();
    signal(SIGSEGV, on_fault);
    signal(SIGILL, on_fault); /* the compiler's checks of alignment trap, with one or the other */
    signal(SIGTRAP, on_fault);
    return (uint8_t *)fenced_allocate(MOST_SHARED_BYTES, true) + MOST_SHARED_BYTES;
}

void run_kernel(const emulated_kernel *k, dim3 grid, unsigned threads, size_t shared_bytes,
                const void *arguments, bool skips_a_block)
{
    static uint8_t *shared_end;
    unsigned count = grid.x * grid.y * grid.z, *blocks = malloc(count * sizeof *blocks);
    if (!blocks)
        caught("has no memory for the emulator");
    shared_end = shared_end ? shared_end : start_card();
    block_shared_bytes = (shared_bytes + 15) / 16 * 16;
    block_shared = shared_end - block_shared_bytes;
    running = k;
    running_arguments = arguments;
    this_grid = grid;
    shuffle_numbers(blocks, count);
    for (unsigned i = 0; i < count; i++) {
        this_block = (dim3){blocks[i] % grid.x, blocks[i] / grid.x % grid.y, blocks[i] / grid.x / grid.y};
        if (blocks[i] || !skips_a_block)
            run_block(threads / LANES);
    }
    running = NULL;
    free(blocks);
}
