/* characters.h - the inside of a JSON string, read byte by byte into code points.
 *
 * A character takes up to twelve bytes, and a token can end after any of them. So each byte also says which
 * characters can still come of it, for a mask to refuse the byte that leaves none that is allowed. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

#define LAST_CODE_POINT 0x10ffffu
#define FIRST_SURROGATE 0xd800u
#define LAST_SURROGATE 0xdfffu

/* Both ends are included. It is empty if low > high. */
typedef struct {
    uint32_t low, high;
} code_range;

/* Takes the first character off valid UTF-8. */
uint32_t take_code_point(span *text);
void append_code_point(buffer *out, uint32_t code);

/* By bytes, as strcmp does. For UTF-8 that is the order of the code points. */
static inline int span_compare(span a, span b)
{
    int order = a.size && b.size ? memcmp(a.data, b.data, a.size < b.size ? a.size : b.size) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

/* The character that a UTF-16 pair spells. */
static inline uint32_t join_surrogates(uint32_t high, uint32_t low)
{
    return 0x10000 + ((high - FIRST_SURROGATE) << 10) + (low - 0xdc00);
}

/* -1 for any other byte. */
int hex_digit_value(int byte);

#define NO_QUOTE 0 /* bare text, as in a call's argument: it has no escapes and no end */

/* Zeroed but for the quote, it is just inside the string. */
typedef struct {
    unsigned char quote; /* ", or Python's ', or NO_QUOTE */
    unsigned char stage, owed, length;
    uint32_t bits, high_surrogate;
} character_reader;

typedef enum {
    CHARACTER_REFUSED,
    CHARACTER_PARTIAL, /* it lies in one of the two ranges, which can hold surrogates too */
    CHARACTER_WHOLE,   /* the first range is just that character */
    CHARACTER_END,     /* the closing quote */
} character_step;

character_step character_feed(character_reader *r, int byte, code_range possible[2]);

static inline bool character_is_pending(const character_reader *r)
{
    return r->stage != 0;
}
