/* parser.h - turns the model's output into reasoning, content and tool calls as it arrives.
 *
 * markup/scanner.h finds them; this types the arguments, applies the stop strings, and leaves out the calls
 * that the client did not ask for. It is also the last word on a strict tool: a call whose arguments stop
 * fitting is left cut there.
 *
 * What it reports does not depend on how the bytes are cut into pieces. Events carry valid UTF-8. Calls never
 * interleave with each other or with text.
 *
 * It owns its buffers and borrows its options. A reply owns one, and feeds it on the engine's thread. */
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
    void (*emit)(void *context, reply_part part,
                 span text); /* the text is never empty, and lasts only for the call */
    void *context;
} reply_sink;

#define PARSER_MAX_STOPS 32

typedef struct {
    const reply_rules *rules;
    bool thinking;                /* the prompt ended inside the reasoning */
    bool loose;                   /* the format's line breaks around tags are not part of the text */
    bool raw;                     /* no tag means anything */
    span before;                  /* what the prompt already has of the reasoning or the answer */
    span stops[PARSER_MAX_STOPS]; /* [stop_count] strings that end the content; none is empty */
    int stop_count;
} parser_options;

typedef enum {
    STILL_PARSING,
    ENDED_BY_MODEL,       /* with a token that ends the turn */
    ENDED_BY_TAG,         /* the model spelled </assistant> out of ordinary tokens */
    ENDED_BY_STOP,        /* one of the stop strings */
    ENDED_BY_SECOND_CALL, /* where the client takes only one */
    ENDED_BY_SCHEMA,      /* a strict tool's arguments stopped fitting */
    ENDED_BY_LIMIT,       /* cut from outside: by the token limit, a guard or cancellation */
} parser_end;

/* Its scanner points to its `markup`, so it must not move. */
typedef struct {
    parser_end end;
    span stopped_by;   /* one of the stops, or empty */
    int calls;         /* how many were reported, since it began or resumed */
    int dropped_calls; /* how many the rules did not allow, and so were not reported */
    bool has_text;     /* more than white space has come since the reasoning or the content began */
    buffer text;       /* all that was fed, since it began or resumed */
    size_t call_end;   /* where in `text` the last call ended */

    /* Private. */
    const parser_options *options;
    reply_sink sink;
    markup_options markup;
    scanner scanner;
    reply_part prose_part; /* what text outside calls is reported as: reasoning or content */
    buffer undecoded;      /* the start of a UTF-8 character whose end has not come */
    buffer pending;        /* content that may be the start of a stop */
    buffer held;           /* white space that may be the end of the text, or content that follows a call */
    struct {
        const declared_tool *tool; /* NULL if it is not declared */
        bool is_open, is_dropped;
        bool is_checked;  /* the tool is strict, so `checker` follows its arguments */
        int arguments;    /* how many have begun */
        type_set types;   /* what the schema allows the current value to be */
        bool is_streamed; /* the current value is known to be a string, and is reported as it comes */
    } call;
    buffer value; /* what is not reported yet of the current value */
    buffer json;  /* the next piece of the arguments, as it is put together */
    argument_matcher checker;
} parser;

/* Borrows the options. */
void parser_init(parser *p, const parser_options *options, reply_sink sink);
void parser_free(parser *p);

/* False once the text itself has ended the turn, after which it must not be fed. `end` says why. */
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

/* Reports what was held back. Called a second time, it only gives the reason again. `ended` says that the
 * model ended its turn, rather than a limit. A call that is cut is left as it is and gives FINISH_LENGTH.
 * Running out of memory is noted as a shortage. */
finish_reason parser_finish(parser *p, bool ended);

/* Takes what follows as more of the answer. It must have finished, and not inside a call that it reported. */
void parser_resume(parser *p);
