/* translation.h - other protocols' requests, as Chat Completions bodies. Private to this folder. */
#pragma once

#include "chat/json.h"

/* NULL on failure. */
json_object *translate_messages(json_object *body, error *err);

/* `origins` gets, for each tool's name in the prompt, its own "name", and any "namespace" and "custom". */
json_object *translate_responses(json_object *body, json_object *origins, error *err);

/* The one argument that the model gives a tool which takes free text. */
#define CUSTOM_INPUT "input"

/* For both. */

/* A body with no messages yet, and with the fields that all protocols spell alike. */
json_object *translation_start(json_object *body);

json_object *translation_add_message(json_object *chat, const char *speaker);

/* The last message if it is the assistant's, and otherwise a new one. */
json_object *translation_assistant(json_object *chat);

/* Joins on to a string member, which may be absent. */
void translation_append(json_object *object, const char *key, span text);

/* Takes ownership of `arguments`. */
void translation_add_call(json_object *turn, json_object *id, span name, json_object *arguments);

/* Returns its "function", which has the name. */
json_object *translation_add_tool(json_object *chat, span name);

void translation_choose_tool(json_object *chat, span name);
