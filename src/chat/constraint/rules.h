/* rules.h - what a request demands of its reply's form. Read-only once made, so replies can share them. */
#pragma once

#include "chat/constraint/schema.h"

#define NO_SCHEMA (-1)

typedef struct {
    span name;     /* borrowed from the request's tools */
    int arguments; /* a node with declared properties, or NO_SCHEMA to leave them free */
} callable;

/* Zeroed but for `document`, they demand nothing. */
typedef struct {
    bool has_tools; /* call tags mean something, and only `tools` can be called */
    bool must_call, one_call;
    buffer tools; /* of callables */
    int document; /* the content's schema, or NO_SCHEMA */
    schema_set schemas;
} reply_rules;

/* Reads tool_choice, parallel_tool_calls, response_format and json_schema. `tools` is NULL if there are none.
 * Free the rules after a failure too. */
bool rules_read(reply_rules *r, json_object *body, json_object *tools, error *err);
void rules_free(reply_rules *r);

/* Unless a call is required and there would be nothing left to call. Returns whether it did. */
bool rules_forbid_tool(reply_rules *r, span name);
