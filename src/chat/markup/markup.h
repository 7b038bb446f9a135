/* markup.h - Laguna's tags, and what the scanners of this folder share.
 *
 * A scanner keeps no text. It is a small value with offsets into the reply, which only grows, so a mask can
 * copy one to try a token. It decides nothing that more text could change, so what it finds does not depend
 * on how the reply is cut into tokens.
 *
 * The functions here are pure, so any thread may call them. */
#pragma once

#include "base/json.h"

#include <assert.h>

#define TAG_THINK "<think>"
#define TAG_END_THINK "</think>"
#define TAG_CALL "<tool_call>"
#define TAG_END_CALL "</tool_call>"
#define TAG_KEY "<arg_key>"
#define TAG_END_KEY "</arg_key>"
#define TAG_VALUE "<arg_value>"
#define TAG_END_VALUE "</arg_value>"
#define TAG_TURN "<assistant>"
#define TAG_END_TURN "</assistant>"

#define NO_SCHEMA (-1)
/* The most bytes that a scanner reads as one key, as the name of a tool that is not declared, or as white
 * space between tags. */
#define LONGEST_NAME 256

/* A tool as the scanners and masks know it. It borrows from the request's tools. */
typedef struct {
    span name;           /* never empty */
    json_object *schema; /* may be NULL, or anything that a client sent */
    int arguments;       /* the compiled schema's node that a mask holds its arguments to, or NO_SCHEMA */
    bool is_strict;
    bool is_allowed; /* otherwise a call to it is recognised, but not returned */
} declared_tool;

typedef struct {
    const declared_tool *tools; /* [tool_count] */
    int tool_count;
    bool loose;    /* the format puts line breaks around tags */
    bool document; /* the answer is JSON or calls, and no tag means anything inside the JSON */
} markup_options;

typedef enum {
    TEXT_GOES_ON,
    TEXT_ENDED, /* by the model */
    TEXT_CUT,   /* by a limit or a guard */
} text_end;

/* The whole reply so far. */
typedef struct {
    span text;
    text_end end;
} reply_text;

typedef enum {
    FOUND_REASONING, /* a piece of it */
    FOUND_ANSWER,    /* the reasoning is over, and the answer starts at `end` */
    FOUND_CONTENT,   /* a piece of it */
    FOUND_CALL,      /* a call begins; the range is its name */
    FOUND_KEY,       /* an argument begins; the range is its key */
    FOUND_VALUE,     /* a piece of it */
    FOUND_VALUE_END,
    FOUND_CALL_END,
    FOUND_TURN_END, /* </assistant>, spelled out as text; nothing follows */
} finding_kind;

typedef struct {
    finding_kind kind;
    size_t start, end;         /* a range of the reply, in bytes */
    const declared_tool *tool; /* a FOUND_CALL's, or NULL if it is not declared */
} finding;

static inline span finding_text(finding f, span text)
{
    assert(f.start <= f.end && f.end <= text.size);
    return (span){text.data + f.start, f.end - f.start};
}

/* NULL if none has that name. */
const declared_tool *markup_tool_named(const markup_options *o, span name);

/* Whether this is sure to be read back as a key: it is not too long, and has no '<'. */
bool markup_can_be_key(span name);

/* What the names of tools and keys are usually made of. */
bool is_name_byte(int byte);

static inline bool is_blank(int byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline bool is_quote_mark(int byte)
{
    return byte == '"' || byte == '\'' || byte == '`';
}
