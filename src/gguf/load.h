/* load.h - bringing a file's tensors into memory. Pointers into the file stay valid throughout. */
#pragma once

#include "base/buffer.h"
#include "base/pool.h"
#include "gguf/gguf.h"

typedef enum {
    RESIDENCE_ON_DEMAND, /* mapped, and read as it is used: for files larger than memory */
    RESIDENCE_MAPPED,    /* mapped, and read now */
    RESIDENCE_COPIED,    /* read now into private huge pages */
} residence;

/* Loads the parts of the file that `wanted`, an array of spans, points into; it sorts them. Shows progress.
 * With `lock`, the pages can never be evicted; a refusal to lock is only a warning. */
bool gguf_load(gguf *g, buffer *wanted, residence how, bool lock, pool *threads, error *err);

/* Undoes that: the file is only mapped again, and none of it is in this process's memory. */
bool gguf_unload(gguf *g, error *err);

/* Reads a part that is still mapped, with all the threads. */
bool gguf_fetch(const gguf *g, span part, pool *threads, error *err);

/* Starts reading a mapped part from disk, unless it is in memory already. */
void gguf_read_ahead(span part);

/* Takes a mapped part out of this process's memory and, with `evict`, out of the page cache. */
void gguf_release(const gguf *g, span part, bool evict);
