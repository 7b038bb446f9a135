#include "chat/argument.h"

#include "base/numbers.h"
#include "chat/conversation.h"

#include <math.h>

#define ONLY(type) (1u << (type))
#define TEXT ONLY(json_type_string)
#define NUMBERS (ONLY(json_type_int) | ONLY(json_type_double))
#define ANYTHING (~0u)

/* References can form cycles, so a search visits only so many schemas. */
#define MAX_VISITS 256

typedef struct {
    json_object *root;
    int visits;
} search;

static const char *const COMBINERS[] = {"anyOf", "oneOf", "allOf"};

static type_set type_named(json_object *name)
{
    static const struct {
        const char *name;
        type_set types;
    } NAMES[] = {{"string", TEXT},
                 {"integer", NUMBERS},
                 {"number", NUMBERS},
                 {"boolean", ONLY(json_type_boolean)},
                 {"null", ONLY(json_type_null)},
                 {"array", ONLY(json_type_array)},
                 {"object", ONLY(json_type_object)}};
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (span_is(json_text(name), NAMES[i].name))
            return NAMES[i].types;
    return 0;
}

static type_set type_of(json_object *value)
{
    type_set type = ONLY(json_object_get_type(value));
    return type & NUMBERS ? NUMBERS : type;
}

/* Empty if the schema says nothing of types. */
static type_set schema_types(search *s, json_object *schema)
{
    if (!schema || s->visits++ > MAX_VISITS)
        return 0;
    json_object *type = json_get(schema, "type"), *choices = json_get(schema, "enum");
    type_set types = type_named(type);
    for (size_t i = 0; i < json_length(type); i++)
        types |= type_named(json_object_array_get_idx(type, i));
    if (types)
        return types | (json_object_get_boolean(json_get(schema, "nullable")) ? ONLY(json_type_null) : 0);
    for (size_t i = 0; i < json_length(choices); i++)
        types |= type_of(json_object_array_get_idx(choices, i));
    if (json_get(schema, "const"))
        types |= type_of(json_get(schema, "const"));
    if (json_get(schema, "pattern") || json_get(schema, "minLength") || json_get(schema, "maxLength"))
        types |= TEXT;
    for (int c = 0; c < COUNT_OF(COMBINERS); c++)
        for (size_t i = 0; i < json_length(json_get(schema, COMBINERS[c])); i++)
            types |= schema_types(s, json_object_array_get_idx(json_get(schema, COMBINERS[c]), i));
    return types | schema_types(s, json_referenced(s->root, schema));
}

static type_set property_types(search *s, json_object *schema, const char *key)
{
    if (!schema || s->visits++ > MAX_VISITS)
        return 0;
    type_set types = schema_types(s, json_get(json_get(schema, "properties"), key));
    for (int c = 0; c < COUNT_OF(COMBINERS); c++)
        for (size_t i = 0; i < json_length(json_get(schema, COMBINERS[c])); i++)
            types |= property_types(s, json_object_array_get_idx(json_get(schema, COMBINERS[c]), i), key);
    types |= property_types(s, json_referenced(s->root, schema), key);
    return types ? types : schema_types(s, json_get(schema, "additionalProperties"));
}

type_set argument_types(json_object *tools, span tool, const char *key)
{
    search s = {tool_schema(tool_named(tools, tool)), 0};
    type_set types = property_types(&s, s.root, key);
    return types ? types : ANYTHING;
}

bool argument_is_text(type_set allowed, size_t length)
{
    return allowed == TEXT || (allowed == (TEXT | ONLY(json_type_null)) && length > strlen("null"));
}

/* json-c reads NaN and Infinity, which clients' parsers refuse. */
static bool is_finite(json_object *value)
{
    bool finite = !json_object_is_type(value, json_type_double) || isfinite(json_object_get_double(value));
    for (size_t i = 0; i < json_length(value); i++)
        finite = finite && is_finite(json_object_array_get_idx(value, i));
    if (json_object_is_type(value, json_type_object)) {
        struct json_object_iter item;
        json_object_object_foreachC(value, item)
        {
            finite = finite && is_finite(item.val);
        }
    }
    return finite;
}

static span from_python(span value)
{
    return span_is(value, "True")    ? span_of("true")
           : span_is(value, "False") ? span_of("false")
           : span_is(value, "None")  ? span_of("null")
                                     : value;
}

void argument_write(buffer *out, type_set allowed, span value)
{
    bool declared_text = (allowed & TEXT) && allowed != ANYTHING;
    json_object *parsed = NULL;
    error ignored;
    bool typed = json_parse(allowed & TEXT ? value : from_python(span_trim(value)), &parsed, &ignored) &&
                 is_finite(parsed);
    size_t start = out->size;
    if (typed && (!(allowed & TEXT) || (type_of(parsed) & allowed & ~TEXT)))
        json_write(out, parsed);
    json_object_put(parsed);
    /* Where text is declared too, only the exact spelling of another type counts: 007 and 1.10 stay text. */
    if (declared_text && !span_equal(span_from(buffer_span(out), start), value) &&
        !span_starts_with(value, span_of("{")) && !span_starts_with(value, span_of("[")))
        buffer_truncate(out, start);
    if (out->size > start)
        return;
    buffer_puts(out, "\"");
    json_write_escaped(out, value);
    buffer_puts(out, "\"");
}
