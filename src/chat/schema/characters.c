/* characters.c - a state machine over UTF-8 and JSON's escapes.
 *
 * The bits read so far are the high bits of a code point or a UTF-16 unit, so its completions are one range.
 * Overlong UTF-8, lone surrogates and, between quotes, raw control characters are refused. */
#include "chat/schema/characters.h"

#include <assert.h>

/* A reader's stages. The last two lie between the halves of a surrogate pair. */
enum { BETWEEN, IN_UTF8, AFTER_BACKSLASH, IN_HEX, BEFORE_LOW_BACKSLASH, BEFORE_LOW_U };

static const code_range NONE = {1, 0};

/* The least code point whose UTF-8 has 0, 1, 2 or 3 continuation bytes. Less would be an overlong form. */
static const uint32_t LEAST_CODE_POINT[] = {0, 0x80, 0x800, 0x10000};

static int continuation_bytes(unsigned lead)
{
    if (lead < 0x80)
        return 0;
    if (lead < 0xe0)
        return 1;
    return lead < 0xf0 ? 2 : 3;
}

uint32_t take_code_point(span *text)
{
    const unsigned char *bytes = (const unsigned char *)text->data;
    int more = continuation_bytes(bytes[0]);
    assert((size_t)more < text->size);
    uint32_t code = more ? bytes[0] & 0x3fu >> more : bytes[0];
    for (int i = 1; i <= more; i++)
        code = code << 6 | (bytes[i] & 0x3fu);
    *text = span_from(*text, (size_t)more + 1);
    return code;
}

void append_code_point(buffer *out, uint32_t code)
{
    static const unsigned char LEADS[] = {0, 0xc0, 0xe0, 0xf0};
    int more = 0; /* continuation bytes */
    while (more < 3 && code >= LEAST_CODE_POINT[more + 1])
        more++;
    unsigned char bytes[4] = {(unsigned char)(LEADS[more] | code >> 6 * more)};
    for (int i = 1; i <= more; i++)
        bytes[i] = (unsigned char)(0x80 | (code >> 6 * (more - i) & 0x3f));
    buffer_append(out, bytes, (size_t)more + 1);
}

int hex_digit_value(int byte)
{
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    int lower = byte | 0x20; /* an ASCII letter's lower case */
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

static code_range clip(code_range range, uint32_t low, uint32_t high)
{
    return (code_range){range.low > low ? range.low : low, range.high < high ? range.high : high};
}

/* The numbers that begin with the bits read, when each byte that is still owed adds `width` bits. */
static code_range completions(const character_reader *r, int width)
{
    int missing = width * r->owed;
    return (code_range){r->bits << missing, ((r->bits + 1) << missing) - 1};
}

/* Ends a character, and makes the reader ready for the next. */
static character_step whole(character_reader *r, uint32_t code, code_range possible[2])
{
    *r = (character_reader){.quote = r->quote};
    possible[0] = (code_range){code, code};
    return code >= FIRST_SURROGATE && code <= LAST_SURROGATE ? CHARACTER_REFUSED : CHARACTER_WHOLE;
}

static character_step after_utf8_byte(character_reader *r, code_range possible[2])
{
    possible[0] = clip(completions(r, 6), LEAST_CODE_POINT[r->length], LAST_CODE_POINT);
    if (possible[0].low > possible[0].high)
        return CHARACTER_REFUSED;
    return r->owed ? CHARACTER_PARTIAL : whole(r, r->bits, possible);
}

static character_step after_hex_digit(character_reader *r, code_range possible[2])
{
    code_range units = completions(r, 4);
    if (r->high_surrogate) { /* this escape is the second of a pair */
        units = clip(units, FIRST_LOW_SURROGATE, LAST_SURROGATE);
        if (units.low > units.high)
            return CHARACTER_REFUSED;
        possible[0] = (code_range){join_surrogates(r->high_surrogate, units.low),
                                   join_surrogates(r->high_surrogate, units.high)};
        return r->owed ? CHARACTER_PARTIAL : whole(r, possible[0].low, possible);
    }
    code_range highs = clip(units, FIRST_SURROGATE, FIRST_LOW_SURROGATE - 1);
    if (highs.low > highs.high && r->owed == 0)
        return whole(r, r->bits, possible);
    possible[0] = units;
    if (highs.low <= highs.high)
        possible[1] = (code_range){join_surrogates(highs.low, FIRST_LOW_SURROGATE),
                                   join_surrogates(highs.high, LAST_SURROGATE)};
    if (r->owed == 0)
        *r = (character_reader){r->quote, BEFORE_LOW_BACKSLASH, .high_surrogate = r->bits};
    return CHARACTER_PARTIAL;
}

static character_step begin_character(character_reader *r, int byte, code_range possible[2])
{
    if (r->quote != NO_QUOTE && byte == r->quote)
        return CHARACTER_END;
    if (r->quote != NO_QUOTE && byte == '\\') {
        r->stage = AFTER_BACKSLASH;
        possible[0] = (code_range){0, LAST_CODE_POINT};
        return CHARACTER_PARTIAL;
    }
    if (byte < 0x80)
        return byte >= ' ' || r->quote == NO_QUOTE ? whole(r, (uint32_t)byte, possible) : CHARACTER_REFUSED;
    if (byte < 0xc2 || byte > 0xf4) /* no UTF-8 character starts so */
        return CHARACTER_REFUSED;
    r->stage = IN_UTF8;
    r->length = r->owed = (unsigned char)continuation_bytes((unsigned)byte);
    r->bits = (uint32_t)byte & 0x3fu >> r->owed;
    return after_utf8_byte(r, possible);
}

/* After a backslash. Beside the named escapes, JSON has \/ and Python has \'. */
static character_step feed_escape(character_reader *r, int byte, code_range possible[2])
{
    static const char NAMES[] = "\"\\bfnrt", MEANINGS[] = "\"\\\b\f\n\r\t";
    const char *named = memchr(NAMES, byte, sizeof NAMES - 1);
    if (byte == 'u') {
        r->stage = IN_HEX;
        r->owed = 4;
        return after_hex_digit(r, possible);
    }
    if (r->high_surrogate)
        return CHARACTER_REFUSED;
    if (named)
        return whole(r, (uint32_t)MEANINGS[named - NAMES], possible);
    return byte == (r->quote == '"' ? '/' : '\'') ? whole(r, (uint32_t)byte, possible) : CHARACTER_REFUSED;
}

character_step character_feed(character_reader *r, int byte, code_range possible[2])
{
    possible[1] = NONE;
    switch (r->stage) {
    case BETWEEN: return begin_character(r, byte, possible);
    case IN_UTF8:
        r->bits = r->bits << 6 | ((uint32_t)byte & 0x3f);
        r->owed--;
        return (byte & 0xc0) == 0x80 ? after_utf8_byte(r, possible) : CHARACTER_REFUSED;
    case IN_HEX:
        if (hex_digit_value(byte) < 0)
            return CHARACTER_REFUSED;
        r->bits = r->bits << 4 | (uint32_t)hex_digit_value(byte);
        r->owed--;
        return after_hex_digit(r, possible);
    case BEFORE_LOW_BACKSLASH:
        r->stage = BEFORE_LOW_U;
        possible[0] = (code_range){join_surrogates(r->high_surrogate, FIRST_LOW_SURROGATE),
                                   join_surrogates(r->high_surrogate, LAST_SURROGATE)};
        return byte == '\\' ? CHARACTER_PARTIAL : CHARACTER_REFUSED;
    default: return feed_escape(r, byte, possible);
    }
}
