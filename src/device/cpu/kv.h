/* kv.h - the keys and values of a CPU device's sequences.
 *
 * Global layers keep every position, in pages from one pool. Window layers keep a ring of pages for each
 * sequence. Only kv_open allocates, and memory is committed as pages are first used. */
#pragma once

#include "plan/footprint.h"

typedef struct {
    int length;
    int furthest; /* the greatest length since it was empty: the ring has lost what that overwrote */
    int *pages;   /* which pool page holds each KV_PAGE positions */
} kv_sequence;

typedef struct {
    const shape *shape;
    capacity capacity;
    kv_footprint footprint;
    uint8_t *memory;            /* the rings, then the pool */
    int rank[SHAPE_MAX_LAYERS]; /* a layer's index among the layers of its kind */
    int sliding_layers;
    kv_sequence *sequences;
    int *free_pages, free_count;
    int tokens; /* in all sequences */
} kv;

bool kv_open(kv *c, const shape *s, const capacity *limits, error *err);
void kv_close(kv *c); /* also after a failed kv_open */

/* Makes room for one more position. The caller has checked `tokens` against the capacity. */
void kv_extend(kv *c, int sequence);

/* As a device's rewind. */
int kv_rewind(kv *c, int sequence, int length);

/* The page that holds positions from index * KV_PAGE. */
uint8_t *kv_page_at(const kv *c, int layer, int head, int sequence, int index);
