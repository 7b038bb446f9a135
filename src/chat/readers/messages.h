/* messages.h - the tools of Anthropic's Messages. Private to this folder, and run on the request's thread. */
#pragma once

#include "chat/readers/shared.h"

/* Reads the request's "tools", and lists them in the header, but for those that are to be loaded later. */
bool declare_messages_tools(toolbox *t, json_object *body, error *err);

/* Shows in a message the tool that a tool_reference or a tool_addition block is about. */
bool load_messages_tool(toolbox *t, json_object *part, message *m, error *err);

/* Withdraws the tool that a tool_removal block names, and says so in the message. */
bool withdraw_messages_tool(toolbox *t, json_object *part, message *m, error *err);

/* Reads the request's "tool_choice". */
bool read_messages_choice(reply_demands *d, json_object *body, error *err);
