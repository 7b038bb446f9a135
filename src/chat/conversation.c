#include "chat/conversation.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/fields.h"

#include <stdlib.h>

static bool read_role(message *m, json_object *source, error *err)
{
    static const struct {
        const char *name;
        role role;
    } ROLES[] = {{"system", ROLE_SYSTEM},
                 {"developer", ROLE_SYSTEM},
                 {"user", ROLE_USER},
                 {"assistant", ROLE_ASSISTANT},
                 {"tool", ROLE_TOOL}};
    span name = json_text(json_get(source, "role"));
    for (int i = 0; i < COUNT_OF(ROLES); i++)
        if (span_is(name, ROLES[i].name)) {
            m->role = ROLES[i].role;
            return true;
        }
    return fail(err, "'role' must be system, developer, user, assistant or tool, not '%.*s'",
                SPAN_ARGS(name));
}

static bool read_content(buffer *out, json_object *content, error *err)
{
    if (!json_object_is_type(content, json_type_array)) {
        buffer_add(out, json_text(content));
        return !content || json_object_is_type(content, json_type_string) ||
               fail(err, "'content' must be a string, an array of parts or null");
    }
    for (size_t i = 0; i < json_length(content); i++) {
        json_object *part = json_at(content, i), *text = json_get(part, "text");
        span type = json_text(json_get(part, "type"));
        buffer_puts(out, i ? "\n" : "");
        if (json_object_is_type(text, json_type_string))
            buffer_add(out, json_text(text));
        else if (type.size &&
                 !span_contains(type, "text")) /* a refusal would recur for the rest of the conversation */
            buffer_printf(out, "[%s left out: this model reads only text]",
                          span_contains(type, "image") ? "An image is" : "An attachment is");
        else
            return fail(err, "content part %zu has no 'text'", i);
    }
    return true;
}

/* A cut-off reply leaves broken arguments in the history for good, so they must not fail a request. They are
 * shown to the model as they are, under one key. */
static json_object *read_arguments(json_object *given)
{
    json_object *parsed = NULL;
    error ignored;
    if (json_object_is_type(given, json_type_object))
        return json_object_get(given);
    if (json_parse(json_text(given), &parsed, &ignored) && json_object_is_type(parsed, json_type_object))
        return parsed;
    json_object_put(parsed);
    parsed = json_new_object();
    if (span_trim(json_text(given)).size)
        json_put(parsed, "arguments", json_object_get(given));
    return parsed;
}

static bool read_calls(message *m, json_object *source, error *err)
{
    json_object *calls = NULL;
    if (!field_of_type(source, "tool_calls", json_type_array, &calls, err))
        return false;
    m->calls = json_length(calls) ? json_new_array() : NULL;
    for (size_t i = 0; i < json_length(calls); i++) {
        json_object *function = json_get(json_object_array_get_idx(calls, i), "function");
        if (!json_object_is_type(function, json_type_object))
            return fail(err, "tool_calls[%zu] has no 'function' object", i);
        json_object *call = json_push(m->calls, json_new_object());
        json_share(call, "id", json_at(calls, i), "id");
        json_put_text(call, "name", json_text(json_get(function, "name")));
        if (!json_put(call, "arguments", read_arguments(json_get(function, "arguments"))))
            return out_of_memory(err);
    }
    return true;
}

static bool read_message(message *m, json_object *source, error *err)
{
    if (!json_object_is_type(source, json_type_object))
        return fail(err, "a message must be an object");
    if (!read_role(m, source, err) || !read_content(&m->content, json_get(source, "content"), err))
        return false;
    if (m->role == ROLE_ASSISTANT) {
        json_object *reasoning = json_get(source, "reasoning");
        if (!json_object_is_type(reasoning, json_type_string))
            reasoning = json_get(source, "reasoning_content");
        buffer_add(&m->reasoning, json_text(reasoning));
        if (!read_calls(m, source, err))
            return false;
    }
    return !(m->content.failed || m->reasoning.failed) || out_of_memory(err);
}

bool conversation_read(conversation *c, json_object *body, error *err)
{
    json_object *messages = json_get(body, "messages"), *tools = NULL;
    if (json_length(messages) == 0)
        return fail(err, "'messages' must be an array of at least one message");
    if (!field_of_type(body, "tools", json_type_array, &tools, err))
        return false;
    for (size_t i = 0; i < json_length(tools); i++)
        if (!json_object_is_type(json_object_array_get_idx(tools, i), json_type_object))
            return fail(err, "tools[%zu] must be an object", i);
    c->tools = json_length(tools) ? json_object_get(tools) : NULL;

    c->messages = calloc(json_length(messages), sizeof *c->messages);
    if (!c->messages)
        return out_of_memory(err);
    c->count = json_length(messages);
    for (size_t i = 0; i < c->count; i++)
        if (!read_message(&c->messages[i], json_object_array_get_idx(messages, i), err))
            return fail(err, "messages[%zu]: %s", i, err->message);
    return true;
}

void conversation_free(conversation *c)
{
    for (size_t i = 0; i < c->count; i++) {
        buffer_free(&c->messages[i].content);
        buffer_free(&c->messages[i].reasoning);
        buffer_free(&c->messages[i].exact.tokens);
        buffer_free(&c->messages[i].exact.text);
        json_object_put(c->messages[i].calls);
    }
    free(c->messages);
    json_object_put(c->tools);
    *c = (conversation){0};
}

void conversation_split_reasoning(conversation *c)
{
    span open = span_of("<think>"), close = span_of("</think>");
    for (message *m = c->messages; m < c->messages + c->count; m++) {
        span content = buffer_span(&m->content);
        size_t end = span_find(content, close);
        if (m->role != ROLE_ASSISTANT || !span_starts_with(content, open) || end == SPAN_NOT_FOUND)
            continue;
        buffer_truncate(&m->reasoning, 0);
        buffer_add(&m->reasoning, span_from(span_head(content, end), open.size));
        buffer_drop_front(&m->content, end + close.size);
    }
}

json_object *tool_named(json_object *tools, span name)
{
    for (size_t i = 0; i < json_length(tools); i++)
        if (span_equal(tool_name(json_at(tools, i)), name))
            return json_at(tools, i);
    return NULL;
}

span tool_name(json_object *tool)
{
    return json_text(json_get(json_get(tool, "function"), "name"));
}

json_object *tool_schema(json_object *tool)
{
    return json_get(json_get(tool, "function"), "parameters");
}
