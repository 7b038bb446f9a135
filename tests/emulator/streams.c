#include "streams.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Streams are never freed, since an event may outlive its own. */
static CUstream newest;

CUstream stream_new(int card)
{
    CUstream s = malloc(sizeof *s);
    if (!s)
        caught("has no memory for the emulator");
    *s = (struct CUstream_st){.older = newest, .card = card};
    counts_reads = getenv("LAGOON_EMULATED_TRACE") != NULL;
    return newest = s;
}

void graph_append(CUgraph g, const work *w)
{
    work *copy = malloc(sizeof *copy);
    if (!copy)
        caught("has no memory for the emulator");
    *copy = *w;
    copy->next = NULL;
    *(g->first ? &g->last->next : &g->first) = copy;
    g->last = copy;
}

static void drop_first(CUgraph g)
{
    work *first = g->first;
    g->first = first->next;
    free(first);
}

void graph_free(CUgraph g)
{
    while (g->first)
        drop_first(g);
    free(g);
}

void stream_give(CUstream s, const work *w)
{
    if (s->capture && (w->kind == RECORD || w->kind == WAIT_FOR_STREAM))
        caught("uses an event while it captures a graph, which the emulator does not support");
    graph_append(s->capture ? s->capture : &s->queue, w);
    s->given += !s->capture;
}

static void launch(CUstream s, const work *w)
{
    char breaks[80];
    uint64_t before = bytes_read;
    snprintf(breaks, sizeof breaks, "wrong-%s", w->kernel->name + strlen("lagoon_"));
    run_kernel(w->kernel, w->grid, w->threads, w->bytes, w->arguments, fault_is_on(breaks));
    s->launches++;
    s->bytes += bytes_read - before;
}

static bool advance(CUstream s, uint64_t place) /* NOLINT(misc-no-recursion): as deep as there are streams */
{
    for (; s->done < place; s->done++, drop_first(&s->queue)) {
        const work *w = s->queue.first;
        if ((w->kind == WAIT_FOR_STREAM && !advance(w->other, w->value)) ||
            (w->kind == WAIT_FOR_VALUE &&
             (int32_t)(atomic_load((const atomic_uint *)w->from) - w->value) < 0))
            return false;
        if (w->kind == LAUNCH)
            launch(s, w);
        else if (w->kind == COPY && region_of(w->to, 0)->kind == PINNED && fault_is_on("nan"))
            memset(w->to, 0xff, w->bytes);
        else if (w->kind == COPY)
            memcpy(w->to, w->from, w->bytes);
        else if (w->kind == CLEAR && !is_hollow(w->bytes))
            memset(w->to, (int)w->value, w->bytes);
        else if (w->kind == RECORD && w->event)
            w->event->seconds = clock_seconds();
    }
    return true;
}

bool stream_advance(CUstream s, uint64_t place)
{
    if (s->done >= place)
        return true;
    memory_expose(s->card, true);
    bool ended = advance(s, place);
    memory_expose(s->card, false);
    return ended;
}

void streams_finish(int card)
{
    for (CUstream s = newest; s; s = s->older)
        if (s->card == card && !stream_advance(s, s->given))
            caught("would wait for ever, for a stream that waits for the host");
}

void stream_trace(CUstream s)
{
    if (counts_reads && s->reported < s->done)
        fprintf(stderr,
                "emulator: CUDA%d ended %" PRIu64 " launches in %" PRIu64 " graphs, which read %" PRIu64
                " bytes\n",
                s->card, s->launches, s->graphs, s->bytes);
    s->reported = s->done;
    s->launches = s->graphs = s->bytes = 0;
}
