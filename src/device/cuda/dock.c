/* dock.c - a shipment crosses the bus in "pieces", each one matrix of one expert, since a file has those
 * apart. In the dock they lie as they will in their homes: [expert][gate, up, down]. */
#include "device/cuda/dock.h"

#include "base/numbers.h"
#include "plan/cuda_footprint.h"

/* Each piece is copied in this many tasks, so that a shipment of one large matrix also
 * keeps the threads busy. */
#define SLICES 8
#define NO_FORMAT (-1)

/* A weight_format, or NO_FORMAT. */
static int format_of(tensor_type type)
{
    switch (type) {
    case TYPE_F32: return AS_F32;
    case TYPE_F16: return AS_F16;
    case TYPE_BF16: return AS_BF16;
    case TYPE_Q8_0: return AS_Q8_0;
    case TYPE_Q4_K: return AS_Q4_K;
    case TYPE_Q5_K: return AS_Q5_K;
    case TYPE_Q6_K: return AS_Q6_K;
    case TYPE_NVFP4:
    case TYPE_Q4_1:
    case TYPE_Q5_1: return AS_RARE_TWICE;
    default:
        if (has_groups_of_16(type))
            return AS_RARE_TWICE;
        return is_coded(type) ? AS_RARE : NO_FORMAT;
    }
}

bool card_reads_type(tensor_type type)
{
    return format_of(type) != NO_FORMAT;
}

card_matrix card_matrix_of(const matrix *m)
{
    return (card_matrix){.type = (int)m->type,
                         .format = format_of(m->type),
                         .rows = m->rows,
                         .cols = m->cols,
                         .stride = (int)cuda_stride(m)};
}

static const matrix *part_of(const feed_forward *stack, int part)
{
    assert(part >= 0 && part < FEED_FORWARD_MATRICES);
    const matrix *parts[] = {&stack->gate, &stack->up, &stack->down};
    return parts[part];
}

void card_matrices_of_expert(card_matrix *out, const feed_forward *stack)
{
    int offset = 0;
    for (int part = 0; part < FEED_FORWARD_MATRICES; part++) {
        out[part] = card_matrix_of(part_of(stack, part));
        out[part].offset = offset;
        offset += (int)cuda_matrix_bytes(part_of(stack, part));
    }
}

void dock_open(dock *d, card_link *owner, size_t bytes)
{
    *d = (dock){.bytes = bytes};
    d->pinned = link_allocate_pinned(owner, bytes);
    d->landing = link_allocate(owner, bytes);
    ORDER(owner, EventCreate, &d->landed, CU_EVENT_DISABLE_TIMING);
    ORDER(owner, EventCreate, &d->cleared, CU_EVENT_DISABLE_TIMING);
}

void dock_close(dock *d)
{
    if (d->landed)
        driver.EventDestroy(d->landed);
    if (d->cleared)
        driver.EventDestroy(d->cleared);
}

int dock_capacity(const dock *d, const feed_forward *stack)
{
    return (int)min_size(d->bytes / cuda_expert_bytes(stack), MOST_IN_SHIPMENT);
}

/* One matrix of one expert. */
typedef struct {
    const uint8_t *source; /* in RAM; NULL for a matrix with no rows */
    size_t offset, bytes;  /* in the dock */
    bool is_pinned;
} piece;

static piece piece_of(const shipment *c, int index)
{
    int parcel = index / FEED_FORWARD_MATRICES, part = index % FEED_FORWARD_MATRICES;
    int expert = c->experts[parcel];
    const matrix *m = part_of(&c->stack, part);
    size_t offset = (size_t)parcel * cuda_expert_bytes(&c->stack);
    for (int earlier = 0; earlier < part; earlier++)
        offset += cuda_matrix_bytes(part_of(&c->stack, earlier));
    return (piece){m->rows ? matrix_expert(*m, expert).data : NULL, offset, matrix_bytes(m),
                   expert >= c->first_pinned && expert < c->end_pinned};
}

/* A task for the pool: copies one slice of one piece into the pinned half. */
static void copy_slice(void *context, int task, int thread)
{
    (void)thread;
    const dock *d = context;
    piece p = piece_of(&d->shipment, task / SLICES);
    size_t start = p.bytes * (size_t)(task % SLICES) / SLICES,
           end = p.bytes * (size_t)(task % SLICES + 1) / SLICES;
    if (!p.is_pinned && end > start)
        memcpy(d->pinned + p.offset + start, p.source + start, end - start);
}

void dock_load(dock *d, card_link *bus, const shipment *c, pool *threads)
{
    assert(c->count > 0 && c->count <= MOST_IN_SHIPMENT);
    int pieces = FEED_FORWARD_MATRICES * c->count;
    bool needs_copy = false;
    d->shipment = *c;
    for (int i = 0; i < pieces; i++)
        needs_copy = needs_copy || !piece_of(c, i).is_pinned;
    if (needs_copy) {
        if (!link_wait_for_event(bus, d->landed))
            return;
        if (threads)
            pool_run(threads, copy_slice, d, pieces * SLICES);
        else
            for (int task = 0; task < pieces * SLICES; task++)
                copy_slice(d, task, 0);
    }
    /* An event that was never recorded counts as past, so a dock's first load waits for nothing. */
    ORDER(bus, StreamWaitEvent, bus->stream, d->cleared, 0);
    for (int i = 0; i < pieces; i++) {
        piece p = piece_of(c, i);
        assert(!p.bytes || p.offset + p.bytes <= d->bytes);
        if (p.bytes)
            link_upload(bus, d->landing + p.offset, p.is_pinned ? p.source : d->pinned + p.offset, p.bytes);
    }
    ORDER(bus, EventRecord, d->landed, bus->stream);
}

void dock_unload(dock *d, card_link *link, uint8_t *const *homes, const uint8_t **table, int table_size)
{
    const shipment *c = &d->shipment;
    assert(c->count > 0 && table_size <= MOST_EXPERTS);
    arrange_args a = {.dock = d->landing,
                      .parcel_bytes = (int)cuda_expert_bytes(&c->stack),
                      .table = table,
                      .table_size = table_size};
    int bands = 0;
    card_matrices_of_expert(a.matrices, &c->stack);
    for (int part = 0; part < FEED_FORWARD_MATRICES; part++) {
        a.row_bytes[part] = (int)part_of(&c->stack, part)->row_bytes;
        bands += divide_up(a.matrices[part].rows, BAND);
    }
    memcpy(a.homes, homes, (size_t)c->count * sizeof *homes);
    memcpy(a.experts, c->experts, sizeof a.experts);
    ORDER(link, StreamWaitEvent, link->stream, d->landed, 0);
    LAUNCH(link, arrange_weights, &a, bands, c->count);
    ORDER(link, EventRecord, d->cleared, link->stream);
    d->shipment.count = 0;
}
