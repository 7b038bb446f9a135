/* toolbox.h - the tools that a request offers, and where the model gets to see each.
 *
 * Most are listed in the prompt's header. A deferred one is shown in the message that loads it, so that the
 * prompt before that message stays as it was, and stays cached. Tools that a provider would run for the
 * client (hosted tools) are left out.
 *
 * It holds references to the definitions, and borrows names from the request's body. Its request's thread
 * builds it, and after that it is only read. */
#pragma once

#include "base/json.h"
#include "chat/schema/table.h"

#include <assert.h>

/* To the model each is a function. The kind says how its call goes back to the client. */
typedef enum {
    TOOL_FUNCTION,
    TOOL_CUSTOM, /* takes free text, as the one argument CUSTOM_INPUT */
    TOOL_SEARCH, /* this and the rest are built into OpenAI's Responses */
    TOOL_SHELL,
    TOOL_LOCAL_SHELL,
    TOOL_APPLY_PATCH,
} tool_kind;

#define CUSTOM_INPUT "input"

typedef struct {
    json_object *definition; /* as the model reads it: {"type": "function", "function": {"name", ...}} */
    tool_kind kind;
    span own_name, space; /* the client's name and namespace, where the model's name joins the two */
    bool is_shown;        /* the prompt has this definition, in the header or in a message */
    bool is_withdrawn;    /* it is no longer offered, so a call to it is not returned */
} offered_tool;

/* Zeroed, it is empty. A pointer to a tool lasts until the next is added. */
typedef struct {
    buffer tools;         /* of offered_tool, each name once */
    digest_table by_name; /* indices into `tools`; white space around a name does not count */
    json_object *listed;  /* NULL, or an array of the definitions in the header */
    int read, built_in;   /* how many definitions a reader has written, and how many were built in */
    span hosted;          /* the type of the first tool that was left out */
} toolbox;

/* Offers a tool without showing it, in place of any other of that name. Takes ownership of its definition.
 * NULL, with a shortage noted, if memory ran out. */
offered_tool *toolbox_add(toolbox *t, offered_tool tool);
void toolbox_free(toolbox *t);

/* NULL if none has that name. */
offered_tool *toolbox_find(const toolbox *t, span name);

static inline int toolbox_count(const toolbox *t)
{
    return BUFFER_COUNT(&t->tools, offered_tool);
}

static inline offered_tool *toolbox_at(const toolbox *t, int index)
{
    assert(index >= 0 && index < toolbox_count(t));
    return &BUFFER_ITEMS(&t->tools, offered_tool)[index];
}

/* Shows it in the header. `tool` may be NULL. */
void toolbox_list(toolbox *t, offered_tool *tool);

/* Makes this array of definitions the header's, without offering them. Takes ownership of it. */
void toolbox_list_withdrawn(toolbox *t, json_object *definitions);

/* Shows it in a message's text instead. A definition that the model has seen is not written again. */
void tool_load(offered_tool *tool, buffer *text);

/* Notes that a hosted tool was left out, so that an error can name its type. */
void toolbox_leave_out(toolbox *t, span hosted_type);

/* A definition with only this name. Its "function" is for the caller to fill. */
json_object *tool_definition(span name);

/* A definition's name, and the schema of its arguments. */
span tool_name(json_object *definition);
json_object *tool_schema(json_object *definition);

/* In an array of definitions. NULL if none has that name. */
json_object *tool_named(json_object *definitions, span name);
