/* span.c - searching, trimming and splitting. */
#include "base/span.h"

#include "base/numbers.h"

size_t span_find(span s, span needle)
{
    const char *hit = s.size ? memmem(s.data, s.size, needle.data, needle.size) : NULL;
    return hit ? (size_t)(hit - s.data) : SPAN_NOT_FOUND;
}

size_t span_find_last(span s, span needle)
{
    for (size_t end = s.size; end >= needle.size && end > 0; end--)
        if (span_starts_with(span_from(s, end - needle.size), needle))
            return end - needle.size;
    return SPAN_NOT_FOUND;
}

bool span_contains(span s, const char *needle)
{
    return span_find(s, span_of(needle)) != SPAN_NOT_FOUND;
}

size_t span_partial_match(span s, span needle)
{
    for (size_t size = needle.size ? min_size(s.size, needle.size - 1) : 0; size > 0; size--)
        if (span_starts_with(needle, span_from(s, s.size - size)))
            return size;
    return 0;
}

#define LONGEST_SPACE 3 /* bytes of UTF-8 */

/* Whether the `size` bytes at `text` are exactly one of the characters that Python's str.isspace accepts. */
static bool is_space(const char *text, size_t size)
{
    const unsigned char *c = (const unsigned char *)text;
    if (size == 1)
        return (c[0] >= 0x09 && c[0] <= 0x0d) || (c[0] >= 0x1c && c[0] <= 0x20);
    if (size == 2)
        return c[0] == 0xc2 && (c[1] == 0x85 || c[1] == 0xa0);
    if ((c[0] & 0xf0) != 0xe0 || (c[1] & 0xc0) != 0x80 || (c[2] & 0xc0) != 0x80)
        return false;
    int point = (c[0] & 0x0f) << 12 | (c[1] & 0x3f) << 6 | (c[2] & 0x3f);
    return point == 0x1680 || (point >= 0x2000 && point <= 0x200a) || point == 0x2028 || point == 0x2029 ||
           point == 0x202f || point == 0x205f || point == 0x3000;
}

/* The bytes of the white space character that `s` starts with, or 0. */
static size_t leading_space(span s)
{
    for (size_t size = 1; size <= LONGEST_SPACE && size <= s.size; size++)
        if (is_space(s.data, size))
            return size;
    return 0;
}

static size_t trailing_space(span s)
{
    for (size_t size = 1; size <= LONGEST_SPACE && size <= s.size; size++)
        if (is_space(s.data + s.size - size, size))
            return size;
    return 0;
}

span span_trim_left(span s)
{
    for (size_t size = leading_space(s); size > 0; size = leading_space(s))
        s = span_from(s, size);
    return s;
}

span span_trim_right(span s)
{
    for (size_t size = trailing_space(s); size > 0; size = trailing_space(s))
        s.size -= size;
    return s;
}

span span_trim(span s)
{
    return span_trim_right(span_trim_left(s));
}

span span_skip_bom(span s)
{
    return span_starts_with(s, span_of("\xef\xbb\xbf")) ? span_from(s, 3) : s;
}

span span_take_until(span *list, char separator)
{
    size_t at = span_find(*list, (span){&separator, 1});
    bool found = at != SPAN_NOT_FOUND;
    span item = found ? span_head(*list, at) : *list;
    *list = span_from(*list, found ? at + 1 : list->size);
    return item;
}

int word_index(const char *list, const char *separator, span word)
{
    for (int index = 0;; index++) {
        const char *end = strstr(list, separator);
        if (span_equal(word, end ? (span){list, (size_t)(end - list)} : span_of(list)))
            return index;
        if (!end)
            return -1;
        list = end + strlen(separator);
    }
}
