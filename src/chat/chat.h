/* chat.h - an engine that holds conversations: requests in, reply events out.
 *
 * A chat owns the engine, the tokenizer, the prompt cache, the scheduler and the memory of replies. Only the
 * engine's thread drives the scheduler. Any thread may prepare requests meanwhile. */
#pragma once

#include "base/files.h"
#include "chat/divergence.h"
#include "chat/readers/readers.h"
#include "chat/reply.h"
#include "engine/scheduler.h"

typedef struct {
    engine_options engine;
    cache_options cache;
    speculation_options speculation;
    chat_format format; /* if it has no name, the format is chosen from the file */
    request_defaults defaults;
    bool explains_misses;      /* log why each prompt missed the prompt cache, with excerpts */
    const char *prompt_folder; /* each prompt and reply is saved there; may be NULL */
} chat_options;

#define CHAT_DEFAULTS                                                                                        \
    ((chat_options){.engine = ENGINE_DEFAULTS,                                                               \
                    .cache = CACHE_DEFAULTS,                                                                 \
                    .speculation = SPECULATION_DEFAULTS,                                                     \
                    .defaults = REQUEST_DEFAULTS})

/* Its members point to each other, so it must not move once it is open. */
typedef struct {
    engine *engine;
    cache cache;
    scheduler *scheduler;
    tokenizer *tokenizer;
    token_order token_order; /* the vocabulary sorted by bytes, which constraints search */
    chat_format format;
    bool speculates; /* replies are drafted ahead, by lookup or by a draft model */
    reply_memory memory;
    request_defaults defaults;
    recent_prompts *recent; /* NULL unless misses are explained */
    const char *prompt_folder;
} chat;

/* Logs what it chose. Call engine_load before the first reply, and chat_close after a failure too. */
bool chat_open(chat *c, const chat_options *options, error *err);
void chat_close(chat *c);

/* Reads a body in the reader's protocol, and renders and tokenizes its prompt. The request reuses only what
 * `asker` has left in the caches. Free the request after a failure too. */
bool chat_prepare_for(const chat *c, tenant asker, request *r, json_object *body, request_reader *reader,
                      error *err);

/* The same for a Chat Completions body from a caller that has no API key. */
static inline bool chat_prepare(const chat *c, request *r, json_object *body, error *err)
{
    return chat_prepare_for(c, KEYLESS_TENANT, r, body, read_chat_request, err);
}

/* The same for a plain completion. `given` is its prompt: text, or an array of texts and token ids. */
bool chat_prepare_raw(const chat *c, tenant asker, request *r, json_object *body, json_object *given,
                      error *err);

/* Whether the prompt leaves room for a reply. The message is one that coding agents recognise and act on. */
bool chat_fits(const chat *c, const request *r, error *err);

/* What reply_open needs of this chat. It borrows from the chat. */
reply_setting chat_reply_setting(const chat *c);

/* These show the user what the model saw, as far as the options ask. Any thread may call them. Call the first
 * once the cache has been searched, with the number of tokens that it had. It returns the `stem` of the
 * reply's files, to pass to the second once the reply has ended. */
file_path chat_show_prompt(const chat *c, const char *name, const request *r, int cached);
void chat_show_reply(const chat *c, const char *name, const reply *ended, const file_path *stem);

typedef struct {
    generation_result generation;
    finish_reason finish;
    guard_set guards_used;
} reply_result;

/* Generates a whole reply, with the caller as the engine's thread. `cancel` may be NULL. */
bool chat_reply(chat *c, const request *r, reply_sink sink, const atomic_bool *cancel, reply_result *result,
                error *err);
