#include "server/translation.h"

#include "base/numbers.h"

json_object *translation_start(json_object *body)
{
    static const char *const ALIKE[] = {"temperature",
                                        "top_p",
                                        "top_k",
                                        "min_p",
                                        "seed",
                                        "repeat_penalty",
                                        "presence_penalty",
                                        "frequency_penalty",
                                        "parallel_tool_calls",
                                        "chat_template_kwargs",
                                        "cache_prompt",
                                        "id_slot",
                                        "ignore_eos",
                                        "guards",
                                        "grammar",
                                        "thinking_budget_tokens"};
    json_object *chat = json_new_object();
    json_put_array(chat, "messages");
    json_put_array(chat, "tools");
    json_put_string(chat, "reasoning_format", "deepseek");
    for (int i = 0; i < COUNT_OF(ALIKE); i++)
        json_share(chat, ALIKE[i], body, ALIKE[i]);
    return chat;
}

json_object *translation_add_message(json_object *chat, const char *speaker)
{
    json_object *added = json_push_object(json_get(chat, "messages"));
    json_put_string(added, "role", speaker);
    return added;
}

json_object *translation_assistant(json_object *chat)
{
    json_object *messages = json_get(chat, "messages"), *last = json_at(messages, json_length(messages) - 1);
    return span_is(json_text(json_get(last, "role")), "assistant")
               ? last
               : translation_add_message(chat, "assistant");
}

void translation_append(json_object *object, const char *key, span text)
{
    buffer joined = {0};
    buffer_add(&joined, json_text(json_get(object, key)));
    buffer_add(&joined, text);
    json_put_text(object, key, buffer_span(&joined));
    buffer_free(&joined);
}

void translation_add_call(json_object *turn, json_object *id, span name, json_object *arguments)
{
    json_object *calls = json_get(turn, "tool_calls"),
                *call = json_push_object(calls ? calls : json_put_array(turn, "tool_calls"));
    json_put(call, "id", json_object_get(id));
    json_object *function = json_put_object(call, "function");
    json_put_text(function, "name", name);
    json_put(function, "arguments", arguments);
}

json_object *translation_add_tool(json_object *chat, span name)
{
    json_object *tool = json_push_object(json_get(chat, "tools"));
    json_put_string(tool, "type", "function");
    json_object *function = json_put_object(tool, "function");
    json_put_text(function, "name", name);
    return function;
}

void translation_choose_tool(json_object *chat, span name)
{
    json_put_text(json_put_object(json_put_object(chat, "tool_choice"), "function"), "name", name);
}
