/* constraint.h - which tokens a reply may go on with, under its rules.
 *
 * It reads bytes, since the model can spell any tag out of ordinary tokens. */
#pragma once

#include "chat/constraint/matcher.h"
#include "chat/constraint/rules.h"
#include "text/vocabulary.h"

/* Everything that a byte changes. */
typedef struct {
    unsigned char phase, spaces;
    bool thinking, has_called;
    char recent[16]; /* the last bytes */
    spelling word;
    int tool, key;
    uint64_t keys_given;
    matcher json; /* last, since only its live readings are copied */
} constraint_state;

typedef struct {
    const reply_rules *rules;
    const vocabulary *vocabulary;
    buffer enclosing;
    signed char first_bytes[256]; /* for the state as it is: 1 allowed, -1 refused, 0 not tried */
    constraint_state state;
} constraint;

/* Borrows the rules and the vocabulary, and must not move afterwards. */
void constraint_init(constraint *c, const reply_rules *rules, const vocabulary *v, bool thinking);
void constraint_free(constraint *c);

bool constraint_allows(constraint *c, int token);

/* False if they break the rules, which then no longer apply. */
bool constraint_take(constraint *c, span bytes);

/* For rules that nothing can satisfy. */
void constraint_give_up(constraint *c);
