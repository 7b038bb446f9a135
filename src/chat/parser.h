/* parser.h - turns the model's output into reasoning, content and tool calls as it arrives.
 *
 * markup/scanner.h finds them; this types the arguments, applies the stop strings, and leaves out the calls
 * that the client did not ask for. It is also the last word on a strict tool: a call whose arguments stop
 * fitting is left cut there.
 *
 * What it reports does not depend on how the bytes are cut into pieces. Events carry valid UTF-8. Calls never
 * interleave with each other or with text.
 *
 * A reply owns one, and feeds it on the engine's thread. */
#pragma once

#include "chat/constraint/arguments.h"
#include "chat/constraint/rules.h"
#include "chat/markup/argument.h"
#include "chat/markup/scanner.h"

typedef enum {
    REPLY_REASONING,
    REPLY_CONTENT,
    REPLY_CALL,      /* a call begins; the text is the tool's name */
    REPLY_ARGUMENTS, /* the pieces after a REPLY_CALL join into one JSON object; a cut call's never do */
} reply_part;

typedef struct {
    void (*emit)(void *context, reply_part part, span text);
    void *context;
} reply_sink;

#define PARSER_MAX_STOPS 32

typedef struct {
    const reply_rules *rules;
    bool thinking;                /* the prompt ended inside the reasoning */
    bool loose;                   /* the format's line breaks around tags are not part of the text */
    bool raw;                     /* no tag means anything */
    span before;                  /* what the prompt has of the reasoning or the answer already */
    span stops[PARSER_MAX_STOPS]; /* end the content; never empty */
    int stop_count;
} parser_options;

typedef enum {
    STILL_PARSING,
    ENDED_BY_MODEL,
    ENDED_BY_TAG, /* it spelled out </assistant> */
    ENDED_BY_STOP,
    ENDED_BY_SECOND_CALL, /* where the client takes only one */
    ENDED_BY_SCHEMA,
    ENDED_BY_LIMIT,
} parser_end;

/* It must not move. */
typedef struct {
    parser_end end;
    span stopped_by; /* one of the stops, or empty */
    int calls;       /* that were reported, since it began or resumed */
    int dropped_calls;
    bool has_text;   /* since the reasoning or the content began */
    buffer text;     /* all that was fed, since it began or resumed */
    size_t call_end; /* the offset of the last call's */

    /* Private. */
    const parser_options *options;
    reply_sink sink;
    markup_options markup;
    scanner scanner;
    reply_part prose_part;
    buffer undecoded; /* the start of a UTF-8 character */
    buffer pending;   /* content that may be the start of a stop */
    buffer held;      /* white space that may be the end of the text, or content that follows a call */
    struct {
        const declared_tool *tool;
        bool is_open, is_dropped, is_checked;
        int arguments;
        type_set types; /* this and the next are of the current value */
        bool is_streamed;
    } call;
    buffer value, json; /* what is not reported yet of the value; the next piece of the arguments */
    argument_matcher checker;
} parser;

/* Borrows the options. */
void parser_init(parser *p, const parser_options *options, reply_sink sink);
void parser_free(parser *p);

/* False once the text itself has ended the turn. */
bool parser_feed(parser *p, span bytes);

static inline bool parser_is_thinking(const parser *p)
{
    return p->scanner.thinking;
}

/* Whether the text ends inside a character, or with a tag that the next bytes will explain. */
bool parser_is_undecided(const parser *p);

/* Whether these bytes would open a call in the answer, rather than speak of one. It knows only a tag that
 * comes whole, as the model's own token for it does. */
bool parser_would_open_call(const parser *p, span bytes);

/* Whether the text after the reasoning is all white space so far. */
bool parser_has_no_answer(const parser *p);

typedef enum { FINISH_STOP, FINISH_TOOL_CALLS, FINISH_LENGTH } finish_reason;

/* Reports what was held back; a second time, it only gives the reason again. `ended` says that the model
 * ended its turn, rather than a limit. A call that is cut is left as it is and gives FINISH_LENGTH. Running
 * out of memory is noted as a shortage. */
finish_reason parser_finish(parser *p, bool ended);

/* After it has finished outside a call: takes what follows as more of the answer. */
void parser_resume(parser *p);
