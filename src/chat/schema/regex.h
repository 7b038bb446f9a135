/* regex.h - parsing JSON Schema's patterns, whose syntax is ECMA-262's with the u flag, into syntax trees.
 *
 * PCRE2 can only test a finished string, and a mask must know whether a string can still match. So patterns
 * are parsed here, and pattern.h turns them into automata. Back references and lookbehind are refused.
 *
 * A forest owns its nodes, and does not refer to the pattern's text. It is used by the thread that compiles
 * the schema. */
#pragma once

#include "chat/schema/budget.h"
#include "chat/schema/characters.h"

typedef enum {
    REGEX_EMPTY,
    REGEX_SET,           /* one character out of the forest's `count` ranges from `first` on */
    REGEX_SEQUENCE,      /* `left` and then `right` */
    REGEX_EITHER,        /* `left` or `right` */
    REGEX_REPEAT,        /* `left`, from `least` to `most` times */
    REGEX_BEGIN,         /* ^ */
    REGEX_END,           /* $ */
    REGEX_AHEAD,         /* (?=left) */
    REGEX_NOT_AHEAD,     /* (?!left) */
    REGEX_WORD_EDGE,     /* \b, a word boundary */
    REGEX_NOT_WORD_EDGE, /* \B */
} regex_kind;

#define REGEX_NO_LIMIT (-1)

/* Long sequences and alternatives lean to the left, and only groups make `right` deep. So a walk that loops
 * over `left` and recurses into `right` needs little stack. */
typedef struct {
    regex_kind kind;
    int left, right; /* indices of nodes */
    int least, most;
    int first, count;
} regex_node;

/* Any number of patterns. Zeroed, it is empty. */
typedef struct {
    buffer nodes;  /* regex_node[] */
    buffer ranges; /* code_range[]; sorted and disjoint within a set */
} regex_forest;

/* Adds a pattern, which is valid UTF-8, and gives its root node. An error reads like "has a back
 * reference". */
bool regex_parse(regex_forest *f, span pattern, work_budget *work, int *root, error *err);
void regex_forest_free(regex_forest *f);
