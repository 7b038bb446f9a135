/* argument.h - the model writes argument values without types: 42 is text or a number as the schema says. */
#pragma once

#include "chat/json.h"

/* A set of JSON types. */
typedef unsigned type_set;

/* What the named tool's schema allows for `key`. Everything, if the tool, the key or its type is not
 * declared. */
type_set argument_types(json_object *tools, span tool, const char *key);

/* Whether a value that has reached this length can only be a string, and so can be streamed. */
bool argument_is_text(type_set allowed, size_t length);

/* Writes a whole value as JSON. One that does not parse as an allowed type becomes a string, byte for byte.
 */
void argument_write(buffer *out, type_set allowed, span value);
