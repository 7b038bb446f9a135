/* argument.c - gathers the types that a schema could mean for a key.
 *
 * It takes the union over references and over anyOf, oneOf and allOf alike. That can allow too much, which
 * does no harm: it only chooses how to read a value, and checks nothing. */
#include "chat/markup/argument.h"

#include "base/numbers.h"
#include "chat/markup/literal.h"
#include "chat/markup/markup.h"

#include <stdio.h>

#define ONLY(type) (1u << (type))
#define TEXT ONLY(json_type_string)
#define NUMBERS (ONLY(json_type_int) | ONLY(json_type_double))
#define ANYTHING (~0u)

/* References can form cycles, so a search visits only so many schemas. */
#define MAX_VISITS 4096
#define MAX_DEPTH 32

typedef struct {
    json_object *root;          /* the tool's whole schema, which references point into */
    char key[LONGEST_NAME + 1]; /* a copy, since json-c needs a NUL after it */
    int visits;
    bool is_declared; /* some "properties" on the way had the key */
} search;

static search search_for(json_object *schema, span key)
{
    search s = {schema};
    snprintf(s.key, sizeof s.key, "%.*s", (int)min_size(key.size, LONGEST_NAME), key.data);
    return s;
}

/* Counts a visit. False if there is no schema, or the search is past its limits. */
static bool visit(search *s, json_object *schema, int depth)
{
    if (!schema || s->visits > MAX_VISITS)
        return false;
    s->visits++;
    return depth <= MAX_DEPTH;
}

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

/* The types that a schema names, or else those that its other keywords imply. Empty if it says nothing
 * of types. */
static type_set schema_types(search *s, json_object *schema, int depth)
{
    if (!visit(s, schema, depth))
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
    if (json_get(schema, "pattern") || json_get(schema, "minLength") || json_get(schema, "maxLength") ||
        json_get(schema, "format"))
        types |= TEXT;
    types |= json_get(schema, "items") || json_get(schema, "prefixItems") ? ONLY(json_type_array) : 0;
    types |= json_get(schema, "properties") ? ONLY(json_type_object) : 0;
    for (int c = 0; c < COUNT_OF(COMBINERS); c++)
        for (size_t i = 0; i < json_length(json_get(schema, COMBINERS[c])); i++)
            types |= schema_types(s, json_at(json_get(schema, COMBINERS[c]), i), depth + 1);
    return types | schema_types(s, json_referenced(s->root, schema), depth + 1);
}

/* The types that an object's schema gives the search's key. Empty if it says nothing of them. */
static type_set property_types(search *s, json_object *schema, int depth)
{
    if (!visit(s, schema, depth))
        return 0;
    json_object *declared = json_get(json_get(schema, "properties"), s->key);
    type_set types = schema_types(s, declared, 0);
    s->is_declared |= declared != NULL;
    for (int c = 0; c < COUNT_OF(COMBINERS); c++)
        for (size_t i = 0; i < json_length(json_get(schema, COMBINERS[c])); i++)
            types |= property_types(s, json_at(json_get(schema, COMBINERS[c]), i), depth + 1);
    types |= property_types(s, json_referenced(s->root, schema), depth + 1);
    return types || declared ? types : schema_types(s, json_get(schema, "additionalProperties"), 0);
}

type_set argument_types(json_object *schema, span key)
{
    search s = search_for(schema, key);
    type_set types = property_types(&s, schema, 0);
    return types ? types : ANYTHING;
}

bool argument_is_declared(json_object *schema, span key)
{
    search s = search_for(schema, key);
    property_types(&s, schema, 0);
    return s.is_declared;
}

bool argument_is_text(type_set allowed, size_t length)
{
    return allowed == TEXT || (allowed == (TEXT | ONLY(json_type_null)) && length > strlen("null"));
}

void argument_write(buffer *out, type_set allowed, span value)
{
    size_t start = out->size;
    json_type type;
    bool allows_text = allowed & TEXT;
    if (literal_write(out, value, !allows_text, &type)) {
        if (!allows_text)
            return;
        /* A string would do too, so the literal stands only if it is of another type that is allowed. Where
         * the schema names both, it must also be spelled as that type usually is. */
        bool is_other_type = ONLY(type) & allowed & ~TEXT;
        if (is_other_type && (allowed == ANYTHING || literal_is_plain(value)))
            return;
    }
    buffer_truncate(out, start);
    json_write_text(out, value);
}
