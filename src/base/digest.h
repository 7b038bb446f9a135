/* digest.h - 128-bit names for contents. They tell things apart; they are not secret or hard to forge. */
#pragma once

#include "base/span.h"

#include <stdint.h>

typedef struct {
    uint64_t high, low;
} digest;

/* The name of `data` when it follows whatever `before` names. Stored files depend on these values. */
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
