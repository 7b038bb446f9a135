/* literal.c - a recursive-descent reader that writes JSON as it reads, without building a tree. */
#include "chat/markup/literal.h"

#include "base/numbers.h"
#include "chat/markup/markup.h"
#include "chat/schema/characters.h"
#include "chat/schema/number.h"

#define MAX_DEPTH (JSON_MAX_DEPTH - 8) /* so that a request, with its own levels, can bring the call back */

typedef struct {
    buffer *out;
    span rest; /* the text that is not read yet */
    bool python;
    int depth;
} reader;

static bool read_value(reader *r, json_type *type);

/* Skips white space, and returns the next byte without taking it. 0 at the end. */
static int peek(reader *r)
{
    while (r->rest.size && is_blank(r->rest.data[0]))
        r->rest = span_from(r->rest, 1);
    return r->rest.size ? (unsigned char)r->rest.data[0] : 0;
}

static bool take(reader *r, const char *word)
{
    if (peek(r) != word[0] || !span_starts_with(r->rest, span_of(word)))
        return false;
    r->rest = span_from(r->rest, strlen(word));
    return true;
}

/* At a backslash, takes one of the escapes that Python has and JSON lacks: \', \xNN or \UNNNNNNNN. */
static bool take_python_escape(reader *r, uint32_t *code)
{
    int letter = r->rest.size > 1 ? r->rest.data[1] : 0;
    size_t digits = 0;
    if (letter == 'x')
        digits = 2;
    else if (letter == 'U')
        digits = 8;
    else if (letter != '\'')
        return false;
    if (r->rest.size < 2 + digits)
        return false;
    *code = digits ? 0 : '\'';
    for (size_t i = 0; i < digits; i++) {
        int digit = hex_digit_value(r->rest.data[2 + i]);
        if (digit < 0)
            return false;
        *code = *code << 4 | (uint32_t)digit;
    }
    if (*code > LAST_CODE_POINT || (*code >= FIRST_SURROGATE && *code <= LAST_SURROGATE))
        return false;
    r->rest = span_from(r->rest, 2 + digits);
    return true;
}

/* A key may not have a NUL in it, since json-c's keys end at one. */
static bool read_string(reader *r, bool is_key)
{
    character_reader characters = {(unsigned char)peek(r)};
    if (characters.quote != '"' && !(characters.quote == '\'' && r->python))
        return false;
    buffer text = {0};
    character_step step = CHARACTER_PARTIAL;
    r->rest = span_from(r->rest, 1);
    while (r->rest.size && step != CHARACTER_END && step != CHARACTER_REFUSED) {
        unsigned char byte = (unsigned char)r->rest.data[0];
        code_range read[2] = {{byte}}; /* read[0].low is the character, once it is whole */
        bool is_between = !character_is_pending(&characters);
        if (is_between && byte == '\\' && r->python && take_python_escape(r, &read[0].low)) {
            step = CHARACTER_WHOLE;
        } else {
            /* JSON wants a line break or a tab escaped, but a bare one has only one reading. */
            bool is_bare = is_between && (byte == '\n' || byte == '\t');
            step = is_bare ? CHARACTER_WHOLE : character_feed(&characters, byte, read);
            r->rest = span_from(r->rest, 1);
        }
        if (step == CHARACTER_WHOLE)
            append_code_point(&text, read[0].low);
    }
    bool fits = step == CHARACTER_END && !(is_key && strlen(buffer_span(&text).data) < text.size);
    json_write_text(r->out, buffer_span(&text));
    buffer_free(&text);
    return fits;
}

static bool read_number(reader *r)
{
    number_part part = NUMBER_START;
    size_t size = 0;
    for (; size < r->rest.size; size++) {
        number_part next = number_next_part(part, r->rest.data[size]);
        if (next == NUMBER_BROKEN)
            break;
        part = next;
    }
    buffer_add(r->out, span_head(r->rest, size));
    r->rest = span_from(r->rest, size);
    return number_can_end(part);
}

static bool read_key(reader *r)
{
    if (!read_string(r, true) || !take(r, ":"))
        return false;
    buffer_puts(r->out, ": ");
    return true;
}

/* After the opening bracket. A tuple becomes an array. */
static bool read_container(reader *r, const char *closer)
{
    bool is_object = closer[0] == '}', after_comma = false;
    int count = 0;
    buffer_puts(r->out, is_object ? "{" : "[");
    r->depth++;
    if (r->depth > MAX_DEPTH)
        return false;
    for (; !take(r, closer); count++) {
        buffer_puts(r->out, count ? ", " : "");
        if ((count && !after_comma) || (is_object && !read_key(r)) || !read_value(r, &(json_type){0}))
            return false;
        after_comma = take(r, ",");
    }
    r->depth--;
    buffer_puts(r->out, is_object ? "}" : "]");
    return after_comma ? r->python : !(closer[0] == ')' && count == 1); /* (1) is no tuple */
}

static bool read_value(reader *r, json_type *type)
{
    static const char *const WORDS[][2] = {{"null", "None"}, {"true", "True"}, {"false", "False"}};
    for (int i = 0; i < COUNT_OF(WORDS); i++)
        if (take(r, WORDS[i][0]) || (r->python && take(r, WORDS[i][1]))) {
            *type = i ? json_type_boolean : json_type_null;
            buffer_puts(r->out, WORDS[i][0]);
            return true;
        }
    int first = peek(r);
    if (take(r, "{")) {
        *type = json_type_object;
        return read_container(r, "}");
    }
    if (take(r, "[") || (r->python && take(r, "("))) {
        *type = json_type_array;
        return read_container(r, first == '[' ? "]" : ")");
    }
    *type = first == '"' || first == '\'' ? json_type_string : json_type_double;
    return *type == json_type_string ? read_string(r, false) : read_number(r);
}

bool literal_write(buffer *out, span text, bool python, json_type *type)
{
    reader r = {out, text, python};
    size_t start = out->size;
    if (read_value(&r, type) && peek(&r) == 0 && r.rest.size == 0)
        return true;
    buffer_truncate(out, start);
    return false;
}

bool literal_is_plain(span json)
{
    if (json.size == 0 || json.data[0] == '{' || json.data[0] == '[')
        return json.size > 0;
    json_object *parsed;
    buffer written = {0};
    if (json_parse(json, &parsed, &(error){0}))
        json_write(&written, parsed);
    bool is_same = span_equal(buffer_span(&written), json);
    json_object_put(parsed);
    buffer_free(&written);
    return is_same;
}
