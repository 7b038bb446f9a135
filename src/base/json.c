/* json.c - json-c parses and holds the trees, but we write them.
 *
 * A tool's schema and a call's arguments pass through here into the prompt, where a changed digit or
 * character changes the tokens. So text is first rewritten where json-c would alter a value, and the writer
 * follows Python's to the byte. */
#include "base/json.h"

#include "base/shortage.h"
#include "base/utf8.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* json-c clamps integers to 64 bits, but keeps the text of a double. So a long integer is parsed with this
 * exponent added, which is taken off again when it is written. Schemas do hold such bounds. */
#define LONG_INTEGER_MARK "E+000000"
#define LONG_INTEGER_DIGITS 19 /* INT64_MAX has so many */

#define ESCAPE_BYTES 6 /* \uXXXX */

/* The UTF-16 unit of the escape that `text` starts with, or -1. */
static long escaped_unit(span text)
{
    char digits[5] = "";
    if (text.size < ESCAPE_BYTES || !span_starts_with(text, span_of("\\u")))
        return -1;
    memcpy(digits, text.data + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* json-c 0.16 takes a valid pair for a lone surrogate if the low 16 bits of its character look like one. So
 * it gets the character instead. Returns how many bytes of `text` that stands for: 0 if it is no pair. */
static size_t decode_pair(span text, char character[4])
{
    long high = escaped_unit(text);
    if (high < 0xd800 || high > 0xdbff)
        return 0;
    long low = escaped_unit(span_from(text, ESCAPE_BYTES));
    if (low < 0xdc00 || low > 0xdfff)
        return 0;
    long point = 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
    /* Four bytes of UTF-8: 3 bits in the first, and 6 in each of the others. */
    character[0] = (char)(0xf0 | point >> 18);
    for (int i = 1; i < 4; i++)
        character[i] = (char)(0x80 | (point >> (18 - 6 * i) & 0x3f));
    return (size_t)2 * ESCAPE_BYTES;
}

/* The text on its way to json-c, rewritten where json-c would change a value. */
typedef struct {
    span source;
    size_t copied; /* how many bytes of the source `text` stands for */
    buffer text;
} rewriting;

/* Copies the source up to `at`, and then `with` in place of its next `size` bytes. */
static void replace(rewriting *r, size_t at, size_t size, span with)
{
    assert(at >= r->copied && at + size <= r->source.size);
    buffer_add(&r->text, span_from(span_head(r->source, at), r->copied));
    buffer_add(&r->text, with);
    r->copied = at + size;
}

/* Goes from a string's opening quote at `at` to its closing one, and returns that place. It decodes surrogate
 * pairs on the way, and sets *has_nul if the string has a \u0000. */
static size_t pass_string(rewriting *r, size_t at, bool *has_nul)
{
    *has_nul = false;
    for (at++; at < r->source.size && r->source.data[at] != '"'; at++) {
        if (r->source.data[at] != '\\')
            continue;
        char character[4];
        size_t pair = decode_pair(span_from(r->source, at), character);
        *has_nul |= escaped_unit(span_from(r->source, at)) == 0;
        if (pair)
            replace(r, at, pair, (span){character, sizeof character});
        at += pair ? pair - 1 : 1; /* to the last byte of the pair, or to the escaped character */
    }
    return at;
}

/* One pass that marks long integers, decodes pairs and applies our limits. Syntax is left to json-c. */
static bool rewrite_for_json_c(rewriting *r, error *err)
{
    size_t digits = 0; /* in the run that ends here */
    size_t containers = 0;
    bool in_fraction = false;    /* or in an exponent */
    bool string_has_nul = false; /* the last string did; before a colon, that was a key */
    /* A space is imagined after the text, to end a number there. */
    for (size_t at = 0; at <= r->source.size; at++) {
        int c = at < r->source.size ? (unsigned char)r->source.data[at] : ' ';
        if (isdigit(c)) {
            digits++;
            continue;
        }
        bool continues =
            c == '.' || (digits && (c == 'e' || c == 'E')) || (in_fraction && (c == '+' || c == '-'));
        if (digits >= LONG_INTEGER_DIGITS && !in_fraction && !continues)
            replace(r, at, 0, span_of(LONG_INTEGER_MARK));
        digits = 0;
        in_fraction = continues;
        if (c == '"')
            at = pass_string(r, at, &string_has_nul);
        if (c == ':' && string_has_nul) /* json-c would cut the key there */
            return fail(err, "JSON with \\u0000 in a key is not supported, near byte %zu", at);
        if (c == '{' || c == '[')
            containers++;
        if (containers > JSON_MAX_CONTAINERS)
            return fail(err, "JSON with more objects and arrays than the limit of %d", JSON_MAX_CONTAINERS);
    }
    replace(r, r->source.size, 0, span_of("")); /* copies the rest */
    return (!r->text.failed && r->text.size < INT_MAX) || out_of_memory(err);
}

static json_object *checked(json_object *made)
{
    if (!made)
        shortage_note();
    return made;
}

/* `text` must be followed by a NUL. */
static bool parse_rewritten(json_tokener *tokener, span text, json_object **out, error *err)
{
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    *out = json_tokener_parse_ex(tokener, text.data, (int)text.size + 1); /* the NUL ends a bare number */
    enum json_tokener_error cause = json_tokener_get_error(tokener);
    size_t end = json_tokener_get_parse_end(tokener);
    if (cause == json_tokener_success && end >= text.size)
        return true;
    json_object_put(*out);
    *out = NULL;
    if (cause == json_tokener_error_depth)
        return fail(err, "JSON nested deeper than the limit of %d", JSON_MAX_DEPTH);
    return fail(err, "invalid JSON: %s near byte %zu",
                cause == json_tokener_success ? "unexpected character" : json_tokener_error_desc(cause), end);
}

bool json_parse(span text, json_object **out, error *err)
{
    *out = NULL;
    if (!utf8_is_valid(text))
        return fail(err, "invalid JSON: the text is not UTF-8");
    rewriting r = {text};
    json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
    bool ok = (tokener || out_of_memory(err)) && rewrite_for_json_c(&r, err) &&
              parse_rewritten(tokener, buffer_span(&r.text), out, err);
    if (tokener)
        json_tokener_free(tokener);
    buffer_free(&r.text);
    return ok;
}

void json_write_escaped(buffer *out, span text)
{
    static const char RAW[] = "\"\\\b\t\n\f\r", NAMES[] = "\"\\btnfr";
    for (size_t i = 0; i < text.size; i++) {
        unsigned char c = (unsigned char)text.data[i];
        const char *named = memchr(RAW, c, sizeof RAW - 1);
        char escape[8];
        if (named) {
            buffer_append(out, (char[]){'\\', NAMES[named - RAW]}, 2);
        } else if (c < ' ') {
            snprintf(escape, sizeof escape, "\\u%04x", c);
            buffer_puts(out, escape);
        } else {
            buffer_append(out, &c, 1);
        }
    }
}

static void write_string(buffer *out, span text)
{
    buffer_puts(out, "\"");
    json_write_escaped(out, text);
    buffer_puts(out, "\"");
}

/* Python's repr: the fewest digits that read back, positional from 1e-4 up to 1e16. */
static void write_real(buffer *out, double number)
{
    char text[48], digits[24] = "0";
    if (!isfinite(number)) {
        buffer_puts(out, number < 0 ? "-" : "");
        buffer_puts(out, isnan(number) ? "NaN" : "Infinity");
        return;
    }
    /* Find the shortest form that reads back. A normal double keeps any 15 digits, so a shorter form is the
     * one of 15 without its last zeros, and the search can start there. Subnormal numbers keep fewer. */
    for (int decimals = isnormal(number) ? 14 : 0; decimals <= 16; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, number);
        if (strtod(text, NULL) == number)
            break;
    }
    /* Take it apart into significant digits and an exponent. */
    int count = 0;
    const char *c = text;
    for (; *c != 'e'; c++) /* only the digits: the locale chooses the point */
        if (isdigit((unsigned char)*c))
            digits[count++] = *c;
    while (count > 1 && digits[count - 1] == '0')
        count--;
    int exponent = (int)strtol(c + 1, NULL, 10);
    bool scientific = exponent < -4 || exponent >= 16;
    /* Lay them out. `point` is how many digits come before the decimal point. Places outside the digits are
     * zeros, and the positional form has at least one place on each side. */
    int point = scientific ? 1 : exponent + 1;
    buffer_puts(out, signbit(number) ? "-" : "");
    for (int i = point > 0 ? 0 : point - 1; i < count || (!scientific && i <= point); i++) {
        buffer_puts(out, i == point ? "." : "");
        buffer_append(out, i >= 0 && i < count ? &digits[i] : "0", 1);
    }
    buffer_puts(out, scientific ? c : "");
}

void json_write_real(buffer *out, double number)
{
    write_real(out, isfinite(number) ? number : 0);
}

void json_write_integer(buffer *out, int64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, number);
    buffer_puts(out, text);
}

void json_write_text(buffer *out, span text)
{
    buffer valid = {0};
    if (!utf8_is_valid(text)) {
        utf8_repair(&valid, text, false);
        text = buffer_span(&valid);
    }
    write_string(out, text);
    buffer_free(&valid);
}

void json_write_bytes(buffer *out, span bytes)
{
    buffer_puts(out, "[");
    for (size_t i = 0; i < bytes.size; i++) {
        buffer_puts(out, i ? ", " : "");
        json_write_integer(out, (unsigned char)bytes.data[i]);
    }
    buffer_puts(out, "]");
}

/* Its address, as a string's user data, says that the string holds written JSON. */
static char is_written;

/* json-c keeps a parsed double's text as its user data, which shows whether it was a long integer. */
static void write_double(buffer *out, json_object *value)
{
    const char *source = json_object_get_userdata(value);
    size_t digits = source ? strspn(source, "-0123456789") : 0;
    if (digits >= LONG_INTEGER_DIGITS && strcmp(source + digits, LONG_INTEGER_MARK) == 0)
        buffer_append(out, source, digits);
    else
        write_real(out, json_object_get_double(value));
}

static void write_object(buffer *out, json_object *object)
{
    const char *separator = "";
    struct json_object_iter item;
    buffer_puts(out, "{");
    json_object_object_foreachC(object, item)
    {
        buffer_puts(out, separator);
        write_string(out, span_of(item.key));
        buffer_puts(out, ": ");
        json_write(out, item.val);
        separator = ", ";
    }
    buffer_puts(out, "}");
}

void json_write(buffer *out, json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_null: buffer_puts(out, "null"); break;
    case json_type_boolean: buffer_puts(out, json_object_get_boolean(value) ? "true" : "false"); break;
    case json_type_int: json_write_integer(out, json_object_get_int64(value)); break;
    case json_type_double: write_double(out, value); break;
    case json_type_string:
        if (json_object_get_userdata(value) == &is_written)
            buffer_add(out, json_text(value));
        else
            write_string(out, json_text(value));
        break;
    case json_type_object: write_object(out, value); break;
    case json_type_array:
        buffer_puts(out, "[");
        for (size_t i = 0; i < json_length(value); i++) {
            buffer_puts(out, i ? ", " : "");
            json_write(out, json_object_array_get_idx(value, i));
        }
        buffer_puts(out, "]");
    }
}

json_object *json_get(json_object *object, const char *key)
{
    return json_object_object_get(object, key);
}

span json_text(json_object *value)
{
    if (!json_object_is_type(value, json_type_string))
        return span_of("");
    return (span){json_object_get_string(value), (size_t)json_object_get_string_len(value)};
}

size_t json_length(json_object *value)
{
    return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

json_object *json_at(json_object *array, size_t index)
{
    return index < json_length(array) ? json_object_array_get_idx(array, index) : NULL;
}

json_object *json_referenced(json_object *root, json_object *schema)
{
    span reference = json_text(json_get(schema, "$ref"));
    json_object *target = NULL;
    if (span_starts_with(reference, span_of("#")) && json_pointer_get(root, reference.data + 1, &target) == 0)
        return target;
    return NULL;
}

json_object *json_new_text(span text)
{
    buffer valid = {0};
    utf8_repair(&valid, text, false);
    json_object *string =
        valid.failed ? NULL : json_object_new_string_len(buffer_span(&valid).data, (int)valid.size);
    buffer_free(&valid);
    return checked(string);
}

json_object *json_new_written(span json)
{
    json_object *made = checked(json_object_new_string_len(json.data, (int)json.size));
    if (made)
        json_object_set_userdata(made, &is_written, NULL);
    return made;
}

json_object *json_flatten(json_object *value)
{
    buffer text = {0};
    json_write(&text, value);
    json_object_put(value);
    json_object *flat = json_new_written(buffer_span(&text));
    buffer_free(&text);
    return flat;
}

json_object *json_new_string(const char *string)
{
    return json_new_text(span_of(string));
}

json_object *json_new_integer(int64_t number)
{
    return checked(json_object_new_int64(number));
}

json_object *json_new_real(double number)
{
    return checked(json_object_new_double(isfinite(number) ? number : 0));
}

json_object *json_new_bool(bool value)
{
    return checked(json_object_new_boolean(value));
}

json_object *json_new_object(void)
{
    return checked(json_object_new_object());
}

json_object *json_new_array(void)
{
    return checked(json_object_new_array());
}

json_object *json_put(json_object *object, const char *key, json_object *value)
{
    if (object && json_object_object_add(object, key, value) == 0)
        return value;
    json_object_put(value);
    return checked(NULL);
}

json_object *json_push(json_object *array, json_object *value)
{
    if (array && json_object_array_add(array, value) == 0)
        return value;
    json_object_put(value);
    return checked(NULL);
}

void json_put_text(json_object *object, const char *key, span text)
{
    json_put(object, key, json_new_text(text));
}

void json_put_string(json_object *object, const char *key, const char *string)
{
    json_put_text(object, key, span_of(string));
}

void json_put_integer(json_object *object, const char *key, int64_t number)
{
    json_put(object, key, json_new_integer(number));
}

void json_put_real(json_object *object, const char *key, double number)
{
    json_put(object, key, json_new_real(number));
}

void json_put_bool(json_object *object, const char *key, bool value)
{
    json_put(object, key, json_new_bool(value));
}

json_object *json_put_object(json_object *object, const char *key)
{
    return json_put(object, key, json_new_object());
}

json_object *json_put_array(json_object *object, const char *key)
{
    return json_put(object, key, json_new_array());
}

json_object *json_push_object(json_object *array)
{
    return json_push(array, json_new_object());
}

void json_share(json_object *to, const char *as, json_object *from, const char *key)
{
    if (json_get(from, key))
        json_put(to, as, json_object_get(json_get(from, key)));
}
