#include "chat/schema/characters.h"

#include <assert.h>

enum { BETWEEN, IN_UTF8, AFTER_BACKSLASH, IN_HEX, BEFORE_LOW_BACKSLASH, BEFORE_LOW_U };

static const code_range NONE = {1, 0};

static int continuation_bytes(unsigned lead)
{
    return lead < 0x80 ? 0 : lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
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
    int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    unsigned char bytes[4] = {(unsigned char)(LEADS[more] | code >> 6 * more)};
    for (int i = 1; i <= more; i++)
        bytes[i] = (unsigned char)(0x80 | (code >> 6 * (more - i) & 0x3f));
    buffer_append(out, bytes, (size_t)more + 1);
}

int hex_digit_value(int byte)
{
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'f' ? (byte | 0x20) - 'a' + 10 : -1;
}

static code_range clip(code_range range, uint32_t low, uint32_t high)
{
    return (code_range){range.low > low ? range.low : low, range.high < high ? range.high : high};
}

/* The numbers that begin with the bits read, when each of those still owed adds `width`. */
static code_range completions(const character_reader *r, int width)
{
    int missing = width * r->owed;
    return (code_range){r->bits << missing, ((r->bits + 1) << missing) - 1};
}

static character_step whole(character_reader *r, uint32_t code, code_range possible[2])
{
    *r = (character_reader){.quote = r->quote};
    possible[0] = (code_range){code, code};
    return code >= FIRST_SURROGATE && code <= LAST_SURROGATE ? CHARACTER_REFUSED : CHARACTER_WHOLE;
}

static character_step after_utf8_byte(character_reader *r, code_range possible[2])
{
    static const uint32_t LEAST[] = {0, 0x80, 0x800, 0x10000}; /* less would be an overlong form */
    possible[0] = clip(completions(r, 6), LEAST[r->length], LAST_CODE_POINT);
    if (possible[0].low > possible[0].high)
        return CHARACTER_REFUSED;
    return r->owed ? CHARACTER_PARTIAL : whole(r, r->bits, possible);
}

static character_step after_hex_digit(character_reader *r, code_range possible[2])
{
    code_range units = completions(r, 4);
    if (r->high_surrogate) {
        units = clip(units, 0xdc00, LAST_SURROGATE);
        if (units.low > units.high)
            return CHARACTER_REFUSED;
        possible[0] = (code_range){join_surrogates(r->high_surrogate, units.low),
                                   join_surrogates(r->high_surrogate, units.high)};
        return r->owed ? CHARACTER_PARTIAL : whole(r, possible[0].low, possible);
    }
    code_range highs = clip(units, FIRST_SURROGATE, 0xdbff);
    if (highs.low > highs.high && r->owed == 0)
        return whole(r, r->bits, possible);
    possible[0] = units;
    if (highs.low <= highs.high)
        possible[1] =
            (code_range){join_surrogates(highs.low, 0xdc00), join_surrogates(highs.high, LAST_SURROGATE)};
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
    if (byte < 0xc2 || byte > 0xf4)
        return CHARACTER_REFUSED;
    r->stage = IN_UTF8;
    r->length = r->owed = (unsigned char)continuation_bytes((unsigned)byte);
    r->bits = (uint32_t)byte & 0x3fu >> r->owed;
    return after_utf8_byte(r, possible);
}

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
        possible[0] = (code_range){join_surrogates(r->high_surrogate, 0xdc00),
                                   join_surrogates(r->high_surrogate, LAST_SURROGATE)};
        return byte == '\\' ? CHARACTER_PARTIAL : CHARACTER_REFUSED;
    default: return feed_escape(r, byte, possible);
    }
}
