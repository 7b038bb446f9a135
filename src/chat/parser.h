/* parser.h - splits the model's output into reasoning, content and tool calls as it arrives.
 *
 * It works on bytes, and what it reports does not depend on how they are cut into pieces. Events carry valid
 * UTF-8. Calls never interleave with each other or with text. */
#pragma once

#include "chat/argument.h"

typedef enum {
    REPLY_REASONING,
    REPLY_CONTENT,
    REPLY_CALL,      /* a call begins; the text is the tool's name */
    REPLY_ARGUMENTS, /* the pieces after a REPLY_CALL join into one JSON object */
} reply_part;

typedef struct {
    void (*emit)(void *context, reply_part part, span text);
    void *context;
} reply_sink;

#define PARSER_MAX_STOPS 32

typedef struct {
    bool thinking;                /* the prompt ended inside the reasoning */
    bool loose;                   /* the format's line breaks around tags are not part of the text */
    json_object *tools;           /* NULL leaves call tags as text */
    span stops[PARSER_MAX_STOPS]; /* end the content; never empty */
    int stop_count;
    bool continues; /* the prompt ended after some of the text */
    bool raw;       /* no tag means anything */
    bool verbatim;  /* nor does one inside the content, which is JSON */
} parser_options;

typedef enum {
    IN_REASONING,
    IN_CONTENT,
    IN_DOUBT, /* reasoning has come to a call: a draft if </think> follows, and real if the turn ends first */
    IN_NAME,
    IN_CALL,
    IN_KEY,
    AFTER_KEY,
    IN_VALUE,
    PARSER_DONE
} parser_state;

typedef struct {
    const parser_options *options;
    reply_sink sink;
    parser_state state;
    buffer undecoded; /* the start of a UTF-8 character */
    buffer pending;   /* text that may be the start of a tag */
    buffer held;      /* white space that may be the end of the text, or content that follows a call */
    bool has_text;    /* since the reasoning or the content began */
    bool after_quote, quoted_call, speaks_of_thinking, turn_ended;
    span stopped_by; /* one of the stops, or empty */
    buffer doubtful, name, field, json;
    type_set value_types;
    bool streaming_value;
    int calls, arguments;
} parser;

/* Borrows the options. */
void parser_init(parser *p, const parser_options *options, reply_sink sink);
void parser_free(parser *p);

/* False once the text itself has ended the turn. */
bool parser_feed(parser *p, span bytes);

typedef enum { FINISH_STOP, FINISH_TOOL_CALLS, FINISH_LENGTH } finish_reason;

/* Reports what was held back. `ended` says that the model ended its turn, rather than a limit. A call that is
 * cut inside an argument is left as it is and gives FINISH_LENGTH. Fails only if memory ran out. */
bool parser_finish(parser *p, bool ended, finish_reason *reason, error *err);

/* A tag just after one of these is being spoken of, and opens no call. */
static inline bool is_quote_mark(int c)
{
    return c == '"' || c == '\'' || c == '`';
}
