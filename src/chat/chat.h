/* chat.h - an engine that holds conversations: requests in, reply events out.
 *
 * One thread at a time calls chat_reply. Any thread may prepare requests meanwhile. */
#pragma once

#include "chat/render.h"
#include "chat/request.h"

typedef struct {
    engine_options engine;
    const char *format; /* NULL to choose from the file */
    request_defaults defaults;
} chat_options;

#define CHAT_DEFAULTS ((chat_options){.engine = ENGINE_DEFAULTS, .defaults = REQUEST_DEFAULTS})

typedef struct {
    engine *engine;
    tokenizer *tokenizer;
    chat_format format;
    request_defaults defaults;
} chat;

/* Logs what it chose. Call engine_load before the first reply, and chat_close after a failure too. */
bool chat_open(chat *c, const chat_options *options, error *err);
void chat_close(chat *c);

/* Reads a Chat Completions body and tokenizes its prompt. Free the request after a failure too. */
bool chat_prepare(const chat *c, request *r, json_object *body, error *err);

/* Whether the prompt leaves room for a reply. The message is one that coding agents recognise and act on. */
bool chat_fits(const chat *c, const request *r, error *err);

typedef struct {
    generation_result generation;
    finish_reason finish;
} reply_result;

/* `cancel` may be NULL. */
bool chat_reply(chat *c, const request *r, reply_sink sink, const atomic_bool *cancel, reply_result *result,
                error *err);

/* As Chat Completions spells it. */
const char *finish_reason_name(finish_reason reason);
