/* literal.h - a value that the model wrote as JSON, or as Python would print it.
 *
 * json-c will not do here: it would round long numbers, and it reads NaN and other things that clients
 * refuse. These keep no state, so any thread may call them. */
#pragma once

#include "base/json.h"

/* Appends the value as JSON, with every number spelled as it was, and gives its type; any number's is
 * json_type_double. With `python` it also takes True, False, None, single quotes, tuples and trailing commas.
 * False, with nothing appended, unless the text is just one value and white space. */
bool literal_write(buffer *out, span text, bool python, json_type *type);

/* For valid JSON where a string would do as well: whether it is spelled as the other type would be. 7 and
 * [1,2] are, but 1.10 and " 7" are likelier a version and a piece of a file. */
bool literal_is_plain(span json);
