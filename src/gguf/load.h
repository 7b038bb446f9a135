/* load.h - bringing a file's tensors into memory. Pointers into the file stay valid throughout. */
#pragma once

#include "base/pool.h"
#include "gguf/gguf.h"

typedef enum {
    RESIDENCE_ON_DEMAND, /* mapped, and read as it is used: for files larger than memory */
    RESIDENCE_MAPPED,    /* mapped, and read now */
    RESIDENCE_COPIED,    /* read now into private huge pages */
} residence;

/* Shows progress. With `lock`, the pages can never be evicted; a refusal to lock is only a warning. */
bool gguf_load(gguf *g, residence how, bool lock, pool *threads, error *err);
