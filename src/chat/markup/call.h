/* call.h - the markup of one call, with its slips repaired.
 *
 * Values are not escaped, and code can contain any of the tags. So inside a value a tag counts only where it
 * fits: </arg_value> closes the value only before another argument or the call's end. Where a tag could be a
 * slip or a quotation, the rest of the reply decides. If it has a </arg_value> to spare, that one closes this
 * value, and everything before it is text. If it has none, a tag is missing here.
 *
 * A call_scanner is a plain value inside a scanner (scanner.h), and borrows its tool. */
#pragma once

#include "chat/markup/lookahead.h"

typedef struct {
    const declared_tool *tool; /* NULL if it is not declared */
    size_t name_start, name_end;
    bool has_arguments;
} call_opening;

/* Whether a call starts here: a name, and then a key or the call's end. <tool_call> can be doubled, or
 * missing before a declared name and its first key. */
bool call_opens(lookahead l, text_end end, const markup_options *o, call_opening *out);

/* Where the search for a </arg_value> to spare has got to. */
typedef struct {
    size_t cause; /* the offset of the tag that is in question */
    size_t at;    /* the offset of the next byte to search */
    int depth;    /* values that have opened since, and not closed */
} closer_search;

typedef struct {
    const declared_tool *tool;
    enum { BETWEEN_ARGUMENTS, IN_VALUE, AFTER_CALL } place;
    size_t start; /* where the name ends; this and the next four are offsets into the reply */
    size_t at;    /* the next byte to read */
    size_t value_start;
    size_t reported;   /* the value's text is reported up to here */
    size_t text_until; /* no tag before this offset means anything */
    closer_search search;
    bool has_opener, has_closer; /* the current value has <arg_value> or </arg_value> as text */
    bool is_unbalanced;          /* some value has an argument's opening tags that nothing closes */
} call_scanner;

call_scanner call_begin(call_opening opening);

/* Gives the next key, piece of a value, or end. False if it needs more text. If there is no more, the call is
 * cut, unless it has reported its end. */
bool call_next(call_scanner *s, const markup_options *o, reply_text in, finding *out);
