/* conversation.h - the messages and tools that any protocol's request comes down to.
 *
 * It owns its text, holds references to its JSON, and borrows ids from the request's body. Whatever adds to
 * it notes a shortage (base/shortage.h) when memory runs out.
 *
 * Its request's thread builds it, and after that it is only read. */
#pragma once

#include "chat/toolbox.h"

#include <assert.h>

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL } role;

/* An assistant's turn as the model generated it, which memory.h keeps and finds again. */
typedef struct {
    buffer tokens, text;       /* ints, and their bytes; empty if the turn is not known */
    bool opens_thinking;       /* its prompt ended with <think> */
    bool leaves_thinking_open; /* it was cut before </think> */
    bool spells_its_end;       /* the tokens include </assistant>, spelled out as text */
} exact_turn;

typedef struct {
    span id; /* may be empty */
    buffer name;
    json_object *arguments; /* an object */
} tool_call;

typedef struct {
    role role;
    buffer content;
    int parts;    /* how many parts the content was joined from */
    span answers; /* in a tool's result: the id of the call that it answers, or empty */

    /* Only an assistant's message has the rest. */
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
    message *messages; /* [count] */
    size_t count, capacity;
    toolbox tools;
    bool thinking;          /* the template's enable_thinking, which also decides how past turns render */
    bool preserve_thinking; /* keep past reasoning although thinking is off; only v8-preserve can */
    ending ending;
    bool ends_thinking; /* the reply starts inside the reasoning */
} conversation;

/* An empty message at the end, which moves when the next is added. NULL if there is no memory. */
message *conversation_add(conversation *c, role speaker);

/* The last message if it is the assistant's, and otherwise a new one. NULL if there is no memory. */
message *conversation_assistant(conversation *c);

/* The last message, if there is one and it has this role. Otherwise NULL. */
message *conversation_last(const conversation *c, role speaker);

void conversation_drop_last(conversation *c);
void conversation_free(conversation *c);

/* The template shows no ids, so the model pairs results with calls by their order. This puts each
 * turn's results in the order of its calls, with a note for a call that is skipped. Other messages keep
 * their places. */
void conversation_order_results(conversation *c);

/* Begins another part of the content, with the separator unless it is the first. Returns the buffer to append
 * the part to. */
buffer *message_next_part(message *m, const char *separator);

/* `arguments` is borrowed: an object, or text that should hold one. */
void message_add_call(message *m, span id, span name, json_object *arguments);

/* Where an assistant's content starts with <think>, moves what is between the tags to its reasoning. Without
 * `may_be_open`, content that has no </think> is left alone. */
void message_split_reasoning(message *m, bool may_be_open);

void message_free(message *m);

/* How many messages there are, without a last one that is to be continued. */
static inline size_t conversation_finished_count(const conversation *c)
{
    assert(c->count > 0 || c->ending != ENDING_CONTINUED);
    return c->ending == ENDING_CONTINUED ? c->count - 1 : c->count;
}

static inline int call_count(const message *m)
{
    return BUFFER_COUNT(&m->calls, tool_call);
}

static inline const tool_call *call_at(const message *m, int index)
{
    assert(index >= 0 && index < call_count(m));
    return &BUFFER_ITEMS(&m->calls, tool_call)[index];
}
