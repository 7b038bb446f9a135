/* fingerprint.c - walks a value and its schema side by side, chaining digests.
 *
 * An array's items are chained in order. An object's members are digested apart and summed, so that their
 * order does not count. */
#include "chat/fingerprint.h"

/* A "$ref" is resolved again for each value, so one of more bytes than this is not followed. */
#define LONGEST_REFERENCE 256

/* A tool's whole schema, and the part of it that describes a value. Where that is NULL, no member of the
 * value is taken for a default. */
typedef struct {
    json_object *root, *schema;
} schema_place;

static bool is_number(json_object *value)
{
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
}

static json_object *own_or_referenced(json_object *root, json_object *schema, const char *name)
{
    json_object *own = json_get(schema, name);
    if (own || json_text(json_get(schema, "$ref")).size > LONGEST_REFERENCE)
        return own;
    return json_get(json_referenced(root, schema), name);
}

/* A keyword of the value's schema, or NULL. An optional value's schema is an "anyOf" of the value's own and
 * null, so it looks there too. */
static json_object *keyword(schema_place at, const char *name)
{
    json_object *found = own_or_referenced(at.root, at.schema, name), *choices = json_get(at.schema, "anyOf");
    for (size_t i = 0; !found && i < 2 && json_length(choices) == 2; i++)
        if (span_is(json_text(json_get(json_at(choices, 1 - i), "type")), "null"))
            found = own_or_referenced(at.root, json_at(choices, i), name);
    return found;
}

static bool is_default(json_object *value, schema_place at)
{
    json_object *declared = keyword(at, "default");
    if (!declared)
        return !value || (json_object_is_type(value, json_type_boolean) && !json_object_get_boolean(value));
    if (is_number(value) && is_number(declared))
        return json_object_get_double(value) == json_object_get_double(declared);
    return json_object_equal(value, declared);
}

static digest fingerprint_value(digest before, json_object *value, schema_place at)
{
    json_type type = json_object_get_type(value);
    digest own = digest_number(before, type == json_type_int ? json_type_double : type), sum = {0};
    if (type == json_type_string)
        return digest_text(own, json_text(value));
    if (type == json_type_array) {
        schema_place item = {at.root, keyword(at, "items")};
        for (size_t i = 0; i < json_length(value); i++)
            own = fingerprint_value(own, json_at(value, i), item);
        return digest_number(own, (double)json_length(value));
    }
    if (type != json_type_object)
        return digest_number(own, json_object_get_double(value) + 0.0); /* adding 0 turns -0 into 0 */
    json_object *properties = keyword(at, "properties");
    struct json_object_iter member;
    json_object_object_foreachC(value, member)
    {
        schema_place property = {at.root, json_get(properties, member.key)};
        if (property.schema && is_default(member.val, property))
            continue;
        digest one = fingerprint_value(digest_text((digest){0}, span_of(member.key)), member.val, property);
        sum = (digest){sum.high + one.high, sum.low + one.low};
    }
    return digest_after(own, &sum, sizeof sum);
}

digest fingerprint_json(digest before, json_object *value)
{
    return fingerprint_value(before, value, (schema_place){0});
}

static digest fingerprint_content(const message *m)
{
    return digest_text((digest){0}, span_trim(buffer_span(&m->content)));
}

static digest fingerprint_name(digest before, const tool_call *call)
{
    return digest_text(digest_number(before, json_type_string), buffer_span(&call->name));
}

digest fingerprint_meaning(const message *m, const toolbox *tools)
{
    digest said = fingerprint_content(m);
    for (int i = 0; i < call_count(m); i++) {
        const tool_call *call = call_at(m, i);
        const offered_tool *tool = toolbox_find(tools, buffer_span(&call->name));
        json_object *schema = tool ? tool_schema(tool->definition) : NULL;
        said =
            fingerprint_value(fingerprint_name(said, call), call->arguments, (schema_place){schema, schema});
    }
    return said;
}

digest fingerprint_turn(const message *m)
{
    return fingerprint_meaning(m, &(toolbox){0});
}

digest fingerprint_outline(const message *m)
{
    digest said = fingerprint_content(m);
    for (int i = 0; i < call_count(m); i++)
        said = fingerprint_name(said, call_at(m, i));
    return said;
}
