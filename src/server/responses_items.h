/* responses_items.h - a reply's blocks as the output items of OpenAI's Responses. Private to this folder.
 *
 * These run on the worker's thread. A block must be one of the exchange's only choice, and the caller owns
 * the JSON that is returned. */
#pragma once

#include "server/exchange.h"

/* The block's place in the output. */
int item_index(const exchange *x, const block *b);

call_id item_id(const exchange *x, const block *b);

/* TOOL_FUNCTION for a call to a tool that is not declared, and for a block that is no call. */
tool_kind item_tool_kind(const exchange *x, const block *b);

/* A call's name, without the namespace. */
span item_name(const exchange *x, const block *b);

/* The whole item; or unless `filled`, the form in which a stream announces it. */
json_object *item_describe(const exchange *x, const block *b, bool filled);

/* The one part of a message's or a reasoning's content. */
json_object *item_part(const block *b, span text);

/* The one item of a reply that is a summary. NULL if the model wrote none. */
json_object *item_of_summary(const exchange *x);
