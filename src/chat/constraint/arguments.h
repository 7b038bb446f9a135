/* arguments.h - a call's arguments against its tool's schema, once the markup has been taken off.
 *
 * In the markup a value has no type of its own: 42 is a string or a number. So it is followed as both, and
 * the one that fits is the type that the client gets. The mask runs this ahead of the model; the parser runs
 * it again on what it returns. After a refusal it is of no more use, so try bytes on a copy.
 *
 * Each user, the mask or the parser, owns one, and keeps it to one thread. */
#pragma once

#include "chat/constraint/matcher.h"

/* Zeroed, it can be begun, copied to or freed. */
typedef struct {
    matcher json;          /* reads the keys, and the current value as JSON */
    matcher text;          /* a copy made at the value's start, which reads it as a string */
    bool as_json, as_text; /* which of the two still fit */
} argument_matcher;

bool arguments_begin(argument_matcher *a, const schema_set *set, int node);
void arguments_copy(argument_matcher *to, const argument_matcher *from);
void arguments_free(argument_matcher *a);

/* After the model has been refused a token; see matcher.h. */
void arguments_steer(argument_matcher *a);

/* For each argument: open the key, feed it, open the value, feed it, and close it. False is a refusal. */
bool arguments_open_key(argument_matcher *a);
bool arguments_feed(argument_matcher *a, span bytes); /* of the key or the value */
bool arguments_open_value(argument_matcher *a);

/* `value` is all that was fed of it. *is_text says whether it is a string. Where both fit, it is JSON only if
 * literal_is_plain says so. */
bool arguments_close_value(argument_matcher *a, span value, bool *is_text);

bool arguments_end(argument_matcher *a);
