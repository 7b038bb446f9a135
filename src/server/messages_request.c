/* Anthropic's Messages requests. */
#include "chat/fields.h"
#include "server/translation.h"

#include <ctype.h>

#define BILLING_PREFIX "x-anthropic-billing-header:"

static span type_of(json_object *object)
{
    return json_text(json_get(object, "type"));
}

/* Claude Code starts with a line that differs for each conversation, and would spoil reuse between them. */
static span without_billing(span text)
{
    if (!span_starts_with(text, span_of(BILLING_PREFIX)))
        return text;
    for (text = span_from(text, strlen(BILLING_PREFIX));;) {
        text = span_trim_left(text);
        size_t key = 0, end;
        while (key < text.size &&
               (isalnum((unsigned char)text.data[key]) || text.data[key] == '_' || text.data[key] == '-'))
            key++;
        if (key == 0 || key == text.size || text.data[key] != '=')
            return text;
        for (end = key; end < text.size && text.data[end] != ';' && !isspace((unsigned char)text.data[end]);)
            end++;
        text = span_from(text, end + (end < text.size && text.data[end] == ';'));
    }
}

static void add_system(json_object *chat, json_object *given)
{
    json_object *parts = NULL;
    for (size_t i = 0; i < (json_text(given).size ? 1 : json_length(given)); i++) {
        span text =
            without_billing(json_text(json_length(given) ? json_get(json_at(given, i), "text") : given));
        if (text.size && !parts)
            parts = json_put_array(translation_add_message(chat, "system"), "content");
        if (text.size)
            json_put_text(json_push_object(parts), "text", text);
    }
}

static void add_assistant(json_object *chat, json_object *content)
{
    json_object *turn = translation_assistant(chat);
    translation_append(turn, "content", json_text(content));
    for (size_t i = 0; i < json_length(content); i++) {
        json_object *part = json_at(content, i);
        if (span_is(type_of(part), "thinking"))
            translation_append(turn, "reasoning_content", json_text(json_get(part, "thinking")));
        else if (span_is(type_of(part), "tool_use"))
            translation_add_call(turn, json_get(part, "id"), json_text(json_get(part, "name")),
                                 json_object_get(json_get(part, "input")));
        else
            translation_append(turn, "content", json_text(json_get(part, "text")));
    }
}

/* Results and text keep their order. */
static void add_user(json_object *chat, json_object *content)
{
    json_object *parts = NULL;
    if (json_length(content) == 0)
        json_put(translation_add_message(chat, "user"), "content", json_object_get(content));
    for (size_t i = 0; i < json_length(content); i++) {
        json_object *part = json_at(content, i), *source = json_get(part, "source");
        if (span_is(type_of(part), "tool_result")) {
            json_share(translation_add_message(chat, "tool"), "content", part, "content");
            parts = NULL;
            continue;
        }
        parts = parts ? parts : json_put_array(translation_add_message(chat, "user"), "content");
        if (span_is(type_of(source), "text"))
            json_share(json_push_object(parts), "text", source, "data");
        else
            json_push(parts, json_object_get(part));
    }
}

static bool add_messages(json_object *chat, json_object *messages, error *err)
{
    if (json_length(messages) == 0)
        return fail(err, "'messages' must be an array of at least one message");
    for (size_t i = 0; i < json_length(messages); i++) {
        json_object *content = json_get(json_at(messages, i), "content");
        span speaker = json_text(json_get(json_at(messages, i), "role"));
        if (content && !json_object_is_type(content, json_type_string) &&
            !json_object_is_type(content, json_type_array))
            return fail(err, "messages[%zu]: 'content' must be a string or an array of blocks", i);
        if (span_is(speaker, "system"))
            add_system(chat, content);
        else if (span_is(speaker, "assistant"))
            add_assistant(chat, content);
        else if (span_is(speaker, "user"))
            add_user(chat, content);
        else
            return fail(err, "messages[%zu]: 'role' must be user, assistant or system, not '%.*s'", i,
                        SPAN_ARGS(speaker));
    }
    return true;
}

static void add_tools(json_object *chat, json_object *tools, json_object *chosen)
{
    for (size_t i = 0; i < json_length(tools); i++) {
        json_object *tool = json_at(tools, i);
        if (type_of(tool).size && !json_get(tool, "input_schema")) /* one that Anthropic would run */
            continue;
        json_object *function = translation_add_tool(chat, json_text(json_get(tool, "name")));
        json_share(function, "description", tool, "description");
        json_share(function, "parameters", tool, "input_schema");
        json_share(function, "strict", tool, "strict");
    }
    if (span_is(type_of(chosen), "tool"))
        translation_choose_tool(chat, json_text(json_get(chosen, "name")));
    else
        json_share(chat, "tool_choice", chosen, "type");
    if (json_object_get_boolean(json_get(chosen, "disable_parallel_tool_use")))
        json_put_bool(chat, "parallel_tool_calls", false);
}

json_object *translate_messages(json_object *body, error *err)
{
    json_object *chat = translation_start(body), *tools = NULL, *chosen = NULL, *thinking = NULL;
    add_system(chat, json_get(body, "system"));
    if (!field_of_type(body, "tools", json_type_array, &tools, err) ||
        !field_of_type(body, "tool_choice", json_type_object, &chosen, err) ||
        !field_of_type(body, "thinking", json_type_object, &thinking, err) ||
        !add_messages(chat, json_get(body, "messages"), err)) {
        json_object_put(chat);
        return NULL;
    }
    add_tools(chat, tools, chosen);
    json_share(chat, "max_tokens", body, "max_tokens");
    json_share(chat, "stop", body, "stop_sequences");
    json_share(chat, "response_format", body, "output_format");
    json_share(chat, "response_format", json_get(body, "output_config"), "format");
    json_share(chat, "thinking_budget_tokens", thinking, "budget_tokens");
    if (span_is(type_of(thinking), "enabled") || span_is(type_of(thinking), "disabled"))
        json_put_bool(chat, "enable_thinking", span_is(type_of(thinking), "enabled"));
    return chat;
}
