/* memory.h - the tokens of replies that we generated, found again when they come back in a history.
 *
 * Clients drop reasoning and write arguments anew, and text can tokenize in more than one way. Any of those
 * would end the prompt cache's match. A reply is found by what it says, together with its first call's id or
 * with the conversation before it.
 *
 * A record holds reasoning that its client may never have shown, and reasoning quotes the system text. So
 * both of its names also cover the tenant and the system text. Any thread may call these. */
#pragma once

#include "cache/shelf.h"
#include "cache/tenant.h"
#include "chat/render.h"
#include "chat/transcript.h"

typedef struct {
    shelf *shelf;
    const vocabulary *vocabulary;
    const chat_format *format;
} reply_memory;

/* Fills in the exact turns that it knows; with `restore`, also where the reasoning was dropped. Returns how
 * many of those there were. For memory_keep, *history then names the whole conversation and *system_text its
 * system messages, both as this tenant's. */
int memory_recall(const reply_memory *m, conversation *c, tenant asker, bool restore, digest *history,
                  digest *system_text);

typedef struct {
    digest history, system_text;
    uint64_t serial;
    const transcript *said;
    const exact_turn *turn;  /* its text is not needed */
    bool reasoning_is_sound; /* otherwise it is never put back unasked */
} finished_reply;

void memory_keep(const reply_memory *m, finished_reply r);
