/* pattern.h - the DFA of the strings that match some patterns and not others.
 *
 * It is built from derivatives (Brzozowski, 1964): a state is a formula that says what the rest of the string
 * must be, and reading a character gives another formula. "And" and "not" need no construction of their own
 * that way, and lookahead, which pydantic and zod both emit, is just "and".
 *
 * It keeps nothing between calls, and runs on the thread that compiles the schema. */
#pragma once

#include "chat/schema/automaton.h"

#define MAX_PATTERN_STATES 65536

/* A pattern matches anywhere in the string, unless it has anchors. */
typedef struct {
    span source;
    bool negated;
} pattern;

/* Adds an automaton for the strings of at least `shortest` characters that fit all the patterns, and gives
 * its start state. A failure adds nothing, and its message reads like "has a back reference". */
bool automaton_of_patterns(automata *a, const pattern *patterns, int count, int shortest, work_budget *work,
                           int *start, error *err);
