/* blob.h - bytes with a count of references, so that memory and the disk's writer can hold them at once.
 *
 * They never change after they are shared, so any thread may read, share or release them. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
    atomic_int references;
    int block_layers; /* usually 0; else a page whose last layers are in ggml's layout (migration.h) */
    size_t size;
    uint8_t data[];
} blob;

/* The caller has the one reference, and fills the data. NULL if there is no memory. */
static inline blob *blob_new(size_t size)
{
    blob *b = malloc(sizeof *b + size);
    if (b) {
        atomic_init(&b->references, 1);
        b->block_layers = 0;
        b->size = size;
    }
    return b;
}

static inline blob *blob_share(blob *b)
{
    atomic_fetch_add(&b->references, 1);
    return b;
}

static inline void blob_release(blob *b) /* accepts NULL */
{
    if (b && atomic_fetch_sub(&b->references, 1) == 1)
        free(b);
}
