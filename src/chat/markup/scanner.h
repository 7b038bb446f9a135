/* scanner.h - finds the reasoning, the content and the calls in a reply.
 *
 * A tag is text where it is spoken of. Often only what follows can tell, so a call in such a place is held in
 * doubt, and nothing is reported from there on until it is settled:
 *
 *   in a sentence, a quotation or the reasoning   it is a call if only calls follow, up to the end of the
 * turn a space after a sentence                      it is a call unless its line goes on in a code fence it
 * is a call if the fence never closes
 *
 * A scanner that finds that it was a call goes back, and reads it again as one.
 *
 * Its parser or constraint owns it. One thread at a time. */
#pragma once

#include "chat/markup/call.h"
#include "chat/markup/prose.h"

typedef enum {
    NO_DOUBT,
    DOUBT_IN_SENTENCE,
    DOUBT_AFTER_SENTENCE,
    DOUBT_IN_FENCE,
    DOUBT_IN_REASONING, /* a draft, if </think> follows */
    DOUBT_FENCED_THINK, /* a </think> in a fence, which ends the reasoning if that fence never closes */
} doubt_kind;

typedef struct {
    const markup_options *options;
    bool thinking, in_call, is_done;
    size_t at, reported; /* text is reported up to there */
    prose prose;
    call_scanner call;
    bool has_text;   /* since the reasoning or the answer began */
    bool after_call; /* with only white space since */
    bool has_called;
    bool speaks_of_thinking, speaks_of_turns; /* the text has their opening tags */
    struct {
        doubt_kind kind;
        size_t start;
        size_t call_start; /* of the last call since */
        prose prose;       /* as it was there */
    } doubt;
} scanner;

/* Borrows the options. `before` is what the prompt has of the reasoning or the answer already. */
scanner scanner_begin(const markup_options *options, bool thinking, span before);

/* False if it needs more text, or there is nothing more. */
bool scanner_next(scanner *s, reply_text in, finding *out);

/* Once the text has ended and all is reported: whether that was inside a call. */
static inline bool scanner_is_in_call(const scanner *s)
{
    return s->in_call && s->doubt.kind == NO_DOUBT;
}

/* Whether the text ends in the answer, at a place where a <tool_call> would not be a quotation. */
bool scanner_is_in_the_open(const scanner *s, span text);

/* Whether it waits at a <tool_call>, at s->at, that is not in a sentence, a quotation or a fence. */
bool scanner_expects_call(const scanner *s, span text);
