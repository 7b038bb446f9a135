/* utf8.h - checking and repairing UTF-8, on any thread.
 *
 * Tokens are bytes, and can end inside a character or spell none, but clients need valid text. */
#pragma once

#include "base/buffer.h"

/* Appends `bytes` to `out` with U+FFFD in place of each invalid sequence, and returns how many it took.
 * With `more_follows`, a last character that is still incomplete is left for the next call. */
size_t utf8_repair(buffer *out, span bytes, bool more_follows);

bool utf8_is_valid(span bytes);

/* The bytes of the control character that `text` starts with, or else 0. Terminals obey those of both ranges:
 * up to U+001F, and from U+007F to U+009F. */
static inline size_t utf8_control_size(span text)
{
    const unsigned char *bytes = (const unsigned char *)text.data;
    if (text.size >= 1 && (bytes[0] < ' ' || bytes[0] == 0x7f))
        return 1;
    return text.size >= 2 && bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] <= 0x9f ? 2 : 0;
}
