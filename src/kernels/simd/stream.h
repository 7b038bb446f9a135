/* stream.h - fetching weights ahead of their use.
 *
 * Most kernels read several rows at a time, which hardware prefetchers follow badly. So they prefetch in the
 * order of memory, at an even pace: a burst would stall, and a pause would leave the memory idle. The
 * prefetches keep a lead over the reads, and near the end of a call they run on into `upcoming`, so that the
 * next call finds its first weights in the cache. */
#pragma once

#include "base/numbers.h"
#include "kernels/kernels.h"
#include "kernels/simd/inline.h"

/* The address `offset` bytes into what this thread will read: the call's weights, and then `upcoming`. With
 * nothing upcoming it wraps to weights that have been read already. */
KERNEL_PART uintptr_t weights_ahead(const matmul_args *a, size_t offset)
{
    size_t bytes = (size_t)a->rows * a->row_bytes;
    return offset < bytes ? (uintptr_t)a->weights + offset
                          : (uintptr_t)(a->upcoming ? a->upcoming : a->weights) + offset - bytes;
}

/* How far a call's prefetches run ahead of its reads. Any further than its own length, and they would skip
 * the start of `upcoming`. */
KERNEL_PART size_t stream_lead(const matmul_args *a, size_t wanted)
{
    return min_size(wanted, (size_t)a->rows * a->row_bytes);
}

/* Fetches the first bytes of a call's weights, which is quick if they were another call's `upcoming`. It
 * loads them, since so many prefetches would be dropped. */
KERNEL_PART void stream_start(const matmul_args *a, size_t lead)
{
    for (size_t at = 0; at < lead; at += CACHE_LINE)
        (void)*(const volatile uint8_t *)(a->weights + at);
}

/* Prefetches that are spread over some work. The work is cut into slices, and calls stream_advance once
 * in each. */
typedef struct {
    uintptr_t next;
    size_t slice_bytes; /* to prefetch in each slice */
} stream;

KERNEL_PART void stream_advance(stream *s)
{
    ROLLED
    for (size_t at = 0; at < s->slice_bytes; at += 2 * (size_t)CACHE_LINE) {
        prefetch_far(s->next + at);
        prefetch_far(s->next + at + CACHE_LINE);
    }
    s->next += s->slice_bytes;
}
