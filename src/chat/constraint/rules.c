#include "chat/constraint/rules.h"

#include "base/shortage.h"
#include "chat/conversation.h"
#include "chat/fields.h"
#include "chat/schema/value.h"

static const char ANY_OBJECT[] = "{\"type\": \"object\"}";
static const char EMPTY_OBJECT[] = "{\"type\": \"object\", \"additionalProperties\": false}";

/* These always compile, whatever the client's schemas have left of the budget. */
static bool compile_own(reply_rules *r, const char *source, int *node, error *err)
{
    json_object *schema;
    work_budget left = r->schemas.work;
    r->schemas.work = FULL_BUDGET;
    bool ok = json_parse(span_of(source), &schema, err) &&
              schema_compile(&r->schemas, schema, SCHEMA_EXACT, node, err);
    r->schemas.work = left;
    json_object_put(schema);
    return ok;
}

static bool is_schema(json_object *value)
{
    return json_object_is_type(value, json_type_object) || json_object_is_type(value, json_type_boolean);
}

static bool read_document(reply_rules *r, json_object *body, error *err)
{
    json_object *format = NULL, *schema = json_get(body, "json_schema");
    if (json_text(json_get(body, "grammar")).size)
        return fail(err, "'grammar' (GBNF) is not supported; use 'response_format' with a JSON schema");
    if (!field_of_type(body, "response_format", json_type_object, &format, err))
        return false;
    span type = json_text(json_get(format, "type"));
    bool wants_json = span_is(type, "json_object") || span_is(type, "json_schema"), strict = true;
    if (type.size && !wants_json && !span_is(type, "text"))
        return fail(err, "'response_format' must have the type text, json_object or json_schema, not '%.*s'",
                    SPAN_ARGS(type));
    /* Chat Completions wraps the schema once more than the other protocols do. */
    json_object *holder =
        json_get(json_get(format, "json_schema"), "schema") ? json_get(format, "json_schema") : format;
    if (wants_json && json_get(holder, "schema"))
        schema = json_get(holder, "schema");
    if (!schema)
        return !wants_json || compile_own(r, ANY_OBJECT, &r->document, err);
    if (!is_schema(schema))
        return fail(err, "the reply's JSON schema must be an object");
    if (!field_bool(holder, "strict", &strict, err))
        return false;
    if (!schema_compile(&r->schemas, schema, strict ? SCHEMA_EXACT : SCHEMA_BEST_EFFORT, &r->document, err))
        return fail(err, "the reply's JSON schema %s", err->message);
    return schema_variants_of(&r->schemas, r->document).count ||
           fail(err, "no value fits the reply's JSON schema");
}

/* Whether some call can fit the node. The error goes on from "the schema". */
static bool check_arguments(const schema_set *set, int node, error *err)
{
    schema_range variants = schema_variants_of(set, node);
    bool has_object = false;
    for (int i = 0; i < variants.count; i++) {
        const schema_variant *v = schema_variant_at(set, schema_link(set, variants, i));
        has_object |= v->kind == KIND_OBJECT;
        for (int p = 0; p < v->properties.count; p++) {
            span name = schema_property_name(set, schema_property_at(set, v, p));
            if (!markup_can_be_key(name))
                return fail(err, "has a name in 'properties' that a call cannot spell: '%.*s'",
                            SPAN_ARGS(name));
        }
    }
    return has_object || fail(err, "has a 'type', a 'required' or another keyword that no arguments can fit");
}

static bool compile_arguments(reply_rules *r, declared_tool *tool, schema_mode mode, error *err)
{
    if (!tool->schema)
        return compile_own(r, EMPTY_OBJECT, &tool->arguments, err);
    return (is_schema(tool->schema) || fail(err, "must be an object")) &&
           schema_compile(&r->schemas, tool->schema, mode, &tool->arguments, err) &&
           check_arguments(&r->schemas, tool->arguments, err);
}

/* A strict tool's arguments are enforced. So are any others in a forced call, as far as can be: such a tool
 * never fails the request, and comes last, so that it cannot spend what a strict one needs of the budget. */
static bool compile_tools(reply_rules *r, error *err)
{
    declared_tool *first = BUFFER_ITEMS(&r->tools, declared_tool);
    int count = BUFFER_COUNT(&r->tools, declared_tool), unchecked = NO_SCHEMA;
    for (int i = 0; i < count; i++)
        if (first[i].is_allowed && first[i].is_strict && !compile_arguments(r, &first[i], SCHEMA_EXACT, err))
            return fail(err, "the schema of the strict tool '%.*s' %s", SPAN_ARGS(first[i].name),
                        err->message);
    for (int i = 0; i < count && r->must_call; i++) {
        if (!first[i].is_allowed || first[i].is_strict ||
            compile_arguments(r, &first[i], SCHEMA_BEST_EFFORT, err))
            continue;
        if (unchecked == NO_SCHEMA && !compile_own(r, ANY_OBJECT, &unchecked, err))
            return false;
        first[i].arguments = unchecked;
    }
    return no_shortage(err);
}

/* Fills in the names of the tools that may be called, unless all may. */
static bool read_choice(reply_rules *r, json_object *choice, digest_table *allowed, bool *allows_all,
                        error *err)
{
    json_object *subset = json_get(choice, "allowed_tools"), *listed = json_get(subset, "tools");
    span word = json_text(subset ? json_get(subset, "mode") : choice), named = tool_name(choice);
    *allows_all = !named.size && !listed;
    if (named.size)
        table_put(allowed, string_digest(named), 0);
    for (size_t i = 0; i < json_length(listed); i++)
        table_put(allowed, string_digest(tool_name(json_at(listed, i))), 0);
    r->must_call = named.size || span_is(word, "required") || span_is(word, "any");
    r->one_call |= named.size > 0;
    return !choice || r->must_call || span_is(word, "auto") || span_is(word, "none") ||
           fail(err, "'tool_choice' must be \"auto\", \"none\", \"required\" or a named function");
}

static bool read_tools(reply_rules *r, json_object *choice, json_object *tools, error *err)
{
    digest_table allowed = {0};
    bool allows_all, allows_any = false, ok = read_choice(r, choice, &allowed, &allows_all, err);
    for (size_t i = 0; ok && i < json_length(tools); i++) {
        json_object *given = json_at(tools, i);
        declared_tool tool = {span_trim(tool_name(given)), tool_schema(given), NO_SCHEMA};
        tool.is_strict = json_object_get_boolean(json_get(json_get(given, "function"), "strict"));
        tool.is_allowed = allows_all || table_get(&allowed, string_digest(tool.name)) != NOT_IN_TABLE;
        allows_any |= tool.is_allowed && tool.name.size;
        if (tool.name.size)
            buffer_append(&r->tools, &tool, sizeof tool);
    }
    table_free(&allowed);
    r->calls_others = tools && allows_all && !r->must_call;
    if (!ok || !r->must_call || allows_any)
        return ok;
    return tool_name(choice).size ? fail(err, "'tool_choice' names '%.*s', which is not in 'tools'",
                                         SPAN_ARGS(tool_name(choice)))
                                  : fail(err, "'tool_choice' requires a call, but 'tools' offers none");
}

bool rules_read(reply_rules *r, json_object *body, json_object *tools, error *err)
{
    bool parallel = true;
    *r = (reply_rules){.document = NO_SCHEMA, .schemas = EMPTY_SCHEMA_SET};
    if (!field_bool(body, "parallel_tool_calls", &parallel, err))
        return false;
    r->one_call = !parallel;
    return read_document(r, body, err) && read_tools(r, json_get(body, "tool_choice"), tools, err) &&
           compile_tools(r, err);
}

void rules_free(reply_rules *r)
{
    buffer_free(&r->tools);
    buffer_free(&r->repeated);
    schema_set_free(&r->schemas);
}

markup_options rules_markup(const reply_rules *r, bool loose)
{
    return (markup_options){BUFFER_ITEMS(&r->tools, declared_tool), BUFFER_COUNT(&r->tools, declared_tool),
                            loose, r->document != NO_SCHEMA};
}
