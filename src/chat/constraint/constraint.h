/* constraint.h - which tokens a reply may go on with, under its rules.
 *
 * It enforces only what the client asked for: a forced call, a strict tool's arguments, a document's schema.
 * Everywhere else it runs the parser's scanner, to learn where one of those begins, and allows everything.
 * It reads bytes, since the model can spell any tag out of ordinary tokens.
 *
 * A reply owns one, which borrows its request's rules. It runs on the engine's thread, as tokens are
 * picked. */
#pragma once

#include "chat/constraint/call_mask.h"
#include "chat/constraint/rules.h"
#include "chat/constraint/token_order.h"
#include "chat/markup/scanner.h"
#include "engine/sampler.h"

/* Everything that a byte changes. */
typedef struct {
    struct {
        unsigned char phase;
        int spaces;
        size_t fed;     /* how much of the text the phase has read */
        size_t start;   /* of the tag or the name that it is in */
        size_t checked; /* what the scanner finds before this offset has been dealt with */
        bool has_called, steered;
    } at;
    scanner scanner;
    call_mask call;
    matcher document;
} constraint_state;

typedef struct {
    const reply_rules *rules;
    const token_order *order;
    markup_options markup;
    buffer text;
    constraint_state state, trial;
    signed char
        *prefixes; /* [256 + 256 * 256] in one draw, for a token's first two bytes: 1, -1, or 0 if untried */
} constraint;

/* Borrows the rules and the order, and must not move afterwards. `before` is as for a scanner. */
void constraint_init(constraint *c, const reply_rules *rules, const token_order *order, bool loose,
                     bool thinking, span before);
void constraint_free(constraint *c);

/* Starts again at an empty answer. */
void constraint_restart(constraint *c);

bool constraint_allows(constraint *c, int token);

/* For when the model's own draw was refused: draws among the tokens that it and `also`, which may be NULL,
 * allow. NO_TOKEN if there is none. From then on it steers, as matcher.h says. */
int constraint_draw(constraint *c, sampler *s, const float *logits, const token_filter *also);

/* False if they break the rules, which then no longer apply. */
bool constraint_take(constraint *c, span bytes);
