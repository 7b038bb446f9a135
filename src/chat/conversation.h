/* conversation.h - what any protocol's request comes down to. It owns its text and holds references to its
 * JSON. */
#pragma once

#include "chat/json.h"

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL } role;

/* An assistant's turn as the model generated it. */
typedef struct {
    buffer tokens, text; /* empty if it is not known */
    bool opens_thinking, leaves_thinking_open, spells_its_end;
} exact_turn;

typedef struct {
    role role;
    buffer content;
    buffer reasoning;   /* this and the rest are the assistant's */
    json_object *calls; /* NULL, or an array of {"id": string, "name": string, "arguments": object} */
    exact_turn exact;
} message;

typedef enum {
    ENDING_CLOSED,    /* nothing follows the last message */
    ENDING_NEW_TURN,  /* the assistant's */
    ENDING_CONTINUED, /* the last message is the assistant's, and is left open */
} ending;

typedef struct {
    message *messages;
    size_t count;
    json_object *tools; /* NULL, or an array of the clients' own tool objects */
    bool thinking;
    bool preserve_thinking; /* keep past reasoning although thinking is off; only v8-preserve can */
    ending ending;
    bool ends_thinking; /* the reply starts inside the reasoning */
} conversation;

/* Reads "messages" and "tools" of a Chat Completions request. Free the conversation after a failure too. */
bool conversation_read(conversation *c, json_object *body, error *err);
void conversation_free(conversation *c);

/* For clients that send reasoning back inside the content, between its tags. */
void conversation_split_reasoning(conversation *c);

/* NULL if none has that name. */
json_object *tool_named(json_object *tools, span name);

/* The tool's name, and the schema of its arguments. */
span tool_name(json_object *tool);
json_object *tool_schema(json_object *tool);
