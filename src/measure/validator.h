/* validator.h - whether a call's arguments fit its tool's JSON Schema.
 *
 * It shares no code with the constraints that it is used to measure. It is stricter than the standard in two
 * ways: 1.0 is no integer, and where "properties" are declared, others need "additionalProperties".
 *
 * It keeps no state, and borrows its arguments. */
#pragma once

#include "base/json.h"

/* Refuses a keyword that is malformed, or that validator_accepts would pass over, since wrong arguments would
 * then pass. */
bool validator_check_schema(json_object *schema, error *err);

/* As json_object_equal, so 1 is not 1.0; but integers of any length are compared exactly. */
bool validator_values_are_same(json_object *a, json_object *b);

/* The schema must have been checked. NULL admits anything. */
bool validator_accepts(json_object *schema, json_object *arguments, error *reason);
