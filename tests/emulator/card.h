/* card.h - the emulated card: its threads and its memory. docs/testing.md says what it catches and misses.
 *
 * One kernel runs at a time, under the driver's lock, so all state is global. A bug ends the process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LANES 32
#define EXIT_CAUGHT 70

/* Says what the running kernel, or the host, did wrong, and ends the process with EXIT_CAUGHT. */
_Noreturn void caught(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* threads.c */

typedef struct {
    unsigned x, y, z;
} dim3;

typedef struct {
    const char *name;
    void (*run)(const void *arguments);
    size_t argument_bytes;
    unsigned most_threads; /* as its launch bounds say */
} emulated_kernel;

/* Each ends in one without a name. */
extern const emulated_kernel TURING_KERNELS[], LATER_KERNELS[];

typedef struct {
    void *to;
    const void *from;
} pending_copy;

#define MOST_PENDING_COPIES 32

typedef struct fiber fiber;
struct fiber {
    uint32_t in[10], out[4]; /* of the operation at which its warp meets */
    const void *address;
    dim3 thread;
    int pending_count;
    pending_copy pending[MOST_PENDING_COPIES];
    /* The rest is the scheduler's. */
    void *context;
    fiber *next;
    struct warp *warp;
};

extern fiber *this_lane;
extern dim3 this_block, this_grid;
extern uint8_t *block_shared;
extern size_t block_shared_bytes;

/* Runs once all of a warp's lanes have come to it. */
typedef void warp_operation(fiber *lanes);
void meet(warp_operation *operation);
warp_operation block_barrier, warp_barrier;

/* With `skips_a_block`, it acts as a broken card would. */
void run_kernel(const emulated_kernel *k, dim3 grid, unsigned threads, size_t shared_bytes,
                const void *arguments, bool skips_a_block);

/* instructions.c */

warp_operation shuffle, reduce_largest, reduce_total, ldmatrix, ldmatrix_transposed;
warp_operation mma_8x8x16_bytes, mma_16x8x32_bytes, mma_16x8x8_halves, mma_16x8x16_halves;
extern float half_values[1 << 16];
void instructions_start(void);

/* memory.c */

typedef enum { ON_CARD, PINNED, REGISTERED } memory_kind;

typedef struct {
    uint8_t *start;
    size_t bytes;
    memory_kind kind;
    int card;
} region;

/* It ends where an unmapped page begins. Unless it is `hollow`, it is full of NaN. */
void *fenced_allocate(size_t bytes, bool hollow);

void region_add(region r);
void region_remove(const region *r);

/* The one that holds all these bytes; NULL if none does. */
const region *region_of(const void *address, size_t bytes);
bool regions_overlap(const void *address, size_t bytes);

/* A card's memory can be touched only while that card works. */
void memory_expose(int card, bool is_exposed);

/* Counts the 32-byte sectors of weights, keys and values that are read: once for each block that reads one.
 */
extern bool counts_reads;
extern uint64_t bytes_read;
void count_read(const void *address);
void count_new_block(void);
