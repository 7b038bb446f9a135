#include "chat/constraint/scalars.h"

#include <math.h>

enum { NO_ESCAPE, AFTER_BACKSLASH, HEX_1, HEX_2, HEX_2_AFTER_D, HEX_3, HEX_4 };

static bool is_one_of(int byte, const char *set)
{
    return byte > 0 && byte < 128 && strchr(set, byte);
}

/* Surrogates are refused, since half a pair is not text and any character can be written as itself. */
static bool feed_escape(string_state *s, int byte)
{
    unsigned char was = s->escape;
    if (was == AFTER_BACKSLASH) {
        s->escape = byte == 'u' ? HEX_1 : NO_ESCAPE;
        return is_one_of(byte, "u\"\\/bfnrt");
    }
    s->escape = was == HEX_1   ? (is_one_of(byte, "dD") ? HEX_2_AFTER_D : HEX_2)
                : was == HEX_3 ? HEX_4
                : was == HEX_4 ? NO_ESCAPE
                               : HEX_3;
    return is_one_of(byte, was == HEX_2_AFTER_D ? "01234567" : "0123456789abcdefABCDEF");
}

static bool begin_character(string_state *s, int byte)
{
    s->escape = byte == '\\' ? AFTER_BACKSLASH : NO_ESCAPE;
    s->owed = byte < 0x80 ? 0 : byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
    s->low = byte == 0xe0 ? 0xa0 : byte == 0xf0 ? 0x90 : 0x80;
    s->high = byte == 0xed ? 0x9f : byte == 0xf4 ? 0x8f : 0xbf;
    return (byte >= ' ' && byte < 0x80) || (byte >= 0xc2 && byte <= 0xf4);
}

scalar_step string_feed(string_state *s, const schema_node *bounds, int byte)
{
    bool fits;
    if (s->owed) {
        fits = byte >= s->low && byte <= s->high;
        *s = (string_state){s->characters, (unsigned char)(s->owed - 1), 0x80, 0xbf};
    } else if (s->escape) {
        fits = feed_escape(s, byte);
    } else if (byte == '"') {
        return s->characters >= bounds->shortest ? SCALAR_ENDS : SCALAR_REFUSED;
    } else {
        fits = s->characters++ < bounds->longest && begin_character(s, byte);
    }
    return fits ? SCALAR_GOES_ON : SCALAR_REFUSED;
}

enum { SIGN, WHOLE, FRACTION, EXPONENT_SIGN, EXPONENT };

/* So that a number always ends, and is finite. */
static const int MOST_DIGITS[] = {[WHOLE] = 19, [FRACTION] = 17, [EXPONENT] = 2};

/* Whether the digits so far, with up to `more` after them, can be within the bounds. */
static bool can_reach(const number_state *s, const schema_node *bounds, int more)
{
    if (bounds->types & ALLOWS_FRACTION)
        return true;
    double low = s->negative ? -bounds->highest : bounds->lowest,
           high = s->negative ? -bounds->lowest : bounds->highest;
    double first = s->magnitude, last = first;
    if (s->digits == 0 || s->magnitude == 0) /* nothing follows a zero, and -0 is of no use */
        return s->digits ? !s->negative && low <= 0 && high >= 0 : high >= fmax(low, 1);
    for (; more > 0 && last < low; more--) {
        first *= 10;
        last = last * 10 + 9;
    }
    return last >= low && first <= high;
}

static bool feed_digit(number_state *s, const schema_node *bounds, int digit)
{
    if (s->part == SIGN || s->part == EXPONENT_SIGN)
        s->part++;
    if (s->digits++ == MOST_DIGITS[s->part] || (s->part == WHOLE && s->digits > 1 && s->magnitude == 0))
        return false;
    if (s->part == WHOLE)
        s->magnitude = s->magnitude * 10 + digit;
    return can_reach(s, bounds, MOST_DIGITS[WHOLE] - s->digits);
}

scalar_step number_feed(number_state *s, const schema_node *bounds, int byte)
{
    if (byte >= '0' && byte <= '9')
        return feed_digit(s, bounds, byte - '0') ? SCALAR_GOES_ON : SCALAR_REFUSED;
    if ((s->part == SIGN && byte == '-') || (s->part == EXPONENT_SIGN && is_one_of(byte, "+-"))) {
        s->negative |= s->part++ == SIGN;
        return can_reach(s, bounds, 0) ? SCALAR_GOES_ON : SCALAR_REFUSED;
    }
    if (s->digits == 0)
        return SCALAR_REFUSED;
    if ((bounds->types & ALLOWS_FRACTION) &&
        ((s->part == WHOLE && byte == '.') || (s->part <= FRACTION && is_one_of(byte, "eE")))) {
        s->part = byte == '.' ? FRACTION : EXPONENT_SIGN;
        s->digits = 0;
        return SCALAR_GOES_ON;
    }
    return can_reach(s, bounds, 0) ? SCALAR_WAS_WHOLE : SCALAR_REFUSED;
}
