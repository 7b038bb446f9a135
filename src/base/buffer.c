/* buffer.c - the capacity at least doubles each time, so appends take constant time on average. */
#include "base/buffer.h"

#include "base/numbers.h"
#include "base/shortage.h"

#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void run_out(buffer *b)
{
    b->failed = true;
    shortage_note();
}

void buffer_append(buffer *b, const void *data, size_t size)
{
    if (b->failed || size == 0)
        return;
    if (!b->data || size >= b->capacity - b->size) {
        size_t capacity = max_size(2 * b->capacity, b->size + size + 64);
        char *grown = realloc(b->data, capacity);
        if (!grown) {
            run_out(b);
            return;
        }
        b->data = grown;
        b->capacity = capacity;
    }
    memcpy(b->data + b->size, data, size);
    b->size += size;
    b->data[b->size] = 0;
}

void buffer_add(buffer *b, span s)
{
    buffer_append(b, s.data, s.size);
}

void buffer_puts(buffer *b, const char *string)
{
    buffer_add(b, span_of(string));
}

void buffer_printf(buffer *b, const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int size = vasprintf(&text, format, args);
    va_end(args);
    if (size < 0) {
        run_out(b);
        return;
    }
    buffer_append(b, text, (size_t)size);
    free(text);
}

void buffer_truncate(buffer *b, size_t size)
{
    if (size < b->size) {
        b->size = size;
        b->data[size] = 0;
    }
}

void buffer_drop_front(buffer *b, size_t size)
{
    assert(size <= b->size);
    if (size == 0)
        return;
    memmove(b->data, b->data + size, b->size - size);
    buffer_truncate(b, b->size - size);
}

void buffer_free(buffer *b)
{
    free(b->data);
    *b = (buffer){0};
}

bool buffer_read_file(buffer *b, const char *path, size_t limit, error *err)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return fail(err, "%s: %s", path, strerror(errno));
    /* The size is found by reading, since a pipe or a file in /proc does not state one. */
    char chunk[1 << 16];
    size_t total = 0;
    while (total <= limit && !feof(file) && !ferror(file)) {
        size_t got = fread(chunk, 1, sizeof chunk, file);
        buffer_append(b, chunk, got);
        total += got;
    }
    int cause = 0;
    if (ferror(file))
        cause = errno;
    else if (b->failed)
        cause = ENOMEM;
    fclose(file);
    if (cause)
        return fail(err, "%s: %s", path, strerror(cause));
    return total <= limit || fail(err, "%s: larger than the limit of %zu MiB", path, limit / MIB);
}
