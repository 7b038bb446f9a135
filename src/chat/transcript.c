#include "chat/transcript.h"

#include "base/random.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

bool transcript_breaks_at(const transcript *t, reply_part part)
{
    int length = transcript_length(t);
    return part == REPLY_CALL ||
           (part != REPLY_ARGUMENTS && (length == 0 || transcript_at(t, length - 1)->kind != part));
}

const block *transcript_add(transcript *t, reply_part part, span text)
{
    if (transcript_breaks_at(t, part))
        buffer_append(&t->blocks, &(block){.kind = part, .call = t->calls}, sizeof(block));
    if (t->blocks.failed || !t->blocks.data)
        return NULL;
    block *last = &BUFFER_ITEMS(&t->blocks, block)[transcript_length(t) - 1];
    if (part == REPLY_CALL)
        t->calls++;
    buffer_add(part == REPLY_CALL ? &last->name : &last->text, text);
    t->blocks.failed = last->name.failed || last->text.failed;
    return t->blocks.failed ? NULL : last;
}

void transcript_join(const transcript *t, reply_part kind, buffer *out)
{
    for (int i = 0; i < transcript_length(t); i++)
        if (transcript_at(t, i)->kind == kind)
            buffer_add(out, buffer_span(&transcript_at(t, i)->text));
}

void transcript_free(transcript *t)
{
    for (int i = 0; i < transcript_length(t); i++) {
        buffer_free(&BUFFER_ITEMS(&t->blocks, block)[i].text);
        buffer_free(&BUFFER_ITEMS(&t->blocks, block)[i].name);
    }
    buffer_free(&t->blocks);
}

call_id call_id_of(const char *prefix, uint64_t serial, int call)
{
    call_id id;
    assert(strlen(prefix) + CALL_DIGITS < sizeof id.text);
    snprintf(id.text, sizeof id.text, "%s%016" PRIx64, prefix, mix_bits(serial + (uint64_t)call));
    return id;
}
