/* decimal.h - numbers as JSON writes them, compared without rounding.
 *
 * Doubles will not do: they cannot tell 19-digit integers apart, and 0.07 is no multiple of 0.01 in them.
 * These are plain values, and any thread may use them. */
#pragma once

#include "base/digest.h"
#include "base/json.h"

#define DECIMAL_DIGITS 400 /* more than the 309 of the largest double, written out */
#define STEP_DIGITS 18     /* of a decimal_step's units */

/* 0.digits x 10^point, with no zero at either end of the digits: 12.5 has the digits 1, 2, 5 and the point 2.
 * So it is whole if count <= point. Zero has no digits, and no sign. */
typedef struct {
    bool negative;
    bool inexact; /* digits were cut off; a last 1 stands for them, as a sticky bit does */
    int count, point;
    unsigned char digits[DECIMAL_DIGITS]; /* [count], each from 0 to 9 */
} decimal;

/* units x 10^exponent, where units is below 10^18. With no units, every number counts as a multiple. */
typedef struct {
    uint64_t units;
    int exponent;
} decimal_step;

/* Reads a JSON number, or any start of one. */
void decimal_parse(decimal *out, span text);

/* False for anything but a finite number. */
bool decimal_of_json(decimal *out, json_object *value);

/* Negative, zero or positive, as strcmp is. */
int decimal_compare(const decimal *a, const decimal *b);
int decimal_compare_magnitudes(const decimal *a, const decimal *b);

/* Equal numbers have equal digests, however they were spelled. */
digest decimal_digest(const decimal *d);

/* Makes the step the least common multiple of itself and a positive number. False, with the step unchanged,
 * if it cannot hold that. */
bool decimal_step_join(decimal_step *step, const decimal *other);

bool decimal_is_multiple(const decimal *d, decimal_step step);

/* Raises the magnitude to the next multiple of the step, unless it is one and `may_stay`. False if that takes
 * too many digits. */
bool decimal_round_up(decimal *d, decimal_step step, bool may_stay);
