/* buffer.h - a growing run of bytes, also used for arrays.
 *
 * A zeroed buffer is empty. When memory runs out, `failed` is set and later appends do nothing, so a writer
 * checks once, at the end. `data` is NULL until the first append, and from then on is followed by a NUL.
 *
 * It owns its bytes, which an append may move. One thread at a time. */
#pragma once

#include "base/error.h"
#include "base/span.h"

typedef struct {
    char *data;
    size_t size, capacity; /* in bytes; the NUL counts only in the capacity */
    bool failed;
} buffer;

void buffer_append(buffer *b, const void *data, size_t size);
void buffer_add(buffer *b, span s);
void buffer_puts(buffer *b, const char *string);
void buffer_printf(buffer *b, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Keeps at most the first `size` bytes. */
void buffer_truncate(buffer *b, size_t size);

/* Removes the first `size` bytes, which it must have, and moves the rest down. */
void buffer_drop_front(buffer *b, size_t size);

/* Leaves it zeroed, and so ready for use again. */
void buffer_free(buffer *b);

/* Appends a whole file, or a pipe, of at most `limit` bytes. */
bool buffer_read_file(buffer *b, const char *path, size_t limit, error *err);

/* Its data is never NULL, and is followed by a NUL. It is valid until the buffer changes. */
static inline span buffer_span(const buffer *b)
{
    return (span){b->data ? b->data : "", b->size};
}

/* For a buffer that holds an array. */
#define BUFFER_ITEMS(b, type) ((type *)(void *)(b)->data)
#define BUFFER_COUNT(b, type) ((int)((b)->size / sizeof(type)))
