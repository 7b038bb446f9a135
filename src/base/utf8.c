#include "base/utf8.h"

/* The length of the longest valid start of a character, at least 1; `whole` says if that is all of it. */
static size_t next_character(span s, bool *whole)
{
    const unsigned char *c = (const unsigned char *)s.data;
    *whole = c[0] < 0x80;
    if (c[0] < 0xc2 || c[0] > 0xf4)
        return 1;
    size_t length = c[0] < 0xe0 ? 2 : c[0] < 0xf0 ? 3 : 4, size = 1;
    /* The second byte's range excludes overlong forms, surrogates and values past U+10FFFF. */
    int low = c[0] == 0xe0 ? 0xa0 : c[0] == 0xf0 ? 0x90 : 0x80;
    int high = c[0] == 0xed ? 0x9f : c[0] == 0xf4 ? 0x8f : 0xbf;
    for (; size < length && size < s.size && c[size] >= low && c[size] <= high; size++) {
        low = 0x80;
        high = 0xbf;
    }
    *whole = size == length;
    return size;
}

size_t utf8_repair(buffer *out, span bytes, bool more_follows)
{
    size_t at = 0;
    while (at < bytes.size) {
        bool whole;
        span rest = span_from(bytes, at);
        size_t size = next_character(rest, &whole);
        unsigned char first = (unsigned char)rest.data[0];
        if (!whole && more_follows && size == rest.size && first >= 0xc2 && first <= 0xf4)
            break;
        buffer_add(out, whole ? span_head(rest, size) : span_of("\xef\xbf\xbd"));
        at += size;
    }
    return at;
}

bool utf8_is_valid(span bytes)
{
    bool whole = true;
    while (whole && bytes.size)
        bytes = span_from(bytes, next_character(bytes, &whole));
    return whole;
}
