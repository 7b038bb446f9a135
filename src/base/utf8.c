#include "base/utf8.h"

#include <assert.h>

/* Whether a character of several bytes can start so. 0xc0 and 0xc1 could start only overlong forms. */
static bool is_lead_byte(unsigned char c)
{
    return c >= 0xc2 && c <= 0xf4;
}

/* The length of the longest valid start of a character, at least 1; `whole` says if that is all of it. */
static size_t next_character(span s, bool *whole)
{
    assert(s.size > 0);
    const unsigned char *c = (const unsigned char *)s.data;
    *whole = c[0] < 0x80;
    if (!is_lead_byte(c[0]))
        return 1;
    size_t length = 2, size = 1;
    if (c[0] >= 0xf0)
        length = 4;
    else if (c[0] >= 0xe0)
        length = 3;
    /* The range of the next byte. After some lead bytes it is narrower for the second. */
    int low = 0x80, high = 0xbf;
    switch (c[0]) {
    case 0xe0: low = 0xa0; break;  /* no overlong forms */
    case 0xed: high = 0x9f; break; /* no surrogates */
    case 0xf0: low = 0x90; break;  /* no overlong forms */
    case 0xf4: high = 0x8f; break; /* nothing past U+10FFFF */
    default: break;
    }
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
        bool is_unfinished = !whole && size == rest.size && is_lead_byte((unsigned char)rest.data[0]);
        if (is_unfinished && more_follows)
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
