/* span.h - a borrowed run of bytes. It can hold NUL and need not end with one.
 *
 * An empty span may have a NULL pointer. Nothing here allocates, and any thread may call it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t size;
} span;

#define SPAN_NOT_FOUND ((size_t)-1)

/* The arguments of a "%.*s" in a message; long text is cut. */
#define SPAN_ARGS(s) (int)((s).size < 120 ? (s).size : 120), ((s).data ? (s).data : "")

static inline span span_of(const char *string)
{
    return (span){string, strlen(string)};
}

/* The first `size` bytes, which it must have. */
static inline span span_head(span s, size_t size)
{
    return (span){s.data, size};
}

/* All but the first `offset` bytes, which it must have. C does not allow even 0 to be added to NULL. */
static inline span span_from(span s, size_t offset)
{
    return offset ? (span){s.data + offset, s.size - offset} : s;
}

static inline bool span_starts_with(span s, span prefix)
{
    return prefix.size == 0 ||
           (s.data && s.size >= prefix.size && memcmp(s.data, prefix.data, prefix.size) == 0);
}

static inline bool span_ends_with(span s, span suffix)
{
    return s.size >= suffix.size && span_starts_with(span_from(s, s.size - suffix.size), suffix);
}

static inline bool span_equal(span a, span b)
{
    return a.size == b.size && span_starts_with(a, b);
}

static inline bool span_is(span s, const char *string)
{
    return span_equal(s, span_of(string));
}

/* The offset of the first or the last match, or SPAN_NOT_FOUND. */
size_t span_find(span s, span needle);
size_t span_find_last(span s, span needle);
bool span_contains(span s, const char *needle);

/* Returns the text before the first `separator`, or all if there is none, and moves *list past both. */
span span_take_until(span *list, char separator);

/* The length of the longest end of `s` that is a proper prefix of `needle`: what a stream must hold back. */
size_t span_partial_match(span s, span needle);

/* White space is what Python's str.strip removes, since the chat templates use it. */
span span_trim_left(span s);
span span_trim_right(span s);
span span_trim(span s);

/* Without the UTF-8 byte order mark that some editors put first. */
span span_skip_bom(span s);

/* The index of `word` in a list whose items are separated by `separator`, or -1. */
int word_index(const char *list, const char *separator, span word);
