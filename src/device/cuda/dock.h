/* dock.h - how weights get to the card: from RAM into a dock's pinned half, over the bus into its half on the
 * card, and from there to their homes.
 *
 * "Loading" a dock is the first two moves, and "unloading" it is the kernel arrange_weights. Events order the
 * two, so they can be on different links and overlap with those of other docks. Neither waits for the card,
 * except that loading waits until the pinned half may be overwritten.
 *
 * A dock owns its events, and borrows its memory from a link. One thread at a time may use it. */
#pragma once

#include "base/pool.h"
#include "device/cuda/card.h"
#include "model/model.h"

/* What a dock carries at once: some experts of one stack, each of which is a "parcel" to arrange_args. Any
 * other matrix travels as the gate matrix of a stack with one expert. */
typedef struct {
    feed_forward stack;
    int count;
    int16_t experts[MOST_IN_SHIPMENT]; /* [count] */
    int first_pinned, end_pinned; /* experts in this range lie in pinned memory, and skip the pinned half */
} shipment;

typedef struct {
    uint8_t *pinned, *landing; /* the half in RAM, and the half on the card */
    size_t bytes;              /* of each */
    CUevent landed;            /* the last load has crossed the bus, so `pinned` may be overwritten */
    CUevent cleared;           /* the last unloading has ended, so `landing` may be */
    shipment shipment;         /* what is loaded; its count is 0 once unloading has been ordered */
} dock;

/* The memory belongs to `owner`, which also keeps any failure. dock_close accepts a dock of zeros. */
void dock_open(dock *d, card_link *owner, size_t bytes);
void dock_close(dock *d);

/* How many of a stack's experts fit at once. */
int dock_capacity(const dock *d, const feed_forward *stack);

/* `threads` share the copying into the pinned half. If it is NULL, the caller does that alone. */
void dock_load(dock *d, card_link *bus, const shipment *c, pool *threads);

/* `homes` has an address on the card for each expert of the shipment. `table` may be
 * NULL; see arrange_args. */
void dock_unload(dock *d, card_link *link, uint8_t *const *homes, const uint8_t **table, int table_size);

/* How the kernels see a matrix. Its `data`, `tables` and `scale` are left for the caller. */
card_matrix card_matrix_of(const matrix *m);

/* The same for an expert's gate, up and down matrices, in `out[3]`, with their offsets in its home. */
void card_matrices_of_expert(card_matrix *out, const feed_forward *stack);

/* Whether the kernels can multiply by weights of this type. */
bool card_reads_type(tensor_type type);
