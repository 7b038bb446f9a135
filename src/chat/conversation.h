/* conversation.h - the messages and tools that any protocol's request comes down to.
 *
 * It owns its text, holds references to its JSON, and borrows ids from the request's body. Whatever adds to
 * it notes a shortage (base/shortage.h) when memory runs out.
 *
 * Its request's thread builds it, and after that it is only read. */
#pragma once

#include "chat/toolbox.h"

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL } role;

/* An assistant's turn as the model generated it. */
typedef struct {
    buffer tokens, text; /* empty if it is not known */
    bool opens_thinking, leaves_thinking_open, spells_its_end;
} exact_turn;

typedef struct {
    span id; /* may be empty */
    buffer name;
    json_object *arguments; /* an object */
} tool_call;

typedef struct {
    role role;
    buffer content;
    int parts;    /* that the content was joined from */
    span answers; /* a tool's: the id of its call, or empty */

    /* The assistant's. */
    buffer reasoning;
    bool closes_reasoning; /* it has spelled </think>, so an answer comes next even if the content is empty */
    buffer calls;          /* of tool_call */
    exact_turn exact;
} message;

typedef enum {
    ENDING_CLOSED,    /* nothing follows the last message */
    ENDING_NEW_TURN,  /* the assistant's */
    ENDING_CONTINUED, /* the last message is the assistant's, and is left open */
} ending;

typedef struct {
    message *messages;
    size_t count, capacity;
    toolbox tools;
    bool thinking;
    bool preserve_thinking; /* keep past reasoning although thinking is off; only v8-preserve can */
    ending ending;
    bool ends_thinking; /* the reply starts inside the reasoning */
} conversation;

/* An empty message at the end, which moves when the next is added. NULL if there is no memory. */
message *conversation_add(conversation *c, role speaker);

/* The last message if it is the assistant's, and otherwise a new one. NULL if there is no memory. */
message *conversation_assistant(conversation *c);

/* NULL unless there is one, and it has this role. */
message *conversation_last(const conversation *c, role speaker);

void conversation_drop_last(conversation *c);
void conversation_free(conversation *c);

/* The template shows no ids, so the model pairs results with calls by their order. This puts each turn's
 * results in the order of its calls, with a note for a call that is skipped. Other messages keep their
 * places.
 */
void conversation_order_results(conversation *c);

/* Where the next part of its content goes, after the separator if one is due. */
buffer *message_next_part(message *m, const char *separator);

/* `arguments` is borrowed: an object, or text that should hold one. */
void message_add_call(message *m, span id, span name, json_object *arguments);

/* For reasoning that comes inside the content, between its tags. With `may_be_open`, </think> may be missing.
 */
void message_split_reasoning(message *m, bool may_be_open);

void message_free(message *m);

static inline int call_count(const message *m)
{
    return BUFFER_COUNT(&m->calls, tool_call);
}

static inline const tool_call *call_at(const message *m, int index)
{
    return &BUFFER_ITEMS(&m->calls, tool_call)[index];
}
