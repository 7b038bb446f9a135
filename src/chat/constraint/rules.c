/* rules.c - checking a request's tool choice, and compiling its schemas into one set.
 *
 * The schemas share a budget, and are compiled in order of need: the document's, the strict tools', and last
 * those of other tools in a forced call. */
#include "chat/constraint/rules.h"

#include "base/shortage.h"
#include "chat/schema/value.h"

static const char ANY_OBJECT[] = "{\"type\": \"object\"}";
static const char EMPTY_OBJECT[] = "{\"type\": \"object\", \"additionalProperties\": false}";

void demands_allow_tool(reply_demands *d, span name)
{
    d->is_limited = true;
    table_put(&d->allowed, string_digest(name), 0);
}

void demands_force_tool(reply_demands *d, span name)
{
    demands_allow_tool(d, name);
    buffer_add(&d->forced, name);
    d->calls = CALLS_REQUIRED;
    d->one_call = true;
}

void demands_forget_format(reply_demands *d)
{
    d->wants_json = false;
    d->schema = NULL;
}

void demands_free(reply_demands *d)
{
    table_free(&d->allowed);
    buffer_free(&d->forced);
}

/* Compiles one of the schemas above. They get a budget of their own, so they compile whatever the client's
 * have spent. */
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

static bool compile_document(reply_rules *r, const reply_demands *d, error *err)
{
    schema_mode mode = d->is_best_effort ? SCHEMA_BEST_EFFORT : SCHEMA_EXACT;
    if (!d->schema)
        return !d->wants_json || compile_own(r, ANY_OBJECT, &r->document, err);
    if (!is_schema(d->schema))
        return fail(err, "%s: the reply's JSON schema must be an object", d->schema_field);
    if (!schema_compile(&r->schemas, d->schema, mode, &r->document, err))
        return fail(err, "%s: the reply's JSON schema %s", d->schema_field, err->message);
    return schema_variants_of(&r->schemas, r->document).count ||
           fail(err, "%s: no value fits the reply's JSON schema", d->schema_field);
}

/* Whether some call can fit the node. An error's message completes a sentence that starts "the schema". */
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

/* Fills r->tools, and returns whether any of them may be called. */
static bool declare_tools(reply_rules *r, const reply_demands *d, const toolbox *tools)
{
    bool allows_any = false;
    for (int i = 0; i < toolbox_count(tools); i++) {
        const offered_tool *given = toolbox_at(tools, i);
        declared_tool tool = {span_trim(tool_name(given->definition)), tool_schema(given->definition),
                              NO_SCHEMA};
        tool.is_strict = json_object_get_boolean(json_get(json_get(given->definition, "function"), "strict"));
        tool.is_allowed =
            !given->is_withdrawn &&
            (!d->is_limited || table_get(&d->allowed, string_digest(tool.name)) != NOT_IN_TABLE);
        allows_any |= tool.is_allowed && tool.name.size;
        if (tool.name.size)
            buffer_append(&r->tools, &tool, sizeof tool);
    }
    return allows_any;
}

/* Refuses a request whose tools, or whose tool_choice, leave nothing that can be called. Hosted tools, such
 * as a web search, are not dropped in silence: a model that is asked to search, and cannot, makes the results
 * up. */
static bool check_choice(const reply_demands *d, const toolbox *tools, bool allows_any, error *err)
{
    if (allows_any)
        return true;
    if (tools->hosted.size && !toolbox_count(tools))
        return fail(err, "'tools' has only hosted tools, such as '%.*s', and this server runs none",
                    SPAN_ARGS(tools->hosted));
    if (tools->hosted.size && d->allowed.count && !d->forced.size)
        return fail(err, "'tool_choice' allows only tools that are hosted or not in 'tools'");
    if (d->calls == CALLS_AUTO)
        return true;
    if (!d->forced.size)
        return fail(err, "'tool_choice' requires a call, but 'tools' offers none");
    return fail(err, "'tool_choice' names '%.*s', which is not in 'tools'%s",
                SPAN_ARGS(buffer_span(&d->forced)),
                tools->hosted.size ? ", or is a hosted tool, and this server runs none" : "");
}

bool rules_make(reply_rules *r, const reply_demands *d, const toolbox *tools, error *err)
{
    *r = (reply_rules){.must_call = d->calls == CALLS_REQUIRED,
                       .one_call = d->one_call,
                       .document = NO_SCHEMA,
                       .schemas = EMPTY_SCHEMA_SET};
    if (!compile_document(r, d, err))
        return false;
    if (d->calls == CALLS_NONE) {
        r->bars_calls = toolbox_count(tools) > 0;
        return true;
    }
    r->calls_others = toolbox_count(tools) && !d->is_limited && !r->must_call;
    return check_choice(d, tools, declare_tools(r, d, tools), err) && compile_tools(r, err);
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
