/* readers.h - each protocol's request, read into the one typed request (chat/request.h).
 *
 * Every message, item, block and tool is used, or refused with an error that names it as the client spelled
 * it. Only hosted tools, their traces in a history, and reasoning that another server encrypted are left out.
 *
 * The readers keep no state, and run on the request's thread. What they make belongs to the request. */
#pragma once

#include "chat/request.h"

request_reader read_chat_request;       /* OpenAI's Chat Completions, with llama-server's additions */
request_reader read_completion_request; /* a plain completion's fields, but for its prompt */
request_reader read_responses_request;  /* OpenAI's Responses */
request_reader read_messages_request;   /* Anthropic's Messages */

/* Offers and lists the tools in Chat Completions' "tools", which may be NULL. */
bool read_chat_tools(toolbox *t, json_object *tools, error *err);

/* The "encrypted_content" of our compaction items starts so, and goes on with the summary. Clients store
 * these, so it has a version. */
#define SUMMARY_PREFIX "lagoon-summary-1:"
