/* messages.h - the tools of Anthropic's Messages. Private to this folder. */
#pragma once

#include "chat/readers/shared.h"

/* Reads the request's "tools", and lists them in the header, but for those that are to be loaded later. */
bool declare_messages_tools(toolbox *t, json_object *body, error *err);

/* Shows in a message the tool that a tool_reference or a tool_addition block is about. */
bool load_messages_tool(toolbox *t, json_object *part, message *m, error *err);

/* For a tool_removal block. */
bool withdraw_messages_tool(toolbox *t, json_object *part, message *m, error *err);

bool read_messages_choice(reply_demands *d, json_object *body, error *err);
