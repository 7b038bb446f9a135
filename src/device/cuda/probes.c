/* probes.c - each probe is timed by the host's clock, and takes the shortest of a few rounds. */
#include "device/cuda/probes.h"

#include "base/clock.h"
#include "base/machine.h"
#include "base/numbers.h"

#include <math.h>

#define ROUNDS 3
#define SMALL_BYTES (4 * MIB)
/* Several times the largest L2 cache, so that the reads come from memory. */
#define LARGE_BYTES (512 * MIB)
/* In seconds. A shorter time would be largely that of the launch and the wait. */
#define LONG_ENOUGH 1e-3

static grid full_grid(const card_link *link)
{
    return (grid){4 * link->card->multiprocessors};
}

static double shortest_launch(card_link *link, kernel_id kernel, const probe_args *a)
{
    double shortest = INFINITY;
    link_wait(link);
    for (int round = 0; round < ROUNDS; round++) {
        double started = clock_seconds();
        link_launch(link, kernel, full_grid(link), a);
        link_wait(link);
        shortest = fmin(shortest, clock_seconds() - started);
    }
    return shortest;
}

static double seconds_to_read(card_link *link, size_t bytes)
{
    void *data = link_allocate(link, bytes);
    link_clear(link, data, bytes);
    return shortest_launch(link, KERNEL_probe_memory, &(probe_args){data, data, bytes / 16});
}

size_t probe_free_memory(card_link *link, size_t *total)
{
    size_t free = 0;
    *total = 0;
    if (ORDER(link, MemGetInfo, &free, total) && link->card->is_integrated)
        free = min_size(machine_free_memory(), *total);
    return free;
}

/* The large read is left out if even the small one is slow, as on the emulator, or if there
 * is no room for it. */
double probe_read_rate(card_link *link)
{
    size_t total, free = probe_free_memory(link, &total), bytes = SMALL_BYTES;
    double seconds = seconds_to_read(link, bytes);
    if (seconds - probe_round_trip(link) < LONG_ENOUGH / 5 && free / 2 > bytes) {
        bytes = min_size(LARGE_BYTES, free / 2);
        seconds = seconds_to_read(link, bytes);
    }
    return (double)bytes / seconds;
}

double probe_upload_rate(card_link *link)
{
    const size_t bytes = 16 * MIB;
    void *from = link_allocate_pinned(link, bytes), *to = link_allocate(link, bytes);
    double shortest = INFINITY;
    for (int round = 0; round < ROUNDS && !link->failed; round++) {
        double started = clock_seconds();
        link_upload(link, to, from, bytes);
        link_wait(link);
        shortest = fmin(shortest, clock_seconds() - started);
    }
    return (double)bytes / shortest;
}

double probe_multiply_rate(card_link *link, bool halves)
{
    probe_args a = {.sink = link_allocate(link, sizeof(int)), .count = 4, .halves = halves};
    double seconds = shortest_launch(link, KERNEL_probe_tensor_cores, &a);
    while (seconds < LONG_ENOUGH && !link->failed) {
        a.count *= 4;
        seconds = shortest_launch(link, KERNEL_probe_tensor_cores, &a);
    }
    /* A product is BAND rows by 8 columns, and 16 halves or 32 bytes deep. */
    return (double)a.count * full_grid(link).x * ROW_WARPS * BAND * 8 * (halves ? 16 : 32) / seconds;
}

double probe_round_trip(card_link *link)
{
    return shortest_launch(link, KERNEL_probe_memory, &(probe_args){0});
}

void probe_keep_busy(card_link *link, int *sink, size_t products)
{
    probe_args a = {.count = products};
    a.sink = sink;
    link_launch(link, KERNEL_probe_tensor_cores, full_grid(link), &a);
}
