/* rewrite.h - writing a GGUF file again, with some tensors in other types.
 *
 * It streams, a piece of a tensor at a time, so the file can be larger than memory. It borrows everything.
 * One thread calls it, and shares the converting with the pool. */
#pragma once

#include "base/pool.h"
#include "convert/importance.h"
#include "gguf/writer.h"

#include <stdatomic.h>

typedef struct {
    const gguf *source;
    const tensor_type *types; /* [tensor_count], in the order of `source->tensors` */
    int file_type;            /* as recipe_file_type gives it */
    const importance *importance;
    pool *threads;                /* only rewrite_run needs it */
    const atomic_bool *interrupt; /* checked before each piece */
} rewrite;

/* Whether every conversion is possible. It reads no weights. Call it before rewrite_run, since it also
 * prepares the encoders. */
bool rewrite_check(const rewrite *r, error *err);

/* The tensors to write, in the source's order, ending with one that has no source. A converted tensor's scale
 * (see gguf/scale.h) is multiplied in, and so left out. The caller frees the list; NULL without memory. */
written_tensor *rewrite_tensors(const rewrite *r);

/* The file appears whole or not at all. */
bool rewrite_run(const rewrite *r, const written_tensor *tensors, const char *path, error *err);
