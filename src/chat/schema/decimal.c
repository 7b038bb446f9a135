/* decimal.c - schoolbook arithmetic on arrays of digits. The only divisors are steps, which fit in 64 bits,
 * so a remainder takes one pass over the digits. */
#include "chat/schema/decimal.h"

#include "base/numbers.h"

#include <assert.h>
#include <ctype.h>

#define UNITS_LIMIT 1000000000000000000u /* so that ten times a remainder fits in 64 bits */
#define EXPONENT_LIMIT 100000000         /* larger ones are read as this */

static void trim_zeros(decimal *d)
{
    while (d->count && d->digits[d->count - 1] == 0)
        d->count--;
    if (d->count == 0) {
        d->negative = false;
        d->point = 0;
    }
}

static int parse_exponent(span text)
{
    int size = 0;
    for (size_t i = 0; i < text.size; i++)
        if (isdigit((unsigned char)text.data[i]))
            size = min_int(size * 10 + text.data[i] - '0', EXPONENT_LIMIT);
    return span_starts_with(text, span_of("-")) ? -size : size;
}

void decimal_parse(decimal *out, span text)
{
    out->negative = span_starts_with(text, span_of("-"));
    out->inexact = false;
    out->count = out->point = 0;
    bool in_fraction = false;
    size_t at = out->negative ? 1 : 0;
    for (; at < text.size && text.data[at] != 'e' && text.data[at] != 'E'; at++) {
        char c = text.data[at];
        if (c == '.') {
            in_fraction = true;
        } else if (out->count == 0 && c == '0') {
            if (in_fraction) /* a leading zero, as in 0.05 */
                out->point--;
        } else {
            if (!in_fraction)
                out->point++;
            if (out->count < DECIMAL_DIGITS - 1)
                out->digits[out->count++] = (unsigned char)(c - '0');
            else
                out->inexact |= c != '0';
        }
    }
    if (out->inexact)
        out->digits[out->count++] = 1;
    if (at < text.size)
        out->point += parse_exponent(span_from(text, at + 1));
    trim_zeros(out);
}

bool decimal_of_json(decimal *out, json_object *value)
{
    if (!json_object_is_type(value, json_type_int) && !json_object_is_type(value, json_type_double))
        return false;
    /* json-c keeps the text from which it read a double. */
    const char *source =
        json_object_is_type(value, json_type_double) ? json_object_get_userdata(value) : NULL;
    buffer text = {0};
    if (source)
        buffer_puts(&text, source);
    else
        json_write(&text, value);
    bool finite = text.size && strspn(text.data, "0123456789+-.eE") == text.size;
    if (finite)
        decimal_parse(out, buffer_span(&text));
    buffer_free(&text);
    return finite;
}

int decimal_compare_magnitudes(const decimal *a, const decimal *b)
{
    if (a->count == 0 || b->count == 0)
        return a->count - b->count;
    if (a->point != b->point)
        return a->point - b->point;
    int order = memcmp(a->digits, b->digits, (size_t)min_int(a->count, b->count));
    return order ? order : a->count - b->count;
}

int decimal_compare(const decimal *a, const decimal *b)
{
    if (a->negative != b->negative)
        return a->negative ? -1 : 1;
    return a->negative ? decimal_compare_magnitudes(b, a) : decimal_compare_magnitudes(a, b);
}

digest decimal_digest(const decimal *d)
{
    return digest_after((digest){d->negative, (uint64_t)d->point}, d->digits, (size_t)d->count);
}

static uint64_t greatest_common_divisor(uint64_t a, uint64_t b)
{
    return b ? greatest_common_divisor(b, a % b) : a;
}

bool decimal_step_join(decimal_step *step, const decimal *other)
{
    assert(other->count && !other->negative);
    /* Of the two steps, `fine` is to be the one with the lower exponent. The result has the other's. */
    decimal_step fine = {0, other->point - other->count}, coarse = *step;
    if (other->count > STEP_DIGITS)
        return false;
    for (int i = 0; i < other->count; i++)
        fine.units = fine.units * 10 + other->digits[i];
    if (!coarse.units) {
        *step = fine;
        return true;
    }
    if (fine.exponent > coarse.exponent) {
        coarse = fine;
        fine = *step;
    }
    /* Each power of ten that the coarse step has over the fine one covers a 2 and a 5 of the fine units. */
    for (int i = 0; i < min_int(coarse.exponent - fine.exponent, 64); i++)
        fine.units /= greatest_common_divisor(fine.units, 10);
    uint64_t factor = fine.units / greatest_common_divisor(fine.units, coarse.units);
    if (coarse.units == 0 || factor >= UNITS_LIMIT / coarse.units)
        return false;
    *step = (decimal_step){coarse.units * factor, coarse.exponent};
    return true;
}

/* Of the integer that the first `length` digits spell, with zeros after the last. */
static uint64_t remainder_of(const decimal *d, int length, uint64_t divisor)
{
    uint64_t remainder = 0;
    for (int i = 0; divisor > 1 && i < length; i++)
        remainder = (remainder * 10 + (i < d->count ? d->digits[i] : 0)) % divisor;
    return remainder;
}

bool decimal_is_multiple(const decimal *d, decimal_step step)
{
    int length = d->point - step.exponent; /* its digits before the point, in units of 10^exponent */
    if (!step.units || d->count == 0)
        return true;
    if (d->inexact)
        return step.units == 1 && length >= d->count;
    /* A divisor has fewer than 64 factors of 2 or 5, so further zeros cannot make the remainder vanish. */
    return length >= d->count && remainder_of(d, min_int(length, d->count + 64), step.units) == 0;
}

bool decimal_round_up(decimal *d, decimal_step step, bool may_stay)
{
    assert(step.units);
    if (may_stay && decimal_is_multiple(d, step))
        return true;
    /* In units of 10^exponent: cut off the fraction, and add what the next multiple lacks. */
    int length = d->count ? max_int(d->point - step.exponent, 0) : 0;
    if (length > DECIMAL_DIGITS - 20) /* room for the carry, which is a 64-bit number */
        return false;
    uint64_t carry = step.units - remainder_of(d, length, step.units);
    unsigned char sum[DECIMAL_DIGITS]; /* filled from the end, down to `first` */
    int first = DECIMAL_DIGITS;
    for (int i = length - 1; i >= 0 || carry; i--) {
        carry += i >= 0 && i < d->count ? d->digits[i] : 0;
        sum[--first] = (unsigned char)(carry % 10);
        carry /= 10;
    }
    d->count = DECIMAL_DIGITS - first;
    d->point = d->count + step.exponent;
    d->inexact = false;
    memcpy(d->digits, sum + first, (size_t)d->count);
    trim_zeros(d);
    return true;
}
