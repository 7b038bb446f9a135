/* kv.h - the keys and values of the CPU's layers.
 *
 * Global layers keep every position, in pages that all sequences share. Window layers keep a ring of pages
 * for each sequence. The system supplies the memory as it is first touched.
 *
 * The CPU's stage owns it, and it borrows the table of sequences. The pool's threads write to it at once, but
 * never two to the same side of one head's page. */
#pragma once

#include "base/pool.h"
#include "device/sequences.h"

typedef struct {
    const sequences *sequences;
    capacity capacity;
    kv_footprint footprint;
    uint8_t *memory;            /* the rings, [sequences][ring pages], and then the global pages */
    int rank[SHAPE_MAX_LAYERS]; /* a layer's index among the layers of its kind */
} kv;

/* Allocates for the model's first `layers` layers. */
bool kv_open(kv *c, const sequences *table, int layers, error *err);
void kv_close(kv *c); /* also after a failed kv_open */

/* One KV head's page for a sequence's positions from index * KV_PAGE. Its sides are
 * at `footprint.side_offsets`. */
uint8_t *kv_page_at(const kv *c, int layer, int head, int sequence, int index);

/* Copies the transfer's pages in or out, on the pool. These layers' part of each starts `offset` bytes in. */
void kv_copy(const kv *c, const page_transfer *t, size_t offset, pool *threads);
