/* prose.h - where a place in Markdown text is: in a code fence, a quotation or a sentence, or in the open.
 *
 * That is what tells a tag that is spoken of from one that is used. It is a plain value inside a scanner, and
 * keeps only the last few bytes of the text. */
#pragma once

#include "chat/markup/markup.h"

/* Zeroed, it is at the start of a text. */
typedef struct {
    char fence_mark; /* ` or ~ while a fence is open, and otherwise 0 */
    int fence_length;
    bool fence_is_new; /* it opened on this line */
    bool fence_ends;   /* this line closes it, unless more text follows */

    char run_mark; /* the run of ` or ~ that the text ends with */
    int run_length;
    bool run_leads; /* it starts its line; outside a fence, the marks of lists and quotes may come first */
    bool run_follows_tag; /* the last byte before it that is not blank is '>' */

    /* Of this line. */
    int indent;     /* columns of white space before its text */
    bool has_text;  /* it has more than white space */
    bool has_words; /* it has more than that and the marks of lists and quotes */
    int code_ticks; /* the length of the run that opened a code span, or 0 */
    bool in_quotes; /* a double quote is open */
    char last;      /* its last byte */
    char solid[4];  /* the last bytes that are not blank, newest first */
} prose;

void prose_add(prose *p, span text);

/* The order counts: a tag in either of the first two places is likely to be meant as one. */
typedef enum {
    IN_THE_OPEN,    /* at the start of a line, or joined to the text before */
    AFTER_SENTENCE, /* after the end of a sentence and a space */
    IN_SENTENCE,    /* after a space or an opening bracket, or in an indented block */
    IN_QUOTATION,   /* after a quote mark, or in a code span */
    IN_FENCE,
} prose_place;

/* The place of a tag that would come next. */
prose_place prose_place_now(const prose *p);

/* Whether a fence is open, counting one that a tag or the end of the text would close here. */
bool prose_in_fence(const prose *p);

/* Whether the text ends in the open, at the start of a line or directly after a sentence or a colon. */
bool prose_at_break(const prose *p);
