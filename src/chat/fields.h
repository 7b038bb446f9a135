/* fields.h - reading a request's optional fields. They keep no state, so any thread may call them.
 *
 * An absent or null field leaves *out as it is. One of the wrong type or out of range fails, by name.
 * `object` may be NULL. */
#pragma once

#include "base/json.h"

typedef struct {
    double low, high; /* both are allowed */
} limits;

/* *out is borrowed from the object. */
bool field_of_type(json_object *object, const char *key, json_type type, json_object **out, error *err);
bool field_bool(json_object *object, const char *key, bool *out, error *err);
bool field_real(json_object *object, const char *key, limits range, double *out, error *err);

/* 5.0 counts, since some clients have only one type of number. */
bool is_whole_number(json_object *value);

/* A value above INT_MAX means "plenty", and gives INT_MAX. */
bool field_integer(json_object *object, const char *key, int low, int *out, error *err);
