/* shared.c - the settings that several protocols have. content.c has the parts of messages. */
#include "chat/readers/shared.h"

#include <ctype.h>

#define MAX_STOP_BYTES 1024
#define MAX_TOOLS 32768
#define MAX_BUILT_IN_TOOLS 1024

bool is_version_of(span type, const char *words)
{
    span stem = type;
    while (stem.size && (isdigit((unsigned char)stem.data[stem.size - 1]) || stem.data[stem.size - 1] == '_'))
        stem.size--;
    size_t date = span_find(span_from(type, stem.size), span_of("_20"));
    return is_one_of(type, words) ||
           (date != SPAN_NOT_FOUND && is_one_of(span_head(type, stem.size + date), words));
}

bool read_role(json_object *holder, role *out, error *err)
{
    static const role ROLES[] = {ROLE_SYSTEM, ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL};
    span name = text_in(holder, "role");
    int index = word_index("system developer user assistant tool", " ", name);
    if (index < 0)
        return fail(err, "'role' must be system, developer, user, assistant or tool, not '%.*s'",
                    SPAN_ARGS(name));
    *out = ROLES[index];
    return true;
}

bool read_format(reply_demands *d, json_object *format, const char *field, error *err)
{
    span type = type_of(format);
    if (format && !json_object_is_type(format, json_type_object))
        return fail(err, "'%s' must be an object", field);
    if (!type.size || span_is(type, "text"))
        return true;
    if (!is_one_of(type, "json_object json_schema"))
        return fail(err, "'%s' must have the type text, json_object or json_schema, not '%.*s'", field,
                    SPAN_ARGS(type));
    /* Chat Completions wraps the schema once more than the other protocols do. */
    json_object *wrapped = json_get(format, "json_schema");
    json_object *holder = json_get(wrapped, "schema") ? wrapped : format;
    bool strict = true;
    d->wants_json = true;
    if (!json_get(holder, "schema"))
        return true;
    if (!field_bool(holder, "strict", &strict, err))
        return fail_in(err, field);
    d->schema = json_get(holder, "schema");
    d->schema_field = field;
    d->is_best_effort = !strict;
    return true;
}

bool read_call_mode(reply_demands *d, json_object *word, error *err)
{
    span mode = json_text(word);
    if (!word || span_is(mode, "auto"))
        d->calls = CALLS_AUTO;
    else if (span_is(mode, "none"))
        d->calls = CALLS_NONE;
    else if (is_one_of(mode, "required any"))
        d->calls = CALLS_REQUIRED;
    else
        return fail(err, "'tool_choice' must be \"auto\", \"none\", \"required\" or a named function");
    return true;
}

bool read_parallel_calls(reply_demands *d, json_object *body, error *err)
{
    bool parallel = true;
    if (!field_bool(body, "parallel_tool_calls", &parallel, err))
        return false;
    d->one_call |= !parallel;
    return true;
}

/* The model has no levels. "minimal" asks for as little as may be, so it leaves the server's choice alone. */
bool read_effort(request *r, json_object *holder, const char *key, error *err)
{
    json_object *effort = NULL;
    if (!field_of_type(holder, key, json_type_string, &effort, err))
        return false;
    if (json_text(effort).size && !span_is(json_text(effort), "minimal"))
        request_set_thinking(r, !span_is(json_text(effort), "none"));
    return true;
}

bool read_stop(request *r, json_object *body, const char *key, error *err)
{
    json_object *stop = json_get(body, key);
    if (!stop)
        return true;
    bool is_list = json_object_is_type(stop, json_type_array);
    size_t count = is_list ? json_length(stop) : 1;
    if (count > PARSER_MAX_STOPS)
        return fail(err, "'%s' has more than %d strings", key, PARSER_MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        json_object *item = is_list ? json_at(stop, i) : stop;
        if (!json_object_is_type(item, json_type_string) || json_text(item).size > MAX_STOP_BYTES)
            return fail(err, "'%s' must be a string or an array of strings, of at most %d bytes each", key,
                        MAX_STOP_BYTES);
    }
    r->stop = stop;
    return true;
}

bool refuse_field(json_object *body, const char *key, const char *instead, error *err)
{
    json_object *value = json_get(body, key);
    bool is_given = json_object_is_type(value, json_type_object) || json_length(value) ||
                    json_text(value).size ||
                    (json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value));
    return !is_given || fail(err, "'%s' is not supported; %s", key, instead);
}

bool count_tool(toolbox *t, bool is_built_in, error *err)
{
    t->read++;
    if (is_built_in)
        t->built_in++;
    return (t->read <= MAX_TOOLS && t->built_in <= MAX_BUILT_IN_TOOLS) ||
           fail(err, "a request can have at most %d tools, %d of them built-in", MAX_TOOLS,
                MAX_BUILT_IN_TOOLS);
}

json_object *built_in_definition(span name, const char *function)
{
    json_object *definition = tool_definition(name), *parsed;
    if (!json_parse(span_of(function), &parsed, &(error){0})) /* the text is ours, so only memory can fail */
        shortage_note();
    json_share(json_get(definition, "function"), "description", parsed, "description");
    json_share(json_get(definition, "function"), "parameters", parsed, "parameters");
    json_object_put(parsed);
    return definition;
}
