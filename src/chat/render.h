/* render.h - a conversation as the text that the model reads, byte for byte as poolside's templates write it.
 *
 * The caller owns the prompt. It keeps no state, so requests render on their own threads. */
#pragma once

#include "chat/conversation.h"
#include "chat/format.h"
#include "text/tokenizer.h"

typedef struct {
    buffer text;
    buffer quoted; /* of quoted_range: the parts of `text` that came from the client or the model */
    buffer marks;  /* of size_t: the offsets in `text` where the header ends, and each message after it */
    size_t tools_start; /* the offset where the header's tools begin; 0 if it has none */
} prompt;

/* Whether past turns' reasoning is part of the prompt. */
bool prompt_keeps_reasoning(const conversation *c, const chat_format *format);

/* `out` starts zeroed, and borrows the conversation's exact turns. Free it after a failure too. */
bool prompt_render(prompt *out, const conversation *c, const chat_format *format, error *err);
void prompt_free(prompt *p);

/* Tokenizes the whole text at once, since tags merge with their neighbours. A client's text never becomes a
 * control token. `ids` and `marks` start empty and get ints: the tokens, and for each of the prompt's marks
 * the number of tokens that reach it. */
bool prompt_tokenize(const prompt *p, const tokenizer *t, buffer *ids, buffer *marks, error *err);
