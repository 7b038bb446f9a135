/* characters.h - code points, and an incremental decoder for the inside of a JSON string.
 *
 * A character takes up to twelve bytes, as in \ud83d\ude00, and a token can end after any of them. So each
 * byte also says which characters can still come of it, for a mask to refuse the byte that leaves none that
 * is allowed.
 *
 * A reader is a small value that owns nothing. Any thread may call these. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

#define LAST_CODE_POINT 0x10ffffu
#define FIRST_SURROGATE 0xd800u
#define FIRST_LOW_SURROGATE 0xdc00u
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
    if (order || a.size == b.size)
        return order;
    return a.size < b.size ? -1 : 1;
}

/* The character that a UTF-16 pair spells. */
static inline uint32_t join_surrogates(uint32_t high, uint32_t low)
{
    return 0x10000 + ((high - FIRST_SURROGATE) << 10) + (low - FIRST_LOW_SURROGATE);
}

/* -1 for any other byte. */
int hex_digit_value(int byte);

#define NO_QUOTE 0 /* bare text, as in a call's argument: it has no escapes and no end */

/* Zeroed but for the quote, it is just inside the string. */
typedef struct {
    unsigned char quote;     /* ", or Python's ', or NO_QUOTE */
    unsigned char stage;     /* where it is within a character; 0 between two */
    unsigned char owed;      /* continuation bytes or hexadecimal digits still to come */
    unsigned char length;    /* how many continuation bytes this UTF-8 character has in all */
    uint32_t bits;           /* of the code point or the UTF-16 unit, so far */
    uint32_t high_surrogate; /* while the low one is awaited; otherwise 0 */
} character_reader;

typedef enum {
    CHARACTER_REFUSED,
    CHARACTER_PARTIAL, /* it lies in one of the two ranges, which can hold surrogates too */
    CHARACTER_WHOLE,   /* the first range is just that character */
    CHARACTER_END,     /* the closing quote */
} character_step;

/* Takes one byte, and says in `possible` which characters it can be part of. A \u escape needs two ranges,
 * since \uD can begin both U+D000 to U+D7FF and a surrogate pair. After a refusal the reader is of no more
 * use. */
character_step character_feed(character_reader *r, int byte, code_range possible[2]);

static inline bool character_is_pending(const character_reader *r)
{
    return r->stage != 0;
}
