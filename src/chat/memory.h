/* memory.h - the tokens of replies that we generated, found again when they come back in a history.
 *
 * Clients drop reasoning and write arguments anew, and text can tokenize in more than one way. Any of those
 * would end the prompt cache's match. A reply is found by what it says, together with its first call's id or
 * with the conversation before it. Any thread may call these. */
#pragma once

#include "cache/shelf.h"
#include "chat/render.h"
#include "chat/transcript.h"

typedef struct {
    shelf *shelf;
    const vocabulary *vocabulary;
    const chat_format *format;
} reply_memory;

/* Fills in the exact turns that it knows; with `restore`, also where the reasoning was dropped. Returns how
 * many of those there were. *history then names the conversation, for memory_keep. */
int memory_recall(const reply_memory *m, conversation *c, bool restore, digest *history);

typedef struct {
    digest history;
    uint64_t serial;
    const transcript *said;
    const exact_turn *turn;  /* its text is not needed */
    bool reasoning_is_sound; /* otherwise it is never put back unasked */
} finished_reply;

void memory_keep(const reply_memory *m, finished_reply r);
