/* writer.h - the header of a file that has another's metadata and tensors, in other types, and in one part.
 */
#pragma once

#include "base/buffer.h"
#include "gguf/gguf.h"

#define WRITTEN_ALIGNMENT 32

typedef struct {
    const gguf_tensor *source;
    tensor_type type;
} written_tensor;

size_t written_bytes(written_tensor t);

/* Up to the first tensor's data. Each must then be padded to the alignment. `tensors` ends with an empty
 * one. A `file_type` of -1 keeps the file's. */
void gguf_write_header(buffer *out, const gguf *source, const written_tensor *tensors, int file_type);
