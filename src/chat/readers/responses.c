/* responses.c - OpenAI's Responses requests: their items and settings. responses_tools.c has the tools.
 *
 * The input is a flat list of items. The table ITEMS gives each type its reader, which adds to the
 * conversation. readers.h declares the request's reader. */
#include "chat/readers/responses.h"

#include "base/numbers.h"

static const char SUMMARY_REQUEST[] =
    "This conversation is about to be replaced by a summary, from which you will go on with the work. Write "
    "that summary now, and call no tool. Say what the user has asked for, with every constraint; what has "
    "been done and found, with the paths, names and values that are still needed; and what is left to do.";
static const char SUMMARY_INTRODUCTION[] =
    "The conversation so far was replaced by this summary. Go on from it.\n\n";

/* What a hosted tool has left in a history. We never write these. */
static const char HOSTED_ITEMS[] =
    "web_search_call file_search_call code_interpreter_call image_generation_call mcp_call mcp_list_tools "
    "mcp_approval_request mcp_approval_response clock_call clock_call_output";

typedef bool item_reader(request *r, json_object *item, error *err);

static bool has_only_system_text(const conversation *c)
{
    return c->count == 0 || (c->count == 1 && c->messages[0].role == ROLE_SYSTEM);
}

/* Messages. Adjacent reasoning, text and calls of the assistant's are one turn. */

static bool read_message(request *r, json_object *item, error *err)
{
    conversation *c = &r->conversation;
    role speaker;
    if (!read_role(item, &speaker, err))
        return false;
    if (speaker == ROLE_ASSISTANT) {
        message *turn = conversation_assistant(c);
        return turn ? read_content(turn, item, "content", "", err) : out_of_memory(err);
    }
    /* System messages directly after "instructions" join those in the header, ahead of the tools. */
    if (speaker == ROLE_SYSTEM && has_only_system_text(c) && text_in(r->body, "instructions").size)
        return read_content(c->messages, item, "content", "\n\n", err);
    return add_message(c, speaker, item, "content", err);
}

static bool has_any(json_object *texts)
{
    return json_length(texts) || json_text(texts).size;
}

static bool read_reasoning(request *r, json_object *item, error *err)
{
    json_object *texts = json_get(item, has_any(json_get(item, "content")) ? "content" : "summary");
    if (!has_any(texts)) /* it has only what another server has encrypted */
        return true;
    message *turn = conversation_assistant(&r->conversation);
    if (!turn)
        return out_of_memory(err);
    buffer_add(&turn->reasoning, json_text(texts));
    for (size_t i = 0; i < json_length(texts); i++)
        buffer_add(&turn->reasoning, text_in(json_at(texts, i), "text"));
    return true;
}

/* One of Codex's agents writes to another. */
static bool read_agent_message(request *r, json_object *item, error *err)
{
    message *m = conversation_add(&r->conversation, ROLE_USER);
    if (!m)
        return out_of_memory(err);
    buffer *heading = message_next_part(m, "");
    buffer_puts(heading, "Message from ");
    buffer_add(heading, text_in(item, "author"));
    buffer_puts(heading, text_in(item, "recipient").size ? " to " : "");
    buffer_add(heading, text_in(item, "recipient"));
    buffer_puts(heading, ":");
    return read_content(m, item, "content", "\n", err);
}

/* Calls. */

static span id_of(json_object *item)
{
    return text_in(item, json_get(item, "call_id") ? "call_id" : "id");
}

static bool add_call(request *r, json_object *item, span name, json_object *arguments, error *err)
{
    message *turn = conversation_assistant(&r->conversation);
    if (!turn)
        return out_of_memory(err);
    buffer flat = {0};
    flat_name(&flat, text_in(item, "namespace"), name);
    message_add_call(turn, id_of(item), buffer_span(&flat), arguments);
    buffer_free(&flat);
    return true;
}

static bool read_function_call(request *r, json_object *item, error *err)
{
    return add_call(r, item, text_in(item, "name"), json_get(item, "arguments"), err);
}

static bool read_custom_call(request *r, json_object *item, error *err)
{
    json_object *arguments = json_new_object();
    json_share(arguments, CUSTOM_INPUT, item, "input");
    bool ok = add_call(r, item, text_in(item, "name"), arguments, err);
    json_object_put(arguments);
    return ok;
}

static bool read_search_call(request *r, json_object *item, error *err)
{
    return add_call(r, item, span_of("tool_search"), json_get(item, "arguments"), err);
}

/* The arguments are the members of the item's "action" or "operation". Nulls are left out, and so is a local
 * shell's "type": "exec", which its definition does not have. */
static bool read_built_in_call(request *r, json_object *item, error *err)
{
    span name = span_head(type_of(item), type_of(item).size - strlen("_call"));
    const char *key = span_is(name, "apply_patch") ? "operation" : "action";
    json_object *action = json_get(item, key);
    if (!json_object_is_type(action, json_type_object))
        return fail(err, "'%s' must be an object", key);
    json_object *arguments = json_new_object();
    struct json_object_iter member;
    json_object_object_foreachC(action, member)
    {
        if (strcmp(member.key, "type") != 0 || !has_type(action, "exec"))
            json_share(arguments, member.key, action, member.key);
    }
    bool ok = add_call(r, item, name, arguments, err);
    json_object_put(arguments);
    return ok;
}

/* Results. */

static message *add_result(request *r, json_object *item)
{
    message *m = conversation_add(&r->conversation, ROLE_TOOL);
    if (m)
        m->answers = id_of(item);
    return m;
}

static bool read_output(request *r, json_object *item, error *err)
{
    message *m = add_result(r, item);
    if (!m)
        return out_of_memory(err);
    if (span_is(text_in(item, "status"), "failed"))
        buffer_puts(message_next_part(m, "\n"), CALL_FAILED);
    else if (has_type(item, "apply_patch_call_output") && !text_in(item, "output").size)
        buffer_puts(message_next_part(m, "\n"), "Done.");
    return read_content(m, item, "output", "\n", err);
}

static bool read_shell_output(request *r, json_object *item, error *err)
{
    json_object *outputs = NULL;
    message *m = add_result(r, item);
    if (!m)
        return out_of_memory(err);
    if (!field_of_type(item, "output", json_type_array, &outputs, err))
        return false;
    for (size_t i = 0; i < json_length(outputs); i++) {
        json_object *output = json_at(outputs, i), *outcome = json_get(output, "outcome");
        add_labelled_text(m, "", text_in(output, "stdout"));
        add_labelled_text(m, "[stderr]\n", text_in(output, "stderr"));
        if (has_type(outcome, "timeout"))
            buffer_puts(message_next_part(m, "\n"), "[The command timed out.]");
        else if (has_type(outcome, "exit"))
            buffer_printf(message_next_part(m, "\n"), "[Exit code %d]",
                          json_object_get_int(json_get(outcome, "exit_code")));
        else
            return fail(err, "output[%zu]: 'outcome' must have the type exit or timeout", i);
    }
    return true;
}

/* Tools that come with the history. */

static bool read_search_output(request *r, json_object *item, error *err)
{
    message *m = add_result(r, item);
    if (!m)
        return out_of_memory(err);
    bool ok = load_responses_tools(&r->conversation.tools, item, m, err);
    buffer_puts(&m->content, m->parts ? "" : "No tools were found.");
    return ok;
}

/* Before the conversation has begun, these tools go in the header, as the request's "tools" do. Later they
 * are shown in a system message. */
static bool read_additional_tools(request *r, json_object *item, error *err)
{
    conversation *c = &r->conversation;
    if (has_only_system_text(c))
        return declare_responses_tools(&c->tools, item, err);
    message *m = conversation_add(c, ROLE_SYSTEM);
    if (!m)
        return out_of_memory(err);
    bool ok = load_responses_tools(&c->tools, item, m, err);
    if (!m->parts)
        conversation_drop_last(c);
    return ok;
}

/* Compaction. */

/* The client asks for a summary of the conversation, which the model is asked for as if by the user. */
static bool read_compaction_trigger(request *r, json_object *item, error *err)
{
    json_object *input = json_get(r->body, "input");
    if (item != json_at(input, json_length(input) - 1))
        return fail(err, "a 'compaction_trigger' must be the last item");
    message *m = conversation_add(&r->conversation, ROLE_USER);
    if (!m)
        return out_of_memory(err);
    buffer_puts(&m->content, SUMMARY_REQUEST);
    r->wants_summary = true;
    return true;
}

/* A summary that we wrote comes back, in place of the conversation before it. */
static bool read_compaction(request *r, json_object *item, error *err)
{
    span content = text_in(item, "encrypted_content");
    if (!content.size && has_type(item, "context_compaction")) /* Codex's mark of a summary in a message */
        return true;
    if (!span_starts_with(content, span_of(SUMMARY_PREFIX)))
        return fail(err,
                    "this '%.*s' was written by another server, and cannot be read here; start a new "
                    "conversation",
                    SPAN_ARGS(type_of(item)));
    message *m = conversation_add(&r->conversation, ROLE_USER);
    if (!m)
        return out_of_memory(err);
    buffer_puts(&m->content, SUMMARY_INTRODUCTION);
    buffer_add(&m->content, span_from(content, strlen(SUMMARY_PREFIX)));
    return true;
}

/* Settings. */

/* Reads "reasoning" and "text" from the request, or from an item that updates them. */
static bool read_settings(request *r, json_object *holder, error *err)
{
    json_object *reasoning = NULL, *text = NULL;
    if (!field_of_type(holder, "reasoning", json_type_object, &reasoning, err) ||
        !field_of_type(holder, "text", json_type_object, &text, err))
        return false;
    if (json_get(text, "format"))
        demands_forget_format(&r->demands);
    return (read_effort(r, reasoning, "effort", err) || fail_in(err, "reasoning")) &&
           read_format(&r->demands, json_get(text, "format"), "text.format", err);
}

static bool read_configuration_update(request *r, json_object *item, error *err)
{
    return refuse_field(item, "tools", "add tools with an 'additional_tools' item", err) &&
           read_settings(r, item, err);
}

static const struct {
    const char *types;
    item_reader *read;
} ITEMS[] = {
    {"message", read_message},
    {"reasoning", read_reasoning},
    {"agent_message", read_agent_message},
    {"function_call", read_function_call},
    {"custom_tool_call", read_custom_call},
    {"tool_search_call", read_search_call},
    {"shell_call local_shell_call apply_patch_call", read_built_in_call},
    {"function_call_output custom_tool_call_output local_shell_call_output apply_patch_call_output",
     read_output},
    {"shell_call_output", read_shell_output},
    {"tool_search_output", read_search_output},
    {"additional_tools", read_additional_tools},
    {"compaction_trigger", read_compaction_trigger},
    {"compaction compaction_summary context_compaction", read_compaction},
    {"configuration_update", read_configuration_update},
};

static bool read_item(request *r, json_object *item, error *err)
{
    if (!json_object_is_type(item, json_type_object))
        return fail(err, "an item must be an object");
    bool is_reference = json_get(item, "id") && !json_get(item, "role");
    span implied_type = span_of(is_reference ? "item_reference" : "message");
    span type = json_get(item, "type") ? type_of(item) : implied_type;
    for (int i = 0; i < COUNT_OF(ITEMS); i++)
        if (is_one_of(type, ITEMS[i].types))
            return ITEMS[i].read(r, item, err);
    if (span_is(type, "item_reference"))
        return fail(err,
                    "an 'item_reference' is not supported, since no items are stored; send each one whole");
    return is_one_of(type, HOSTED_ITEMS) ||
           fail(err, "an item of the type '%.*s' is not supported", SPAN_ARGS(type));
}

static bool read_input(request *r, json_object *body, error *err)
{
    json_object *input = json_get(body, "input"), *instructions = NULL;
    if (!field_of_type(body, "instructions", json_type_string, &instructions, err) ||
        (json_text(instructions).size &&
         !add_message(&r->conversation, ROLE_SYSTEM, body, "instructions", err)))
        return false;
    if (json_object_is_type(input, json_type_string))
        return add_message(&r->conversation, ROLE_USER, body, "input", err);
    for (size_t i = 0; i < json_length(input); i++)
        if (!read_item(r, json_at(input, i), err))
            return fail_at(err, "input", i);
    return (json_length(input) && r->conversation.count) ||
           fail(err, "'input' must be a string, or an array of items with at least one message");
}

bool read_responses_request(request *r, json_object *body, error *err)
{
    static const char NOTHING_IS_STORED[] = "nothing is stored, so send the whole history in 'input'";
    r->reasoning_place = REASONING_APART;
    r->may_continue = false;
    if (!refuse_field(body, "previous_response_id", NOTHING_IS_STORED, err) ||
        !refuse_field(body, "conversation", NOTHING_IS_STORED, err) ||
        !refuse_field(body, "prompt", NOTHING_IS_STORED, err) ||
        !refuse_field(body, "background", "nothing is stored, so wait for the reply or stream it", err) ||
        !field_integer(body, "max_output_tokens", NO_LIMIT, &r->max_tokens, err) ||
        !read_settings(r, body, err) || !declare_responses_tools(&r->conversation.tools, body, err) ||
        !read_input(r, body, err) ||
        !read_responses_choice(&r->demands, json_get(body, "tool_choice"), err) ||
        !read_parallel_calls(&r->demands, body, err))
        return false;
    if (r->wants_summary) {
        r->demands.calls = CALLS_NONE;
        demands_forget_format(&r->demands);
    }
    return true;
}
