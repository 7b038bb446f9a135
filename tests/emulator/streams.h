/* streams.h - the emulated driver's queues of work.
 *
 * Work is done as late as its order allows: when the host asks whether it has ended, and then only what that
 * answer depends on. So a missing wait, on the host or between streams, gives wrong data every time. */
#pragma once

#include "card.h"
#include "faults.h"

#include <cuda.h>

#define MOST_ARGUMENT_BYTES 1024

typedef enum { LAUNCH, COPY, CLEAR, RECORD, WAIT_FOR_STREAM, WAIT_FOR_VALUE } work_kind;

typedef struct work work;
struct work {
    work *next;
    work_kind kind;
    const emulated_kernel *kernel;
    dim3 grid;
    unsigned threads;
    void *to;
    const void *from;
    size_t bytes;   /* to copy or clear, or of shared memory */
    uint64_t value; /* to clear to, or to wait for: in memory, or as a stream's count of work */
    CUstream other;
    CUevent event;
    _Alignas(16) uint8_t arguments[MOST_ARGUMENT_BYTES];
};

struct CUgraph_st {
    work *first, *last;
};

struct CUstream_st {
    CUstream older;
    int card;
    struct CUgraph_st queue;
    CUgraph capture; /* takes the work instead, while not NULL */
    uint64_t given, done;
    uint64_t reported, launches, graphs, bytes; /* for the trace */
};

struct CUevent_st {
    CUstream stream; /* NULL until it is recorded */
    uint64_t place;
    double seconds;
    bool is_timed;
};

CUstream stream_new(int card);
void stream_give(CUstream s, const work *w);
void graph_append(CUgraph g, const work *w);
void graph_free(CUgraph g);

/* Does the first `place` pieces of work. False if it comes to a wait that does not yet hold. */
bool stream_advance(CUstream s, uint64_t place);
void streams_finish(int card);

/* With LAGOON_EMULATED_TRACE, prints what the host has just waited for. */
void stream_trace(CUstream s);
