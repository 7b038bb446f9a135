/* chat_completions.c - OpenAI's Chat Completions and plain completions, with llama-server's additions.
 *
 * The template was written for Chat Completions, so each message becomes one of the conversation's, and tools
 * are printed as they came. readers.h declares these. */
#include "base/numbers.h"
#include "chat/readers/responses.h"

static bool read_calls(message *m, json_object *source, error *err)
{
    json_object *calls = NULL;
    if (!field_of_type(source, "tool_calls", json_type_array, &calls, err) ||
        !refuse_field(source, "function_call", "use 'tool_calls'", err))
        return false;
    for (size_t i = 0; i < json_length(calls); i++) {
        json_object *call = json_at(calls, i), *function = json_get(call, "function");
        if (!json_object_is_type(function, json_type_object))
            return fail(err, "tool_calls[%zu] has no 'function' object", i);
        message_add_call(m, text_in(call, "id"), text_in(function, "name"), json_get(function, "arguments"));
    }
    return true;
}

/* Some clients send both "reasoning" and "reasoning_content", and one of them empty. */
static span reasoning_of(json_object *source)
{
    return text_in(source, text_in(source, "reasoning").size ? "reasoning" : "reasoning_content");
}

static bool read_message(request *r, json_object *source, error *err)
{
    role speaker;
    if (!json_object_is_type(source, json_type_object))
        return fail(err, "a message must be an object");
    if (!read_role(source, &speaker, err) || !add_message(&r->conversation, speaker, source, "content", err))
        return false;
    message *m = conversation_last(&r->conversation, speaker);
    m->answers = text_in(source, "tool_call_id");
    if (speaker != ROLE_ASSISTANT)
        return true;
    if (!m->reasoning.size) /* otherwise a part of the content has given it already */
        buffer_add(&m->reasoning, reasoning_of(source));
    if (text_in(source, "refusal").size)
        buffer_add(message_next_part(m, "\n"), text_in(source, "refusal"));
    if (r->reasoning_place != REASONING_APART) /* our replies then have it in the content, between tags */
        message_split_reasoning(m, false);
    return read_calls(m, source, err);
}

static bool read_messages(request *r, json_object *messages, error *err)
{
    if (json_length(messages) == 0)
        return fail(err, "'messages' must be an array of at least one message");
    for (size_t i = 0; i < json_length(messages); i++)
        if (!read_message(r, json_at(messages, i), err))
            return fail_at(err, "messages", i);
    return true;
}

/* The template prints the client's own objects. */
bool read_chat_tools(toolbox *t, json_object *tools, error *err)
{
    for (size_t i = 0; i < json_length(tools); i++) {
        json_object *tool = json_at(tools, i);
        span type = type_of(tool);
        if (!json_object_is_type(tool, json_type_object))
            return fail(err, "tools[%zu] must be an object", i);
        if (!type.size || span_is(type, "function") || tool_name(tool).size)
            toolbox_list(t, toolbox_add(t, (offered_tool){.definition = json_object_get(tool)}));
        else if (is_hosted_by_openai(tool))
            toolbox_leave_out(t, type);
        else
            return fail(err, "tools[%zu]: the type '%.*s' is not supported here; use 'function'", i,
                        SPAN_ARGS(type));
    }
    return true;
}

static bool read_choice(reply_demands *d, json_object *choice, error *err)
{
    json_object *subset = json_get(choice, "allowed_tools"), *listed = json_get(subset, "tools");
    if (tool_name(choice).size) {
        demands_force_tool(d, tool_name(choice));
        return true;
    }
    d->is_limited = listed != NULL;
    for (size_t i = 0; i < json_length(listed); i++)
        demands_allow_tool(d, tool_name(json_at(listed, i)));
    return read_call_mode(d, subset ? json_get(subset, "mode") : choice, err);
}

/* "logprobs" is a switch in a chat, and a count in a completion. */
static bool read_logprobs(request *r, json_object *body, error *err)
{
    bool is_count = json_object_is_type(json_get(body, "logprobs"), json_type_int), wanted = is_count;
    int count = 0, probabilities = 0;
    bool ok = is_count ? field_integer(body, "logprobs", 0, &count, err)
                       : field_bool(body, "logprobs", &wanted, err);
    if (!ok || !field_integer(body, "top_logprobs", 0, &count, err) ||
        !field_integer(body, "n_probs", 0, &probabilities, err) ||
        !field_bool(body, "post_sampling_probs", &r->logprobs_of_draw, err))
        return false;
    r->alternatives = wanted || probabilities ? max_int(count, probabilities) : NO_LOGPROBS;
    return r->alternatives <= MAX_ALTERNATIVES ||
           fail(err, "'top_logprobs' and 'n_probs' can be at most %d", MAX_ALTERNATIVES);
}

/* What a chat and a plain completion have in common. Of the spellings of the limit, the one read
 * last wins. */
static bool read_limits_and_form(request *r, json_object *body, error *err)
{
    if (json_get(body, "json_schema")) {
        r->demands.schema = json_get(body, "json_schema");
        r->demands.schema_field = "json_schema";
    }
    return read_stop(r, body, "stop", err) && read_logprobs(r, body, err) &&
           field_integer(body, "n_predict", NO_LIMIT, &r->max_tokens, err) &&
           field_integer(body, "max_tokens", NO_LIMIT, &r->max_tokens, err) &&
           field_integer(body, "max_completion_tokens", NO_LIMIT, &r->max_tokens, err) &&
           read_format(&r->demands, json_get(body, "response_format"), "response_format", err);
}

bool read_completion_request(request *r, json_object *body, error *err)
{
    r->raw = true;
    return read_limits_and_form(r, body, err);
}

static bool read_ending(request *r, json_object *body, error *err)
{
    bool opens = true;
    if (!field_bool(body, "add_generation_prompt", &opens, err) ||
        !field_bool(body, "continue_final_message", &r->may_continue, err))
        return false;
    r->is_closed = !opens && !json_object_get_boolean(json_get(body, "continue_final_message"));
    return true;
}

static void read_reasoning_place(request *r, json_object *body)
{
    reasoning_place place; /* other servers give this field other values, which mean nothing here */
    if (reasoning_place_named(text_in(body, "reasoning_format"), &place, &(error){0}))
        r->reasoning_place = place;
}

bool read_chat_request(request *r, json_object *body, error *err)
{
    json_object *tools = NULL;
    read_reasoning_place(r, body);
    return read_limits_and_form(r, body, err) && read_messages(r, json_get(body, "messages"), err) &&
           refuse_field(body, "functions", "use 'tools'", err) &&
           refuse_field(body, "web_search_options", "this server runs no tools", err) &&
           field_of_type(body, "tools", json_type_array, &tools, err) &&
           read_chat_tools(&r->conversation.tools, tools, err) &&
           read_choice(&r->demands, json_get(body, "tool_choice"), err) &&
           read_parallel_calls(&r->demands, body, err) && read_effort(r, body, "reasoning_effort", err) &&
           read_ending(r, body, err);
}
