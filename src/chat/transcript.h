/* transcript.h - a reply's parts, joined into blocks: its reasoning, its text, and each call.
 *
 * It owns its blocks. One thread at a time. */
#pragma once

#include "chat/parser.h"

#include <assert.h>

typedef struct {
    reply_part kind; /* never REPLY_ARGUMENTS */
    buffer text;     /* the reasoning or the content; for a call, its arguments as JSON */
    buffer name;     /* for a call, the tool's name */
    int call;        /* how many calls came before this block */
} block;

/* Zeroed, it is empty. */
typedef struct {
    buffer blocks; /* of block */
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
    assert(index >= 0 && index < transcript_length(t));
    return &BUFFER_ITEMS(&t->blocks, block)[index];
}

/* A call's id ends with this many hexadecimal digits, after a prefix that is the protocol's. */
#define CALL_DIGITS 16

typedef struct {
    char text[16 + CALL_DIGITS];
} call_id;

/* The id of a reply's call, from the reply's `serial` and the call's index. Negative indices give ids for a
 * reply's other items. The prefix has fewer than 16 bytes. */
call_id call_id_of(const char *prefix, uint64_t serial, int call);
