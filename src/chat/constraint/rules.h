/* rules.h - what a request demands of its reply's form. Read-only once made, so replies can share them. */
#pragma once

#include "chat/markup/markup.h"
#include "chat/schema/schema.h"

/* Zeroed but for `document`, they demand nothing, and allow no call. */
typedef struct {
    buffer tools;      /* of declared_tools */
    bool calls_others; /* a name that is not declared passes through */
    bool must_call, one_call;
    int document; /* the content's schema, or NO_SCHEMA */
    schema_set schemas;
    buffer repeated; /* the digests of the calls of a loop that tool_loop.h has found */
} reply_rules;

/* Reads tool_choice, parallel_tool_calls, response_format and json_schema. `tools` is NULL if there are none.
 * Free the rules after a failure too. */
bool rules_read(reply_rules *r, json_object *body, json_object *tools, error *err);
void rules_free(reply_rules *r);

/* The answer is calls or a document, and never free text. */
static inline bool rules_fix_form(const reply_rules *r)
{
    return r->must_call || r->document != NO_SCHEMA;
}

/* Whether the client wants to hear of a call. `tool` is NULL if it is not declared. */
static inline bool rules_allow_call(const reply_rules *r, const declared_tool *tool)
{
    return tool ? tool->is_allowed : r->calls_others;
}

/* What a scanner needs to know of them. */
markup_options rules_markup(const reply_rules *r, bool loose);
