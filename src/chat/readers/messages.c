/* messages.c - Anthropic's Messages requests: their blocks and settings. messages_tools.c has the tools.
 *
 * A user's message holds tools' results as blocks, and each of those becomes a message of its own. Assistant
 * messages in a row become one turn. readers.h declares the reader. */
#include "chat/readers/messages.h"

#include <assert.h>
#include <ctype.h>

#define BILLING_PREFIX "x-anthropic-billing-header:"

/* Blocks that are skipped: what a hosted tool has left in a history, and "fallback", a mark that Anthropic
 * does not render either. */
static const char HOSTED_BLOCKS[] =
    "server_tool_use web_search_tool_result web_fetch_tool_result code_execution_tool_result "
    "bash_code_execution_tool_result text_editor_code_execution_tool_result tool_search_tool_result "
    "advisor_tool_result mcp_tool_use mcp_tool_result mcp_tool_listing fallback";

/* It reads into the conversation's last message, and may add more. */
typedef bool block_reader(conversation *c, json_object *part, error *err);

/* A string counts as one block. */
static bool read_blocks(conversation *c, json_object *holder, const char *key, block_reader *read, error *err)
{
    json_object *content = json_get(holder, key);
    if (json_object_is_type(content, json_type_string))
        return read(c, content, err);
    if (content && !json_object_is_type(content, json_type_array))
        return fail(err, "'%s' must be a string or an array of blocks", key);
    for (size_t i = 0; i < json_length(content); i++)
        if (!is_one_of(type_of(json_at(content, i)), HOSTED_BLOCKS) && !read(c, json_at(content, i), err))
            return fail_at(err, key, i);
    return true;
}

/* Claude Code starts its system text with a line that differs for each conversation, and would spoil reuse
 * between them. This takes off BILLING_PREFIX and the "key=value;" pairs after it. */
static span without_billing(span text)
{
    if (!span_starts_with(text, span_of(BILLING_PREFIX)))
        return text;
    text = span_from(text, strlen(BILLING_PREFIX));
    for (;;) {
        text = span_trim_left(text);
        size_t key = 0;
        while (key < text.size &&
               (isalnum((unsigned char)text.data[key]) || text.data[key] == '_' || text.data[key] == '-'))
            key++;
        if (key == 0 || key == text.size || text.data[key] != '=')
            return text;
        size_t end = key;
        while (end < text.size && text.data[end] != ';' && !isspace((unsigned char)text.data[end]))
            end++;
        if (end < text.size && text.data[end] == ';')
            end++;
        text = span_from(text, end);
    }
}

static bool read_system_block(conversation *c, json_object *part, error *err)
{
    message *m = conversation_last(c, ROLE_SYSTEM);
    assert(m);
    json_object *given = json_get(part, "text") ? json_get(part, "text") : part;
    if (has_type(part, "tool_addition"))
        return load_messages_tool(&c->tools, part, m, err);
    if (has_type(part, "tool_removal"))
        return withdraw_messages_tool(&c->tools, part, m, err);
    if (!json_object_is_type(given, json_type_string))
        return read_part(m, part, "\n", err);
    span text = without_billing(json_text(given));
    if (text.size)
        buffer_add(message_next_part(m, "\n"), text);
    return true;
}

/* Adds a system message, unless that member turns out to have no part. */
static bool read_system(conversation *c, json_object *holder, const char *key, error *err)
{
    if (!conversation_add(c, ROLE_SYSTEM))
        return out_of_memory(err);
    bool ok = read_blocks(c, holder, key, read_system_block, err);
    if (conversation_last(c, ROLE_SYSTEM)->parts == 0)
        conversation_drop_last(c);
    return ok;
}

static bool read_assistant_block(conversation *c, json_object *part, error *err)
{
    message *turn = conversation_last(c, ROLE_ASSISTANT);
    assert(turn);
    if (!has_type(part, "tool_use"))
        return read_part(turn, part, "", err);
    message_add_call(turn, text_in(part, "id"), text_in(part, "name"), json_get(part, "input"));
    return true;
}

static bool read_result_block(conversation *c, json_object *part, error *err)
{
    message *m = conversation_last(c, ROLE_TOOL);
    assert(m);
    return has_type(part, "tool_reference") ? load_messages_tool(&c->tools, part, m, err)
                                            : read_part(m, part, "\n", err);
}

static bool read_result(conversation *c, json_object *part, error *err)
{
    bool failed = span_is(text_in(part, "status"), "failed");
    message *m = conversation_add(c, ROLE_TOOL);
    if (!m)
        return out_of_memory(err);
    if (!field_bool(part, "is_error", &failed, err))
        return false;
    m->answers = text_in(part, "tool_use_id");
    if (failed)
        buffer_puts(message_next_part(m, "\n"), CALL_FAILED);
    return read_blocks(c, part, "content", read_result_block, err);
}

/* Results and text keep their order, so one message of the client's can be several. */
static bool read_user_block(conversation *c, json_object *part, error *err)
{
    message *m = conversation_last(c, ROLE_USER);
    if (has_type(part, "tool_result")) {
        if (m && m->parts == 0)
            conversation_drop_last(c);
        return read_result(c, part, err);
    }
    m = m ? m : conversation_add(c, ROLE_USER);
    return m ? read_part(m, part, "\n", err) : out_of_memory(err);
}

/* `user_follows` says that some later message is the user's, which clears a system message that asks
 * for that. */
static bool read_message(conversation *c, json_object *source, bool user_follows, error *err)
{
    span speaker = text_in(source, "role");
    if (span_is(speaker, "system"))
        return (user_follows && span_is(text_in(source, "clear_at"), "next_user_message")) ||
               read_system(c, source, "content", err);
    if (span_is(speaker, "assistant"))
        return conversation_assistant(c) ? read_blocks(c, source, "content", read_assistant_block, err)
                                         : out_of_memory(err);
    if (span_is(speaker, "user"))
        return conversation_add(c, ROLE_USER) ? read_blocks(c, source, "content", read_user_block, err)
                                              : out_of_memory(err);
    return fail(err, "'role' must be user, assistant or system, not '%.*s'", SPAN_ARGS(speaker));
}

static bool read_messages(conversation *c, json_object *messages, error *err)
{
    size_t last_user = 0;
    for (size_t i = 0; i < json_length(messages); i++)
        last_user = span_is(text_in(json_at(messages, i), "role"), "user") ? i : last_user;
    for (size_t i = 0; i < json_length(messages); i++)
        if (!read_message(c, json_at(messages, i), i < last_user, err))
            return fail_at(err, "messages", i);
    return (json_length(messages) && c->count) ||
           fail(err, "'messages' must be an array of at least one message");
}

static bool has_reasoning(const conversation *c)
{
    for (size_t i = 0; i < c->count; i++)
        if (c->messages[i].reasoning.size)
            return true;
    return false;
}

static bool read_thinking(request *r, json_object *body, error *err)
{
    json_object *thinking = NULL;
    if (!field_of_type(body, "thinking", json_type_object, &thinking, err))
        return false;
    if (!thinking || has_type(thinking, "disabled")) {
        /* This reply does not think. But if the history has reasoning, it renders as with thinking on, so
         * that an agent's side request about a conversation shares that conversation's cached prompt. */
        r->conversation.thinking = has_reasoning(&r->conversation);
        r->skips_thinking = r->conversation.thinking;
        return true;
    }
    if (has_type(thinking, "enabled"))
        request_set_thinking(r, true);
    else if (!is_one_of(type_of(thinking), "adaptive between_tools")) /* these leave it to the server */
        return fail(err,
                    "'thinking' must have the type enabled, adaptive, between_tools or disabled, not '%.*s'",
                    SPAN_ARGS(type_of(thinking)));
    return field_integer(thinking, "budget_tokens", NO_LIMIT, &r->thinking_budget, err) ||
           fail_in(err, "thinking");
}

bool read_messages_request(request *r, json_object *body, error *err)
{
    conversation *c = &r->conversation;
    json_object *output = NULL;
    r->reasoning_place = REASONING_APART;
    if (has_type(json_get(body, "thread"), "continue"))
        return fail(err, "a 'thread' cannot be continued, since nothing is stored; send the whole history");
    return refuse_field(body, "compaction", "ask for a summary in a message", err) &&
           declare_messages_tools(&c->tools, body, err) && read_system(c, body, "system", err) &&
           read_messages(c, json_get(body, "messages"), err) &&
           read_messages_choice(&r->demands, body, err) && read_thinking(r, body, err) &&
           field_integer(body, "max_tokens", NO_LIMIT, &r->max_tokens, err) &&
           read_stop(r, body, "stop_sequences", err) &&
           field_of_type(body, "output_config", json_type_object, &output, err) &&
           read_format(&r->demands, json_get(body, "output_format"), "output_format", err) &&
           read_format(&r->demands, json_get(output, "format"), "output_config.format", err);
}
