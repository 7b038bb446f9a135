#include "chat/constraint/rules.h"

#include "chat/conversation.h"
#include "chat/fields.h"

/* A call's keys are tracked in one word. */
#define MAX_TRACKED_KEYS 64

static bool read_document(reply_rules *r, json_object *body, error *err)
{
    json_object *format = NULL, *schema = json_get(body, "json_schema"), *any_object = NULL;
    if (json_text(json_get(body, "grammar")).size)
        return fail(err, "'grammar' (GBNF) is not supported; use 'response_format' with a JSON schema");
    if (!field_of_type(body, "response_format", json_type_object, &format, err))
        return false;
    span type = json_text(json_get(format, "type"));
    bool wants_json = span_is(type, "json_object") || span_is(type, "json_schema");
    if (type.size && !wants_json && !span_is(type, "text"))
        return fail(err, "'response_format' must have the type text, json_object or json_schema, not '%.*s'",
                    SPAN_ARGS(type));
    if (wants_json && json_get(json_get(format, "json_schema"), "schema"))
        schema = json_get(json_get(format, "json_schema"), "schema");
    else if (wants_json && json_get(format, "schema"))
        schema = json_get(format, "schema");
    if (!schema && !wants_json)
        return true;
    if (schema && !json_object_is_type(schema, json_type_object) &&
        !json_object_is_type(schema, json_type_boolean))
        return fail(err, "the reply's JSON schema must be an object");
    if (!schema)
        json_put_string(schema = any_object = json_new_object(), "type", "object");
    r->document = schema_compile(&r->schemas, schema);
    json_object_put(any_object);
    if (r->schemas.mistake)
        return fail(err, "the reply's JSON schema has %s", r->schemas.mistake);
    return schema_set_failed(&r->schemas) || schema_node_at(&r->schemas, r->document)->types ||
           fail(err, "no value fits the reply's JSON schema");
}

static int arguments_of(reply_rules *r, json_object *tool)
{
    if (!r->must_call && !json_object_get_boolean(json_get(json_get(tool, "function"), "strict")))
        return NO_SCHEMA;
    int node = schema_compile(&r->schemas, tool_schema(tool));
    if (schema_set_failed(&r->schemas))
        return NO_SCHEMA;
    const schema_node *n = schema_node_at(&r->schemas, node);
    bool takes_none =
        n->properties.count == 0 &&
        (!tool_schema(tool) || !schema_node_at(&r->schemas, n->other_properties)->types ||
         (json_get(tool_schema(tool), "properties") && !json_get(tool_schema(tool), "additionalProperties")));
    return !n->choices.count &&
                   (takes_none || (n->properties.count && n->properties.count <= MAX_TRACKED_KEYS))
               ? node
               : NO_SCHEMA;
}

/* `allowed` is one {"function": {"name"}}, an array of them, or NULL for all. */
static bool is_allowed(json_object *allowed, span name)
{
    for (size_t i = 0; i < json_length(allowed); i++)
        if (span_equal(tool_name(json_at(allowed, i)), name))
            return true;
    return !allowed || span_equal(tool_name(allowed), name);
}

static bool read_choice(reply_rules *r, json_object *choice, json_object **allowed, error *err)
{
    json_object *subset = json_get(choice, "allowed_tools");
    span word = json_text(subset ? json_get(subset, "mode") : choice);
    bool named = tool_name(choice).size > 0;
    *allowed = named ? choice : json_get(subset, "tools");
    r->must_call = named || span_is(word, "required") || span_is(word, "any");
    r->one_call |= named;
    return !choice || r->must_call || span_is(word, "auto") || span_is(word, "none") ||
           fail(err, "'tool_choice' must be \"auto\", \"none\", \"required\" or a named function");
}

bool rules_read(reply_rules *r, json_object *body, json_object *tools, error *err)
{
    json_object *allowed = NULL;
    bool parallel = true;
    *r = (reply_rules){.document = NO_SCHEMA, .has_tools = tools != NULL};
    if (!field_bool(body, "parallel_tool_calls", &parallel, err) || !read_document(r, body, err))
        return false;
    r->one_call = !parallel;
    if (!read_choice(r, json_get(body, "tool_choice"), &allowed, err))
        return false;
    for (size_t i = 0; i < json_length(tools); i++) {
        span name = span_trim(tool_name(json_at(tools, i)));
        if (name.size && is_allowed(allowed, name))
            buffer_append(&r->tools, &(callable){name, arguments_of(r, json_at(tools, i))}, sizeof(callable));
    }
    if (r->tools.failed || schema_set_failed(&r->schemas))
        return fail(err, "not enough memory for the schemas");
    if (r->must_call && r->tools.size == 0)
        return tool_name(allowed).size ? fail(err, "'tool_choice' names '%.*s', which is not in 'tools'",
                                              SPAN_ARGS(tool_name(allowed)))
                                       : fail(err, "'tool_choice' requires a call, but 'tools' offers none");
    return true;
}

void rules_free(reply_rules *r)
{
    buffer_free(&r->tools);
    schema_set_free(&r->schemas);
}

bool rules_forbid_tool(reply_rules *r, span name)
{
    callable *all = BUFFER_ITEMS(&r->tools, callable);
    int count = BUFFER_COUNT(&r->tools, callable);
    for (int i = 0; i < count && (count > 1 || !r->must_call); i++)
        if (span_equal(all[i].name, name)) {
            all[i] = all[count - 1];
            buffer_truncate(&r->tools, r->tools.size - sizeof *all);
            return true;
        }
    return false;
}
