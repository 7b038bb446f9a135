/* utf8.h - checking and repairing UTF-8, on any thread.
 *
 * Tokens are bytes, and can end inside a character or spell none, but clients need valid text. */
#pragma once

#include "base/buffer.h"

/* Appends `bytes` to `out` with U+FFFD in place of each invalid sequence, and returns how many it took.
 * With `more_follows`, a last character that is still incomplete is left for the next call. */
size_t utf8_repair(buffer *out, span bytes, bool more_follows);

bool utf8_is_valid(span bytes);
