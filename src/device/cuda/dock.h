/* dock.h - the way of weights to the card: RAM, a dock's pinned half, its half on the card, and their homes.
 *
 * Loading a dock takes the bus, and unloading it takes a kernel. Events order the two, so they can be on
 * different links and overlap with other docks'. Neither waits for the card, except to reuse pinned memory.
 */
#pragma once

#include "base/pool.h"
#include "device/cuda/card.h"
#include "model/model.h"

/* Parcels from one stack of experts. Anything else travels as the gate matrix of an only expert. */
typedef struct {
    feed_forward stack;
    int count;
    int16_t experts[MOST_IN_SHIPMENT];
    int first_pinned, end_pinned; /* these experts lie in pinned memory already */
} cargo;

typedef struct {
    uint8_t *pinned, *landing;
    size_t bytes;
    CUevent landed, cleared;
    cargo cargo; /* no parcels while it is empty */
} dock;

/* The memory belongs to `owner`. */
void dock_open(dock *d, card_link *owner, size_t bytes);
void dock_close(dock *d);

int dock_capacity(const dock *d, const feed_forward *stack);

/* `threads` share the copying, and may be NULL. */
void dock_load(dock *d, card_link *bus, const cargo *c, pool *threads);

/* `homes` is one for each parcel. `table`, which may be NULL, is as in arrange_args. */
void dock_unload(dock *d, card_link *link, uint8_t *const *homes, const uint8_t **table, int table_size);

/* How the kernels see a matrix, but for where it, its tables and its scale lie. */
card_matrix card_matrix_of(const matrix *m);

/* The same for an expert's gate, up and down matrices, with their offsets in its home. */
void card_matrices_of_expert(card_matrix *out, const feed_forward *stack);

bool card_reads_type(tensor_type type);
