/* number.h - which numbers a schema allows, and whether some text can still become one of them.
 *
 * A mask must refuse the first digit after which no allowed number is left, or the model walks into a dead
 * end. Digits so far stand for a range at each power of ten, so the question is whether any such range holds
 * an allowed number. */
#pragma once

#include "chat/schema/decimal.h"

typedef struct {
    bool present, exclusive;
    decimal value;
} number_bound;

/* Zeroed, it allows every number. */
typedef struct {
    number_bound low, high;
    decimal_step step;
    decimal_step barred; /* if it has units, none of its multiples; it does not divide the step */
    bool integer;        /* then the step is whole too */
} number_rule;

/* Keeps the tighter of the two bounds. */
void number_rule_narrow(number_rule *rule, const number_bound *bound, bool is_upper);

bool number_rule_allows(const number_rule *rule, const decimal *value);
bool number_rule_is_empty(const number_rule *rule);

/* Whether the bounds alone keep the two apart. */
bool number_rules_are_apart(const number_rule *a, const number_rule *b);

/* Where a number's text is in JSON's grammar. It starts at NUMBER_START. */
typedef enum {
    NUMBER_START,
    NUMBER_SIGN,
    NUMBER_ZERO,
    NUMBER_WHOLE,
    NUMBER_POINT,
    NUMBER_FRACTION,
    NUMBER_E,
    NUMBER_EXPONENT_SIGN,
    NUMBER_EXPONENT,
    NUMBER_BROKEN,
} number_part;

number_part number_next_part(number_part part, int byte);

static inline bool number_can_end(number_part part)
{
    return part == NUMBER_ZERO || part == NUMBER_WHOLE || part == NUMBER_FRACTION || part == NUMBER_EXPONENT;
}

/* The start of a number, read once for all the rules that are asked about it. */
typedef struct {
    number_part part;
    bool negative, has_fraction; /* a fraction that is not zero */
    int digits;                  /* before the exponent, from the first that is not zero */
    int exponent;                /* its digits so far, without the sign; -1 for none, or only zeros */
    int exponent_digits;         /* zeros too */
    bool exponent_negative;
    decimal mantissa, value;

    /* Numbers that an array of unique items has already. NULL for none. */
    bool (*is_taken)(const void *context, const decimal *value);
    const void *context;
} number_prefix;

void number_prefix_read(number_prefix *out, span text, number_part part);

/* Whether the text is an allowed number as it is, and whether it is one or the start of one.
 *
 * Two spellings are left out, since a model that began an invalid number would be led into them: an integer
 * has no fraction but zeros and no negative exponent, and a number with an exponent stays within a double's
 * range, which is all that clients can read. */
bool number_fits(const number_prefix *p, const number_rule *rule);
bool number_can_fit(const number_prefix *p, const number_rule *rule);
