/* prose.h - where a place in Markdown text is: in a code fence, a quotation or a sentence, or in the open.
 * That is what tells a tag that is spoken of from one that is used. */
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
    bool run_leads, run_follows_tag;

    /* Of this line. */
    int indent;
    bool has_text, has_words; /* the second leaves out the marks of lists and quotes */
    int code_ticks;           /* the length of the run that opened a code span, or 0 */
    bool in_quotes;
    char last;
    char solid[4]; /* the last bytes that are not blank, newest first */
} prose;

void prose_add(prose *p, span text);

typedef enum {
    IN_THE_OPEN,    /* at the start of a line, or joined to the text before */
    AFTER_SENTENCE, /* a space after its end */
    IN_SENTENCE,    /* after a space or an opening bracket, or in an indented block */
    IN_QUOTATION,   /* after a quote mark, or in a code span */
    IN_FENCE,
} prose_place;

/* Of a tag that would come next. */
prose_place prose_place_now(const prose *p);

/* Whether a fence is open, counting one that a tag or the end of the text would close here. */
bool prose_in_fence(const prose *p);

/* At the start of a line, or right after a sentence. */
bool prose_at_break(const prose *p);
