/* rules.h - what a request demands of its reply's form: which tools may or must be called, and the schemas.
 *
 * A protocol's reader fills in the *demands*, and rules_make checks and compiles those into *rules*. The
 * request owns both, and its thread makes them. The rules are read-only by the time that the engine's thread
 * sees them, so all the request's replies share them. */
#pragma once

#include "chat/markup/markup.h"
#include "chat/schema/schema.h"
#include "chat/toolbox.h"

typedef enum { CALLS_AUTO, CALLS_NONE, CALLS_REQUIRED } call_mode;

/* As a client states them, in any protocol. Zeroed, they ask for nothing. */
typedef struct {
    call_mode calls;
    bool one_call;        /* at most one */
    bool is_limited;      /* to the tools in `allowed` */
    digest_table allowed; /* a set of the names' string_digests */
    buffer forced;        /* the name of the one tool that must be called, or empty */

    bool wants_json;          /* any object, unless there is a schema */
    json_object *schema;      /* borrowed; may be NULL */
    const char *schema_field; /* where the client gave it, for errors */
    bool is_best_effort;      /* what cannot be enforced of it is left out */
} reply_demands;

void demands_allow_tool(reply_demands *d, span name);
void demands_force_tool(reply_demands *d, span name);
void demands_forget_format(reply_demands *d);
void demands_free(reply_demands *d);

/* Zeroed but for `document`, they demand nothing, and allow no call. */
typedef struct {
    buffer tools;      /* declared_tool[] */
    bool calls_others; /* a call of a tool that is not declared is passed on to the client */
    bool must_call, one_call;
    bool bars_calls; /* the prompt shows tools, but none may be called */
    int document;    /* the node that the content must fit, or NO_SCHEMA */
    schema_set schemas;
    buffer repeated; /* digest[]: the calls of a loop that tool_loop.h has found */
} reply_rules;

/* The rules borrow the tools' names and schemas. Free them after a failure too. */
bool rules_make(reply_rules *r, const reply_demands *d, const toolbox *tools, error *err);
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

/* What a scanner needs to know of the rules. It borrows their tools. */
markup_options rules_markup(const reply_rules *r, bool loose);
