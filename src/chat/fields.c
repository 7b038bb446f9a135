#include "chat/fields.h"

#include <limits.h>
#include <math.h>

bool field_of_type(json_object *object, const char *key, json_type type, json_object **out, error *err)
{
    json_object *value = json_get(object, key);
    if (!value)
        return true;
    if (!json_object_is_type(value, type))
        return fail(err, "'%s' must be %s %s", key,
                    type == json_type_array || type == json_type_object ? "an" : "a",
                    json_type_to_name(type));
    *out = value;
    return true;
}

bool field_bool(json_object *object, const char *key, bool *out, error *err)
{
    json_object *value = NULL;
    if (!field_of_type(object, key, json_type_boolean, &value, err))
        return false;
    *out = value ? json_object_get_boolean(value) : *out;
    return true;
}

/* NaN for anything but a number. */
static double number_in(json_object *value)
{
    bool numeric = json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    return numeric ? json_object_get_double(value) : (double)NAN;
}

bool is_whole_number(json_object *value)
{
    return number_in(value) == floor(number_in(value));
}

bool field_real(json_object *object, const char *key, limits range, double *out, error *err)
{
    json_object *value = json_get(object, key);
    double number = value ? number_in(value) : *out;
    if (value && !(number >= range.low && number <= range.high))
        return fail(err, "'%s' must be a number from %g to %g", key, range.low, range.high);
    *out = number;
    return true;
}

bool field_integer(json_object *object, const char *key, int low, int *out, error *err)
{
    json_object *value = json_get(object, key);
    double number = value ? number_in(value) : *out;
    if (value && !(number >= low && is_whole_number(value)))
        return fail(err, "'%s' must be a whole number of at least %d", key, low);
    *out = (int)fmin(number, INT_MAX);
    return true;
}
