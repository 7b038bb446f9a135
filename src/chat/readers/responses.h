/* responses.h - the tools of OpenAI's Responses. Private to this folder. */
#pragma once

#include "chat/readers/shared.h"

/* The model sees one flat list of names. */
void flat_name(buffer *out, span space, span name);

bool is_hosted_by_openai(json_object *tool);

/* Both read the holder's "tools". This lists them in the header, but for those that a search is to find. */
bool declare_responses_tools(toolbox *t, json_object *holder, error *err);

/* This shows them in a message. */
bool load_responses_tools(toolbox *t, json_object *holder, message *m, error *err);

bool read_responses_choice(reply_demands *d, json_object *choice, error *err);
