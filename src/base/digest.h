/* digest.h - 128-bit names for contents.
 *
 * They are XXH3 hashes, so they tell things apart but are neither secret nor hard to forge. The
 * functions are pure. */
#pragma once

#include "base/span.h"

#include <stdint.h>

typedef struct {
    uint64_t high, low;
} digest;

/* The name of `data` when it follows whatever `before` names. The result depends on where the contents were
 * cut into pieces. Stored files depend on these values, so the method cannot change. */
digest digest_after(digest before, const void *data, size_t size);

static inline digest digest_text(digest before, span text)
{
    return digest_after(before, text.data, text.size);
}

static inline digest digest_number(digest before, double number)
{
    return digest_after(before, &number, sizeof number);
}

static inline bool digest_equal(digest a, digest b)
{
    return a.high == b.high && a.low == b.low;
}

#define DIGEST_DIGITS 32

typedef struct {
    char text[DIGEST_DIGITS + 1];
} digest_in_hex;

digest_in_hex digest_hex(digest d);
