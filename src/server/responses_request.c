/* OpenAI's Responses requests. */
#include "chat/fields.h"
#include "server/translation.h"

static bool has_type(json_object *object, const char *type)
{
    return span_is(json_text(json_get(object, "type")), type);
}

/* The model sees one flat list of tools. */
static void flat_name(buffer *out, span space, span name)
{
    buffer_add(out, space);
    buffer_puts(out, space.size && !span_ends_with(space, span_of("_")) ? "__" : "");
    buffer_add(out, name);
}

static void describe_custom(json_object *function, json_object *tool)
{
    json_object *grammar = json_get(json_get(tool, "format"), "definition");
    json_object *parameters = json_put_object(function, "parameters");
    json_put_string(parameters, "type", "object");
    json_object *input = json_put_object(json_put_object(parameters, "properties"), CUSTOM_INPUT);
    json_put_string(input, "type", "string");
    json_put_string(input, "description",
                    grammar ? "The tool's whole input, as plain text in this grammar:\n"
                            : "The tool's whole input, as plain text");
    translation_append(input, "description", json_text(grammar));
    json_push(json_put_array(parameters, "required"), json_new_string(CUSTOM_INPUT));
}

/* Tools that OpenAI would run are left out. */
static void add_tools(json_object *chat, json_object *tools, json_object *space, json_object *origins)
{
    for (size_t i = 0; i < json_length(tools); i++) {
        json_object *tool = json_at(tools, i);
        if (has_type(tool, "namespace") && !space)
            add_tools(chat, json_get(tool, "tools"), tool, origins);
        if (!has_type(tool, "function") && !has_type(tool, "custom"))
            continue;
        buffer name = {0};
        flat_name(&name, json_text(json_get(space, "name")), json_text(json_get(tool, "name")));
        json_object *function = translation_add_tool(chat, buffer_span(&name)),
                    *origin = json_put_object(origins, buffer_span(&name).data);
        buffer_free(&name);
        json_share(origin, "name", tool, "name");
        json_share(origin, "namespace", space, "name");
        json_share(function, "description", tool, "description");
        if (has_type(tool, "custom")) {
            json_put_bool(origin, "custom", true);
            describe_custom(function, tool);
        } else {
            json_share(function, "parameters", tool, "parameters");
        }
        if (json_object_get_boolean(json_get(tool, "strict")))
            json_put_bool(function, "strict", true);
    }
}

static void append_texts(json_object *turn, const char *key, json_object *content)
{
    translation_append(turn, key, json_text(content));
    for (size_t i = 0; i < json_length(content); i++)
        translation_append(turn, key, json_text(json_get(json_at(content, i), "text")));
}

static void add_call(json_object *chat, json_object *item)
{
    buffer name = {0};
    bool custom = has_type(item, "custom_tool_call");
    json_object *arguments = custom ? json_new_object() : json_object_get(json_get(item, "arguments"));
    if (custom)
        json_share(arguments, CUSTOM_INPUT, item, "input");
    flat_name(&name, json_text(json_get(item, "namespace")), json_text(json_get(item, "name")));
    translation_add_call(translation_assistant(chat), json_get(item, "call_id"), buffer_span(&name),
                         arguments);
    buffer_free(&name);
}

/* Instructions that come before anything else join into the one system text, which the tools follow. */
static void add_message(json_object *chat, json_object *item)
{
    json_object *messages = json_get(chat, "messages"), *first = json_at(messages, 0),
                *content = json_get(item, "content");
    span speaker = json_text(json_get(item, "role"));
    bool instructs = span_is(speaker, "system") || span_is(speaker, "developer");
    if (span_is(speaker, "assistant")) {
        append_texts(translation_assistant(chat), "content", content);
    } else if (instructs && json_length(messages) == 1 && json_get(first, "instructions")) {
        for (size_t i = 0; i < json_length(content) + (json_length(content) == 0); i++) {
            translation_append(first, "content", span_of("\n\n"));
            translation_append(
                first, "content",
                json_text(json_length(content) ? json_get(json_at(content, i), "text") : content));
        }
    } else {
        json_share(translation_add_message(chat, speaker.data), "content", item, "content");
    }
}

/* Items of other types belong to tools that are left out. */
static bool add_item(json_object *chat, json_object *item, error *err)
{
    if (!json_object_is_type(item, json_type_object))
        return fail(err, "an item must be an object");
    if (has_type(item, "item_reference"))
        return fail(err, "no items are stored here; send each one whole");
    if (has_type(item, "reasoning"))
        append_texts(translation_assistant(chat), "reasoning_content",
                     json_get(item, json_length(json_get(item, "content")) ? "content" : "summary"));
    else if (has_type(item, "function_call") || has_type(item, "custom_tool_call"))
        add_call(chat, item);
    else if (has_type(item, "function_call_output") || has_type(item, "custom_tool_call_output"))
        json_share(translation_add_message(chat, "tool"), "content", item, "output");
    else if (has_type(item, "message") || !json_get(item, "type"))
        add_message(chat, item);
    return true;
}

static bool add_input(json_object *chat, json_object *body, error *err)
{
    json_object *input = json_get(body, "input"), *instructions = NULL;
    if (json_get(body, "previous_response_id") || json_get(body, "conversation"))
        return fail(
            err,
            "'previous_response_id' and 'conversation' are not supported; send the whole history in 'input'");
    if (!field_of_type(body, "instructions", json_type_string, &instructions, err))
        return false;
    if (json_text(instructions).size) {
        json_object *system = translation_add_message(chat, "system");
        json_share(system, "content", body, "instructions");
        json_put_bool(system, "instructions", true);
    }
    if (json_object_is_type(input, json_type_string))
        json_share(translation_add_message(chat, "user"), "content", body, "input");
    else if (json_length(input) == 0)
        return fail(err, "'input' must be a string, or an array of at least one item");
    for (size_t i = 0; i < json_length(input); i++)
        if (!add_item(chat, json_at(input, i), err))
            return fail(err, "input[%zu]: %s", i, err->message);
    return true;
}

static void choose_tools(json_object *chat, json_object *body)
{
    json_object *chosen = json_get(body, "tool_choice"), *listed = json_get(chosen, "tools");
    buffer name = {0};
    flat_name(&name, json_text(json_get(chosen, "namespace")), json_text(json_get(chosen, "name")));
    json_share(chat, "tool_choice", body, "tool_choice");
    if (name.size)
        translation_choose_tool(chat, buffer_span(&name));
    buffer_free(&name);
    if (!has_type(chosen, "allowed_tools"))
        return;
    json_object *subset = json_put_object(json_put_object(chat, "tool_choice"), "allowed_tools"),
                *names = json_put_array(subset, "tools");
    json_share(subset, "mode", chosen, "mode");
    for (size_t i = 0; i < json_length(listed); i++) {
        json_object *tool = json_at(listed, i);
        flat_name(&name, json_text(json_get(tool, "namespace")), json_text(json_get(tool, "name")));
        json_put_text(json_put_object(json_push_object(names), "function"), "name", buffer_span(&name));
        buffer_free(&name);
    }
}

json_object *translate_responses(json_object *body, json_object *origins, error *err)
{
    json_object *chat = translation_start(body), *tools = NULL;
    if (!field_of_type(body, "tools", json_type_array, &tools, err) || !add_input(chat, body, err) ||
        !field_integer(body, "max_output_tokens", -1, &(int){0}, err)) {
        json_object_put(chat);
        return NULL;
    }
    add_tools(chat, tools, NULL, origins);
    choose_tools(chat, body);
    json_put_bool(chat, "continue_final_message", false);
    json_share(chat, "max_tokens", body, "max_output_tokens");
    json_share(chat, "reasoning_effort", json_get(body, "reasoning"), "effort");
    json_share(chat, "response_format", json_get(body, "text"), "format");
    return chat;
}
