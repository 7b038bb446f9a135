/* responses.h - the tools of OpenAI's Responses. Private to this folder, and run on the request's thread. */
#pragma once

#include "chat/readers/shared.h"

/* Appends the name by which the model knows a tool of a namespace, since it sees one flat list of names. */
void flat_name(buffer *out, span space, span name);

bool is_hosted_by_openai(json_object *tool);

/* Reads the holder's "tools", and lists them in the header, but for those that a search is to find. */
bool declare_responses_tools(toolbox *t, json_object *holder, error *err);

/* Reads the holder's "tools", and shows them in a message. */
bool load_responses_tools(toolbox *t, json_object *holder, message *m, error *err);

bool read_responses_choice(reply_demands *d, json_object *choice, error *err);
