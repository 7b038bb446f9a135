/* conversation.h - what any protocol's request comes down to. It owns its text and holds references to its
 * JSON. */
#pragma once

#include "chat/json.h"

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL } role;

typedef struct {
    role role;
    buffer content;
    buffer reasoning;   /* this and the next are the assistant's */
    json_object *calls; /* NULL, or an array of {"name": string, "arguments": object} */
} message;

typedef struct {
    message *messages;
    size_t count;
    json_object *tools; /* NULL, or an array of the clients' own tool objects */
    bool thinking;
    bool preserve_thinking; /* keep past reasoning although thinking is off; only v8-preserve can */
    bool generation_prompt;
} conversation;

/* Reads "messages" and "tools" of a Chat Completions request. Free the conversation after a failure too. */
bool conversation_read(conversation *c, json_object *body, error *err);
void conversation_free(conversation *c);

/* The tool's name, and the schema of its arguments. */
span tool_name(json_object *tool);
json_object *tool_schema(json_object *tool);
