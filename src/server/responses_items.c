/* responses_items.c - the model sees every tool as a function, so each call is turned back here into the kind
 * of item that its tool was declared as. */
#include "server/responses_items.h"

#include <assert.h>

static const struct {
    const char *type, *id_prefix, *arguments_key; /* the last is for built-in tools */
} CALL_ITEMS[] = {
    [TOOL_FUNCTION] = {"function_call", "fc_"},
    [TOOL_CUSTOM] = {"custom_tool_call", "ctc_"},
    [TOOL_SEARCH] = {"tool_search_call", "tsc_", "arguments"},
    [TOOL_SHELL] = {"shell_call", "sh_", "action"},
    [TOOL_LOCAL_SHELL] = {"local_shell_call", "lsh_", "action"},
    [TOOL_APPLY_PATCH] = {"apply_patch_call", "apc_", "operation"},
};

/* NULL unless it is a call to a declared tool. */
static const offered_tool *tool_of(const exchange *x, const block *b)
{
    const toolbox *tools = &x->choices->request->conversation.tools;
    return b->kind == REPLY_CALL ? toolbox_find(tools, buffer_span(&b->name)) : NULL;
}

tool_kind item_tool_kind(const exchange *x, const block *b)
{
    const offered_tool *tool = tool_of(x, b);
    return tool ? tool->kind : TOOL_FUNCTION;
}

span item_name(const exchange *x, const block *b)
{
    const offered_tool *tool = tool_of(x, b);
    return tool ? tool->own_name : buffer_span(&b->name);
}

int item_index(const exchange *x, const block *b)
{
    int index = (int)(b - transcript_at(&x->choices->said, 0));
    assert(index >= 0 && index < transcript_length(&x->choices->said));
    return index;
}

/* Items are numbered from -1 downwards, so that none has the digits of a call's id, which counts
 * from 0 up. */
call_id item_id(const exchange *x, const block *b)
{
    const char *prefix = b->kind == REPLY_REASONING ? "rs_" : "msg_";
    if (b->kind == REPLY_CALL)
        prefix = CALL_ITEMS[item_tool_kind(x, b)].id_prefix;
    return call_id_of(prefix, x->choices->reply.serial, -1 - item_index(x, b));
}

/* A custom tool's free text: the argument CUSTOM_INPUT, or else the first that is not null, whatever key the
 * model gave it. Empty if the call is cut off. */
static json_object *custom_input(span arguments)
{
    json_object *parsed, *value = NULL;
    if (json_parse(arguments, &parsed, &(error){0}) && json_object_is_type(parsed, json_type_object)) {
        struct json_object_iter member;
        json_object_object_foreachC(parsed, member)
        {
            if (!value || strcmp(member.key, CUSTOM_INPUT) == 0)
                value = member.val;
        }
    }
    /* Under a key that is not declared, the parser has taken text such as 42 for JSON, so it
     * is written back. */
    buffer written = {0};
    if (value && !json_object_is_type(value, json_type_string))
        json_write(&written, value);
    json_object *input = json_new_text(written.size ? buffer_span(&written) : json_text(value));
    buffer_free(&written);
    json_object_put(parsed);
    return input;
}

json_object *item_part(const block *b, span text)
{
    json_object *part = typed_object(b->kind == REPLY_REASONING ? "reasoning_text" : "output_text");
    json_put_text(part, "text", text);
    if (b->kind == REPLY_CONTENT)
        json_put_array(part, "annotations");
    return part;
}

/* NULL if the call is cut off. */
static json_object *parse_arguments(span text)
{
    json_object *parsed;
    return json_parse(text, &parsed, &(error){0}) ? parsed : NULL;
}

/* A built-in tool's arguments go out as an object, which is empty if the call is cut off. */
static void describe_built_in_call(json_object *item, tool_kind kind, span text)
{
    json_object *arguments = parse_arguments(text);
    const char *key = CALL_ITEMS[kind].arguments_key;
    assert(key);
    if (kind == TOOL_SEARCH)
        json_put_string(item, "execution", "client");
    if (kind == TOOL_LOCAL_SHELL && arguments) {
        json_put_string(arguments, "type", "exec");
        if (!json_get(arguments, "env"))
            json_put_object(arguments, "env");
    }
    json_put(item, key, arguments ? arguments : json_new_object());
}

static void describe_call(json_object *item, const exchange *x, const block *b, span text)
{
    const offered_tool *tool = tool_of(x, b);
    tool_kind kind = item_tool_kind(x, b);
    json_put_string(item, "call_id", call_id_of("call_", x->choices->reply.serial, b->call).text);
    if (kind != TOOL_FUNCTION && kind != TOOL_CUSTOM) {
        describe_built_in_call(item, kind, buffer_span(&b->text));
        return;
    }
    json_put_text(item, "name", item_name(x, b));
    if (tool && tool->space.size)
        json_put_text(item, "namespace", tool->space);
    if (kind == TOOL_CUSTOM)
        json_put(item, "input", custom_input(text));
    else
        json_put_text(item, "arguments", text);
}

/* Text is cut if it is the last block of a reply that reached its limit. A call is cut if its arguments do
 * not parse; it need not be the last block, since text is put after the calls. */
static bool is_cut(const exchange *x, const block *b)
{
    const choice *c = x->choices;
    if (b->kind != REPLY_CALL)
        return c->ended && c->reply.finish == FINISH_LENGTH &&
               item_index(x, b) == transcript_length(&c->said) - 1;
    json_object *arguments = parse_arguments(buffer_span(&b->text));
    bool is_whole = arguments != NULL;
    json_object_put(arguments);
    return !is_whole;
}

json_object *item_describe(const exchange *x, const block *b, bool filled)
{
    span text = filled ? buffer_span(&b->text) : span_of("");
    const char *type = b->kind == REPLY_REASONING ? "reasoning" : "message";
    if (b->kind == REPLY_CALL)
        type = CALL_ITEMS[item_tool_kind(x, b)].type;
    const char *status = "in_progress";
    if (filled)
        status = is_cut(x, b) ? "incomplete" : "completed";
    json_object *item = typed_object(type);
    json_put_string(item, "id", item_id(x, b).text);
    json_put_string(item, "status", status);
    if (b->kind == REPLY_CALL) {
        describe_call(item, x, b, text);
        return item;
    }
    if (b->kind == REPLY_REASONING)
        json_put_array(item, "summary");
    else
        json_put_string(item, "role", "assistant");
    json_object *content = json_put_array(item, "content");
    if (filled)
        json_push(content, item_part(b, text));
    return item;
}

/* Clients send "encrypted_content" back unread. Ours is plain text, after a prefix that the reader knows. */
json_object *item_of_summary(const exchange *x)
{
    buffer content = {0};
    json_object *item = NULL;
    buffer_puts(&content, SUMMARY_PREFIX);
    transcript_join(&x->choices->said, REPLY_CONTENT, &content);
    if (span_trim(buffer_span(&content)).size > strlen(SUMMARY_PREFIX)) {
        if (x->choices->reply.finish == FINISH_LENGTH) /* the item has no status to say so */
            buffer_puts(&content, "\n[The summary was cut off here.]");
        item = typed_object("compaction");
        json_put_string(item, "id", call_id_of("cmp_", x->choices->reply.serial, -1).text);
        json_put_text(item, "encrypted_content", buffer_span(&content));
    }
    buffer_free(&content);
    return item;
}
