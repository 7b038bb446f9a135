/* transcript.h - a reply's parts, joined into blocks: its reasoning, its text, and each call.
 *
 * It owns its blocks. One thread at a time. */
#pragma once

#include "chat/parser.h"

typedef struct {
    reply_part kind; /* never REPLY_ARGUMENTS */
    buffer text;     /* a call's arguments */
    buffer name;     /* this and the next are a call's */
    int call;        /* how many came before it */
} block;

/* Zeroed, it is empty. */
typedef struct {
    buffer blocks;
    int calls;
} transcript;

/* Whether this part would start a new block. */
bool transcript_breaks_at(const transcript *t, reply_part part);

/* Returns the block that took it, which the next call may move. NULL once memory has run out. */
const block *transcript_add(transcript *t, reply_part part, span text);

/* Appends all text of one kind. */
void transcript_join(const transcript *t, reply_part kind, buffer *out);

void transcript_free(transcript *t);

static inline int transcript_length(const transcript *t)
{
    return BUFFER_COUNT(&t->blocks, block);
}

static inline const block *transcript_at(const transcript *t, int index)
{
    return &BUFFER_ITEMS(&t->blocks, block)[index];
}

/* A call's id ends with these, after a prefix that is the protocol's. */
#define CALL_DIGITS 16

typedef struct {
    char text[16 + CALL_DIGITS];
} call_id;

/* `serial` is the reply's. */
call_id call_id_of(const char *prefix, uint64_t serial, int call);
