/* rewrite.h - a file again, with some tensors in other types. It streams, a piece of a tensor at a time. */
#pragma once

#include "base/pool.h"
#include "convert/importance.h"
#include "gguf/writer.h"

#include <stdatomic.h>

typedef struct {
    const gguf *source;
    const tensor_type *types; /* for each of its tensors */
    int file_type;
    const importance *importance;
    pool *threads;
    const atomic_bool *interrupt;
} rewrite;

/* Whether every conversion is possible. It reads no weights. */
bool rewrite_check(const rewrite *r, error *err);

/* What it writes, in the file's order, ending with an empty one. A converted tensor's scale is multiplied in,
 * and so left out. The caller frees the list; NULL without memory. */
written_tensor *rewrite_tensors(const rewrite *r);

/* The file appears whole or not at all. */
bool rewrite_run(const rewrite *r, const written_tensor *tensors, const char *path, error *err);
