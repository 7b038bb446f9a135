/* constraint.h - which tokens a reply may go on with, under its rules. chat/schema/schema.h has the overview.
 *
 * It enforces only what the client asked for: a forced call, a strict tool's arguments, a document's schema.
 * Everywhere else it runs the parser's scanner, to learn where one of those begins, and allows everything. It
 * reads bytes, since the model can spell any tag out of ordinary tokens.
 *
 *   constraint.c   where in the reply the text is; testing and drawing tokens
 *   call_mask.h    the markup of one call, around
 *   arguments.h    its arguments, each read both as text and as JSON, by
 *   matcher.h      one JSON value against a schema; a document uses this directly
 *
 * A reply owns one, which borrows its request's rules. It is set up with the reply, and then runs on the
 * engine's thread, as tokens are picked. */
#pragma once

#include "chat/constraint/call_mask.h"
#include "chat/constraint/rules.h"
#include "chat/constraint/token_order.h"
#include "chat/markup/scanner.h"
#include "engine/sampler.h"

/* Everything that a byte changes. Offsets count bytes from the start of the constraint's text. */
typedef struct {
    struct {
        unsigned char phase;
        int spaces;      /* bytes of white space since the phase began */
        size_t fed;      /* how much of the text the phase has read */
        size_t start;    /* where the phase began, such as at the start of a tag or a name */
        size_t checked;  /* what the scanner finds before this offset has been dealt with */
        bool has_called; /* a call has ended, or the mask has let go of one */
        bool steered;    /* a token has been refused; see matcher.h */
    } at;                /* the plain values, which one assignment copies */
    scanner scanner;
    call_mask call;   /* while a call's arguments are masked */
    matcher document; /* while the document is */
} constraint_state;

typedef struct {
    const reply_rules *rules;
    const token_order *order;
    markup_options markup;
    buffer text;            /* the reply so far */
    constraint_state state; /* after all of `text` */
    constraint_state trial; /* a copy on which tokens are tried; kept so that its memory is reused */
    /* [256 + 256 * 256] what one draw has learnt of each first byte, and each first two bytes, of a token: 1
     * if they are taken, -1 if refused, and 0 if untried. NULL until the first such draw. */
    signed char *prefixes;
} constraint;

/* Borrows the rules and the order, and must not move afterwards. `loose` is as in markup_options. `thinking`
 * and `before` are as for scanner_begin. */
void constraint_init(constraint *c, const reply_rules *rules, const token_order *order, bool loose,
                     bool thinking, span before);
void constraint_free(constraint *c);

/* Starts again at an empty answer. */
void constraint_restart(constraint *c);

/* Tries the token, and leaves the state as it was. One that ends the turn is allowed if the reply may end
 * here. */
bool constraint_allows(constraint *c, int token);

/* For when the model's own draw was refused: draws among the tokens that both the constraint and `also`,
 * which may be NULL, allow. `logits` is [vocabulary]. NO_TOKEN if there is none. From then on it steers, as
 * matcher.h says. */
int constraint_draw(constraint *c, sampler *s, const float *logits, const token_filter *also);

/* Moves on by a token's bytes. False if they break the rules, which then no longer apply. */
bool constraint_take(constraint *c, span bytes);
