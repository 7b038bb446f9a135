/* regex.h - the syntax of JSON Schema's patterns, which is ECMA-262's with the u flag.
 *
 * PCRE2 can only test a finished string, and a mask must know whether a string can still match. So patterns
 * are parsed here, and pattern.h turns them into automata. Back references and lookbehind are refused. */
#pragma once

#include "chat/schema/budget.h"
#include "chat/schema/characters.h"

typedef enum {
    REGEX_EMPTY,
    REGEX_SET, /* one character of `count` ranges, from `first` */
    REGEX_SEQUENCE,
    REGEX_EITHER,
    REGEX_REPEAT, /* `left`, from `least` to `most` times */
    REGEX_BEGIN,
    REGEX_END,
    REGEX_AHEAD, /* these two look for `left` */
    REGEX_NOT_AHEAD,
    REGEX_WORD_EDGE,
    REGEX_NOT_WORD_EDGE,
} regex_kind;

#define REGEX_NO_LIMIT (-1)

/* Long sequences and alternatives lean to the left, so only groups make `right` deep. */
typedef struct {
    regex_kind kind;
    int left, right; /* nodes */
    int least, most;
    int first, count;
} regex_node;

/* Any number of patterns. Zeroed, it is empty. */
typedef struct {
    buffer nodes;
    buffer ranges; /* of code_range; sorted and apart within a set */
} regex_forest;

/* Gives the pattern's node. The error says what the pattern has that cannot be used. */
bool regex_parse(regex_forest *f, span pattern, work_budget *work, int *root, error *err);
void regex_forest_free(regex_forest *f);
