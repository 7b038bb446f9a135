/* memory.h - the tokens of replies that we generated, found again when they come back in a history.
 *
 * Clients drop reasoning and write arguments anew, and text can tokenize in more than one way. Any of those
 * would end the prompt cache's match. A reply is found by what it says, together with its first call's id or
 * with the conversation before it.
 *
 * Clients also drop the tools from a request that wants no call, such as Codex's for a summary. The tools
 * come first in the prompt, so nearly all of it would be computed again. So a reply also leads to its tools.
 *
 * A record holds reasoning that its client may never have shown, and reasoning quotes the system text. So
 * every name of a record also covers the tenant and the system text.
 *
 * It borrows its store, vocabulary and format from the chat. A request's thread recalls, and the engine's
 * thread keeps; the store does the locking. */
#pragma once

#include "cache/blob_store.h"
#include "cache/tenant.h"
#include "chat/render.h"
#include "chat/transcript.h"

typedef struct {
    blob_store *store;
    const vocabulary *vocabulary;
    const chat_format *format;
} reply_memory;

/* The digests of a conversation, from which the names of its reply are made. Each covers the tenant. */
typedef struct {
    digest history, system_text; /* the whole conversation, and its system messages */
    digest without_tools;        /* `history`, as it would be if the request had no tools */
    digest tools;                /* names `tool_list` */
    buffer tool_list;            /* the header's tools as a JSON array, or empty; the caller frees it */
} memory_names;

/* For a conversation that lists no tools: lists those that its last known reply was generated with, if any.
 * They are only shown, and not offered. Returns whether it has. */
bool memory_restore_tools(const reply_memory *m, conversation *c, tenant asker);

/* Fills in `exact` for each assistant's turn that it knows. With `restore`, that includes turns whose
 * reasoning the client has dropped, and it returns how many of those there were. It also fills in `names`,
 * which starts zeroed, for memory_keep. */
int memory_recall(const reply_memory *m, conversation *c, tenant asker, bool restore, memory_names *names);

typedef struct {
    const memory_names *names;
    const toolbox *tools;
    uint64_t serial;         /* the reply's, which its calls' ids are made from */
    const transcript *said;  /* what the client was given */
    const exact_turn *turn;  /* its text is not needed */
    bool reasoning_is_sound; /* if not, it is never put back for a client that has dropped it */
} finished_reply;

/* A reply that cannot be kept costs only a cache miss, so this reports no failure. */
void memory_keep(const reply_memory *m, finished_reply r);
