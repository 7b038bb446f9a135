/* scanner.h - finds the reasoning, the content and the calls in a reply.
 *
 * A tag is text where it is spoken of. Often only what follows can tell, so a call in such a place is held in
 * doubt, and nothing is reported from there on until it is settled:
 *
 *   - In a sentence, a quotation or the reasoning, it is a call if only calls follow to the end of the turn.
 *   - After a sentence and a space, it is a call unless its line goes on.
 *   - In a code fence, it is a call if the fence never closes.
 *
 * A scanner that finds that it was a call goes back, and reads it again as one.
 *
 * It is a plain value, which borrows its options. Its parser or constraint owns it. One thread at a time. */
#pragma once

#include "chat/markup/call.h"
#include "chat/markup/prose.h"

typedef enum {
    NO_DOUBT,
    DOUBT_IN_SENTENCE,
    DOUBT_AFTER_SENTENCE,
    DOUBT_IN_FENCE,
    DOUBT_IN_REASONING, /* a call in the reasoning, which is only a draft if </think> follows */
    DOUBT_FENCED_THINK, /* a </think> in a fence, which ends the reasoning if that fence never closes */
} doubt_kind;

typedef struct {
    const markup_options *options;
    bool thinking;
    bool in_call;    /* `call` is reading one, which may be in doubt */
    bool is_done;    /* it has reported FOUND_TURN_END */
    size_t at;       /* the offset of the next byte to read outside a call */
    size_t reported; /* text is reported up to here */
    prose prose;
    call_scanner call;
    bool has_text;   /* more than white space has come since the reasoning or the answer began */
    bool after_call; /* only white space has come since a call ended */
    bool has_called;
    /* The text has <think> or <assistant> as text, so the closing tag is likely to be text too. */
    bool speaks_of_thinking, speaks_of_turns;
    struct {
        doubt_kind kind;
        size_t start;      /* where it began, to go back to if it was markup */
        size_t call_start; /* where its last call began, to go back to if that was text */
        prose prose;       /* as it was at `call_start` */
    } doubt;
} scanner;

/* Borrows the options. `before` is what the prompt has of the reasoning or the answer already. */
scanner scanner_begin(const markup_options *options, bool thinking, span before);

/* Gives the next finding. `in` is the whole reply so far, which starts with the text of earlier calls to
 * this. False if it needs more text, or there is nothing more. */
bool scanner_next(scanner *s, reply_text in, finding *out);

/* Whether it is inside a call that is not in doubt. Once the text has ended and all is reported, that call
 * is cut. */
static inline bool scanner_is_in_call(const scanner *s)
{
    return s->in_call && s->doubt.kind == NO_DOUBT;
}

/* Whether the text ends in the answer, at a place where a <tool_call> would not be a quotation. */
bool scanner_is_in_the_open(const scanner *s, span text);

/* Whether it waits at a <tool_call>, at s->at, that is not in a sentence, a quotation or a fence. */
bool scanner_expects_call(const scanner *s, span text);
