/* writer.h - the header of a GGUF file that has another's metadata and tensors, in other types and in one
 * shard.
 *
 * It borrows everything, and any thread may call it. header.c has the layout. */
#pragma once

#include "base/buffer.h"
#include "gguf/gguf.h"

#define WRITTEN_ALIGNMENT 32 /* the format's default, so the header need not state it */

typedef struct {
    const gguf_tensor *source;
    tensor_type type;
} written_tensor;

/* The size of its data, without padding. */
size_t written_bytes(written_tensor t);

/* Appends to an empty `out` all that comes before the first tensor's data. The caller then writes each
 * tensor, padded to the alignment. `tensors` ends with one that has no source. A `file_type` of -1 keeps the
 * source's. */
void gguf_write_header(buffer *out, const gguf *source, const written_tensor *tensors, int file_type);
