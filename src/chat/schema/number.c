/* number.c - searching the intervals that a prefix stands for.
 *
 * The sign is known from the first byte, so the search is over magnitudes. `has_number` decides one interval,
 * by rounding its low end up to the rule's step. `digits_can_fit` tries it at each power of ten, and
 * `exponent_can_fit` tries each exponent once the mantissa is complete. */
#include "chat/schema/number.h"

#include "base/numbers.h"

#include <assert.h>
#include <stdlib.h>

/* A double's range, in a decimal's points. */
#define LOWEST_POINT (-322)
#define HIGHEST_POINT 309
static const decimal LARGEST_DOUBLE = {
    .count = 17, .point = HIGHEST_POINT, .digits = {1, 7, 9, 7, 6, 9, 3, 1, 3, 4, 8, 6, 2, 3, 1, 5, 8}};

/* Digits that only an exponent can bring within the bounds must stop somewhere, or a model that wants a
 * number outside them writes zeros for ever. No double needs more. */
#define LONGEST_MANTISSA 20
#define LONGEST_EXPONENT 4 /* for the same reason: 0e999... is zero however it goes on */

static const decimal ZERO = {0};

void number_rule_narrow(number_rule *rule, const number_bound *bound, bool is_upper)
{
    number_bound *own = is_upper ? &rule->high : &rule->low;
    int order = own->present ? decimal_compare(&bound->value, &own->value) : 0;
    bool is_tighter = is_upper ? order < 0 : order > 0;
    if (!own->present || is_tighter || (order == 0 && bound->exclusive))
        *own = *bound;
}

static bool is_within(const number_bound *bound, const decimal *value, bool is_upper)
{
    if (!bound->present)
        return true;
    int order = decimal_compare(value, &bound->value);
    if (order == 0)
        return !bound->exclusive;
    return is_upper ? order < 0 : order > 0;
}

bool number_rule_allows(const number_rule *rule, const decimal *value)
{
    return is_within(&rule->low, value, false) && is_within(&rule->high, value, true) &&
           decimal_is_multiple(value, rule->step) &&
           !(rule->barred.units && decimal_is_multiple(value, rule->barred));
}

/* Whether all that an upper bound allows is below all that a lower one does. */
static bool is_below(const number_bound *high, const number_bound *low)
{
    if (!high->present || !low->present)
        return false;
    int order = decimal_compare(&high->value, &low->value);
    return order < 0 || (order == 0 && (high->exclusive || low->exclusive));
}

bool number_rules_are_apart(const number_rule *a, const number_rule *b)
{
    return is_below(&a->high, &b->low) || is_below(&b->high, &a->low);
}

number_part number_next_part(number_part part, int byte)
{
    bool is_digit = byte >= '0' && byte <= '9';
    if (part <= NUMBER_SIGN && is_digit)
        return byte == '0' ? NUMBER_ZERO : NUMBER_WHOLE;
    if (is_digit && part == NUMBER_WHOLE)
        return NUMBER_WHOLE;
    if (is_digit && part != NUMBER_ZERO)
        return part <= NUMBER_FRACTION ? NUMBER_FRACTION : NUMBER_EXPONENT;
    if (byte == '-' && part == NUMBER_START)
        return NUMBER_SIGN;
    if ((byte == '-' || byte == '+') && part == NUMBER_E)
        return NUMBER_EXPONENT_SIGN;
    if (byte == '.' && (part == NUMBER_ZERO || part == NUMBER_WHOLE))
        return NUMBER_POINT;
    if ((byte == 'e' || byte == 'E') && number_can_end(part) && part != NUMBER_EXPONENT)
        return NUMBER_E;
    return NUMBER_BROKEN;
}

void number_prefix_read(number_prefix *out, span text, number_part part)
{
    assert(part != NUMBER_BROKEN);
    size_t at = 0;
    out->part = part;
    out->negative = span_starts_with(text, span_of("-"));
    out->digits = 0;
    for (; at < text.size && text.data[at] != 'e' && text.data[at] != 'E'; at++)
        if (text.data[at] > '0' || (out->digits && text.data[at] == '0'))
            out->digits++;
    decimal_parse(&out->mantissa, span_head(text, at));
    decimal_parse(&out->value, text);
    out->has_fraction = out->mantissa.count > out->mantissa.point &&
                        memchr(text.data, '.', text.size); /* or it is only too long to hold */
    out->exponent_digits = 0;
    for (size_t i = at; i < text.size; i++)
        if (text.data[i] >= '0' && text.data[i] <= '9')
            out->exponent_digits++;
    out->exponent_negative = at + 1 < text.size && text.data[at + 1] == '-';
    int shift = abs(out->value.point - out->mantissa.point);
    out->exponent = shift ? shift : -1;
    out->is_taken = NULL;
}

/* Whether the rule allows the value, and an array of unique items does not have it yet. */
static bool is_free(const number_prefix *p, const number_rule *rule, const decimal *value)
{
    return number_rule_allows(rule, value) && !(p->is_taken && p->is_taken(p->context, value));
}

/* The rule's bounds, as seen from zero in the direction of the prefix's sign; NULL where there is none. A
 * near bound counts only if it is on that side of zero. A far bound that is not leaves no number there. */
static const number_bound *near_bound(const number_prefix *p, const number_rule *rule)
{
    const number_bound *b = p->negative ? &rule->high : &rule->low;
    return b->present && b->value.count && b->value.negative == p->negative ? b : NULL;
}

static const number_bound *far_bound(const number_prefix *p, const number_rule *rule)
{
    const number_bound *b = p->negative ? &rule->low : &rule->high;
    return b->present ? b : NULL;
}

/* Whether an allowed number other than zero has the prefix's sign and a magnitude in [from, to). A NULL `to`
 * is infinite. */
static bool has_number(const number_prefix *p, const number_rule *rule, const decimal *from,
                       const decimal *to)
{
    const number_bound *near = near_bound(p, rule), *far = far_bound(p, rule);
    if (far && (far->value.count == 0 || far->value.negative != p->negative))
        return false;
    bool from_bound = near && decimal_compare_magnitudes(&near->value, from) >= 0;
    if (from_bound)
        from = &near->value;
    if ((to && decimal_compare_magnitudes(from, to) >= 0) ||
        (far && decimal_compare_magnitudes(from, &far->value) > 0))
        return false;
    decimal least = *from;
    least.negative = p->negative && least.count;
    if (!rule->step.units) /* a range has endless numbers, unless it is a single one */
        return !far || decimal_compare_magnitudes(from, &far->value) < 0 || is_free(p, rule, &least);
    /* Try the multiples of the step in turn. One is passed over only if it is barred, taken or an exclusive
     * bound, so this soon ends. */
    for (bool may_stay = least.count > 0;; may_stay = false) {
        if (!decimal_round_up(&least, rule->step, may_stay))
            return true; /* the step is minute beside these numbers */
        least.negative = p->negative;
        if ((to && decimal_compare_magnitudes(&least, to) >= 0) ||
            (far && decimal_compare_magnitudes(&least, &far->value) > 0))
            return false;
        if (is_free(p, rule, &least))
            return true;
    }
}

bool number_rule_is_empty(const number_rule *rule)
{
    return !number_rule_allows(rule, &ZERO) && !has_number(&(number_prefix){0}, rule, &ZERO, NULL) &&
           !has_number(&(number_prefix){.negative = true}, rule, &ZERO, NULL);
}

/* The range of a decimal's `point` that allowed numbers of this sign can have. */
static int lowest_point(const number_prefix *p, const number_rule *rule)
{
    const number_bound *near = near_bound(p, rule);
    return max_int(near ? near->value.point : LOWEST_POINT,
                   rule->step.units ? rule->step.exponent : LOWEST_POINT);
}

static int highest_point(const number_prefix *p, const number_rule *rule)
{
    const number_bound *far = far_bound(p, rule);
    return far ? far->value.point : INT32_MAX;
}

/* Whether more digits can give an allowed number, with its point anywhere from `first` to `last`. */
static bool digits_can_fit(const number_prefix *p, const number_rule *rule, int first, int last)
{
    /* The digits stand for [from, to), where `to` has one more in the last place that was written. */
    decimal from = p->mantissa, to = p->mantissa;
    if (!decimal_round_up(&to, (decimal_step){1, from.point - p->digits}, false))
        to = from;                       /* of hundreds of digits, the next ones hardly change it */
    int carried = to.point - from.point; /* 1 if that made a new digit, as from 99 to 100 */
    first = max_int(first, lowest_point(p, rule));
    last = min_int(last, highest_point(p, rule));
    for (int point = min_int(last, first + 2 * DECIMAL_DIGITS); point >= first; point--) {
        from.point = point;
        to.point = point + carried;
        if (decimal_compare(&from, &to) == 0 ? is_free(p, rule, &from) : has_number(p, rule, &from, &to))
            return true;
    }
    return false;
}

/* Whether it is within a double's range. */
static bool is_readable(const decimal *value)
{
    return value->point >= LOWEST_POINT && decimal_compare_magnitudes(value, &LARGEST_DOUBLE) <= 0;
}

/* Whether the exponent's digits so far begin those of `exponent`. */
static bool exponent_can_become(const number_prefix *p, int exponent)
{
    if (p->part > NUMBER_E && exponent && (exponent < 0) != p->exponent_negative)
        return false;
    int size = abs(exponent), digits = p->exponent_digits;
    for (; size > max_int(p->exponent, 0); size /= 10)
        digits++;
    return digits <= LONGEST_EXPONENT && size == max_int(p->exponent, 0);
}

/* Whether some exponent that begins as the prefix's does gives the mantissa an allowed value. */
static bool exponent_can_fit(const number_prefix *p, const number_rule *rule)
{
    decimal value = p->mantissa;
    if (value.count == 0)
        return p->exponent_digits <= LONGEST_EXPONENT && is_free(p, rule, &ZERO);
    int first = max_int(lowest_point(p, rule), rule->integer ? p->mantissa.point : LOWEST_POINT);
    for (value.point = min_int(highest_point(p, rule), HIGHEST_POINT); value.point >= first; value.point--)
        if (exponent_can_become(p, value.point - p->mantissa.point) && is_readable(&value) &&
            is_free(p, rule, &value))
            return true;
    return false;
}

static bool is_spelled_wrongly(const number_prefix *p, const number_rule *rule)
{
    return rule->integer && (p->has_fraction || p->exponent_negative);
}

bool number_fits(const number_prefix *p, const number_rule *rule)
{
    return number_can_end(p->part) && !is_spelled_wrongly(p, rule) &&
           (p->part != NUMBER_EXPONENT || is_readable(&p->value)) && is_free(p, rule, &p->value);
}

bool number_can_fit(const number_prefix *p, const number_rule *rule)
{
    if (is_spelled_wrongly(p, rule))
        return false;
    if (p->part >= NUMBER_E)
        return exponent_can_fit(p, rule);
    if (p->part == NUMBER_START && is_free(p, rule, &ZERO))
        return true;
    if (p->part <= NUMBER_SIGN) /* a minus sign that only zero could follow would turn -5 into -0 */
        return has_number(p, rule, &ZERO, NULL);
    if (p->digits == 0)
        return is_free(p, rule, &ZERO) || (!rule->integer && has_number(p, rule, &ZERO, NULL));
    if (is_free(p, rule, &p->value))
        return true;
    int point = p->mantissa.point;
    if (rule->integer && p->part != NUMBER_WHOLE)
        return false;
    /* More digits may do it. Before the decimal point they can also move that to the right. */
    if (digits_can_fit(p, rule, point, p->part == NUMBER_WHOLE ? INT32_MAX : point))
        return true;
    /* Otherwise only an exponent can, after more digits if there is room for them. */
    if (rule->integer || p->digits > LONGEST_MANTISSA)
        return false;
    if (p->digits < LONGEST_MANTISSA)
        return digits_can_fit(p, rule, LOWEST_POINT, HIGHEST_POINT);
    return p->part != NUMBER_POINT && exponent_can_fit(p, rule);
}
