/* conversation.c - builds and frees a conversation's messages. result_order.c puts their results in order. */
#include "chat/conversation.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/markup/markup.h"

#include <assert.h>
#include <stdlib.h>

message *conversation_add(conversation *c, role speaker)
{
    if (c->count == c->capacity) {
        size_t capacity = max_size(2 * c->capacity, 8);
        message *grown = realloc(c->messages, capacity * sizeof *grown);
        if (!grown) {
            shortage_note();
            return NULL;
        }
        c->messages = grown;
        c->capacity = capacity;
    }
    message *added = &c->messages[c->count];
    *added = (message){.role = speaker};
    c->count++;
    return added;
}

message *conversation_last(const conversation *c, role speaker)
{
    return c->count && c->messages[c->count - 1].role == speaker ? &c->messages[c->count - 1] : NULL;
}

message *conversation_assistant(conversation *c)
{
    message *last = conversation_last(c, ROLE_ASSISTANT);
    return last ? last : conversation_add(c, ROLE_ASSISTANT);
}

void conversation_drop_last(conversation *c)
{
    assert(c->count > 0);
    c->count--;
    message_free(&c->messages[c->count]);
}

void conversation_free(conversation *c)
{
    while (c->count)
        conversation_drop_last(c);
    free(c->messages);
    toolbox_free(&c->tools);
    *c = (conversation){0};
}

buffer *message_next_part(message *m, const char *separator)
{
    if (m->parts > 0)
        buffer_puts(&m->content, separator);
    m->parts++;
    return &m->content;
}

/* Returns an object that the caller owns, or NULL if memory ran out. A reply that was cut leaves broken
 * arguments in the history for good, so they must not fail a request. They are shown to the model as they
 * are, under the key "arguments". */
static json_object *read_arguments(json_object *given)
{
    json_object *parsed = NULL;
    if (json_object_is_type(given, json_type_object))
        return json_object_get(given);
    if (json_parse(json_text(given), &parsed, &(error){0}) && json_object_is_type(parsed, json_type_object))
        return parsed;
    json_object_put(parsed);
    parsed = json_new_object();
    if (given && (!json_object_is_type(given, json_type_string) || span_trim(json_text(given)).size))
        json_put(parsed, "arguments", json_object_get(given));
    return parsed;
}

static void call_free(tool_call *call)
{
    buffer_free(&call->name);
    json_object_put(call->arguments);
}

void message_add_call(message *m, span id, span name, json_object *arguments)
{
    tool_call call = {.id = id, .arguments = read_arguments(arguments)};
    buffer_add(&call.name, name);
    if (call.arguments)
        buffer_append(&m->calls, &call, sizeof call);
    if (!call.arguments || m->calls.failed)
        call_free(&call);
}

void message_split_reasoning(message *m, bool may_be_open)
{
    span content = buffer_span(&m->content);
    size_t end = span_find(content, span_of(TAG_END_THINK));
    if (m->role != ROLE_ASSISTANT || !span_starts_with(content, span_of(TAG_THINK)) ||
        (end == SPAN_NOT_FOUND && !may_be_open))
        return;
    m->closes_reasoning = end != SPAN_NOT_FOUND;
    buffer_truncate(&m->reasoning, 0);
    buffer_add(&m->reasoning, span_from(span_head(content, min_size(end, content.size)), strlen(TAG_THINK)));
    buffer_drop_front(&m->content, m->closes_reasoning ? end + strlen(TAG_END_THINK) : content.size);
}

void message_free(message *m)
{
    for (int i = 0; i < call_count(m); i++)
        call_free(&BUFFER_ITEMS(&m->calls, tool_call)[i]);
    buffer_free(&m->calls);
    buffer_free(&m->content);
    buffer_free(&m->reasoning);
    buffer_free(&m->exact.tokens);
    buffer_free(&m->exact.text);
}
