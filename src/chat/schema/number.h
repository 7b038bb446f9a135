/* number.h - which numbers a schema allows, and whether some text can still become one of them.
 *
 * A mask must refuse the first digit after which no allowed number is left, or the model walks into a dead
 * end. The digits so far stand for an interval at each power of ten: "12" can become [12, 13), [120, 130) and
 * so on, or with an exponent [1.2, 1.3). The question is whether any of those holds an allowed number.
 *
 * Rules and prefixes are plain values, and any thread may use them. */
#pragma once

#include "chat/schema/decimal.h"

typedef struct {
    bool present, exclusive;
    decimal value;
} number_bound;

/* Zeroed, it allows every number. */
typedef struct {
    number_bound low, high;
    decimal_step step;   /* only its multiples are allowed */
    decimal_step barred; /* if it has units, its multiples are not allowed; it never divides `step` */
    bool integer;        /* it must be spelled as one; see number_fits */
} number_rule;

/* Makes `bound` the rule's upper or lower one, if it is tighter than the one that the rule has. */
void number_rule_narrow(number_rule *rule, const number_bound *bound, bool is_upper);

bool number_rule_allows(const number_rule *rule, const decimal *value);
bool number_rule_is_empty(const number_rule *rule);

/* Whether the bounds alone keep the two apart. */
bool number_rules_are_apart(const number_rule *a, const number_rule *b);

/* The states of a DFA for JSON's numbers, each named for what was read last. They are in the order of the
 * text, and are compared by that. */
typedef enum {
    NUMBER_START,
    NUMBER_SIGN,
    NUMBER_ZERO, /* a leading 0, which no digit may follow */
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
    bool negative;
    bool has_fraction;   /* a digit after the point is not zero */
    int digits;          /* how many the mantissa has, from the first that is not zero */
    int exponent;        /* the value of its digits so far, without the sign; -1 for none, or only zeros */
    int exponent_digits; /* how many it has, zeros included */
    bool exponent_negative;
    decimal mantissa; /* the text before any exponent */
    decimal value;    /* all of the text */

    /* Whether an array of unique items has that number already. NULL where no number is ruled out so. */
    bool (*is_taken)(const void *context, const decimal *value);
    const void *context;
} number_prefix;

/* `part` is the state that the text leads to. It sets `is_taken` to NULL. */
void number_prefix_read(number_prefix *out, span text, number_part part);

/* Whether the text is an allowed number as it is, and whether it is one or the start of one.
 *
 * Two spellings are left out, since a model that began an invalid number would be led into them: an integer
 * has no fraction but zeros and no negative exponent, and a number with an exponent stays within a double's
 * range, which is all that clients can read. */
bool number_fits(const number_prefix *p, const number_rule *rule);
bool number_can_fit(const number_prefix *p, const number_rule *rule);
