/* argument.h - typing a call's values. The model writes them bare: 42 is text or a number as the schema says.
 *
 * It reads the client's schema as it is, without compiling it, so that no schema can fail a request. It
 * borrows everything and keeps no state, so any thread may call it. */
#pragma once

#include "base/json.h"

/* A set of JSON types, with the bit 1 << type for each json_type. */
typedef unsigned type_set;

/* What a tool's schema, which may be NULL or malformed, allows for `key`. Everything, if the key or its type
 * is not declared. */
type_set argument_types(json_object *schema, span key);

/* Whether the schema has such a property. */
bool argument_is_declared(json_object *schema, span key);

/* Whether a value that has reached this length can only be a string, and so can be streamed. */
bool argument_is_text(type_set allowed, size_t length);

/* Writes a whole value as JSON. Where a string is not allowed, it may be a Python literal. One that does not
 * parse becomes a string, byte for byte. */
void argument_write(buffer *out, type_set allowed, span value);
