/* load.h - bringing a file's tensors into memory. Pointers into the file stay valid throughout.
 *
 * It keeps no state, and changes only what backs the file's addresses. Functions that take a pool are for the
 * thread that may run it. A `part` is not empty, and lies within one shard. */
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

/* Undoes gguf_load: the file is only mapped again, and none of it is in this process's memory. */
bool gguf_unload(gguf *g, error *err);

/* Reads a part that is still mapped, with the whole pool, and returns when it is in memory. */
bool gguf_fetch(const gguf *g, span part, pool *threads, error *err);

/* Starts reading a mapped part from disk, unless it is in memory already. Any thread may call it. */
void gguf_read_ahead(span part);

/* Takes a mapped part out of this process's memory and, with `evict`, out of the kernel's page cache. Never
 * use it on a part that was copied, which would then read as zeros. */
void gguf_release(const gguf *g, span part, bool evict);
