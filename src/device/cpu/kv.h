/* kv.h - the keys and values of the CPU's layers.
 *
 * Global layers keep every position, in pages that all sequences share. Window layers keep a ring of pages
 * for each sequence. Memory is committed as pages are first used.
 *
 * The CPU's stage owns it. The pool's threads write to it, each to its own heads. */
#pragma once

#include "base/pool.h"
#include "device/sequences.h"

typedef struct {
    const sequences *sequences;
    capacity capacity;
    kv_footprint footprint;
    uint8_t *memory;            /* the rings, then the global pages */
    int rank[SHAPE_MAX_LAYERS]; /* a layer's index among the layers of its kind */
} kv;

/* For the first `layers` layers. */
bool kv_open(kv *c, const sequences *table, int layers, error *err);
void kv_close(kv *c); /* also after a failed kv_open */

/* The page that holds positions from index * KV_PAGE. */
uint8_t *kv_page_at(const kv *c, int layer, int head, int owner, int index);

/* These layers' part of each of the transfer's pages starts at `offset`. */
void kv_copy(const kv *c, const page_transfer *t, size_t offset, pool *threads);
