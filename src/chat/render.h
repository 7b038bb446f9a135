/* render.h - a conversation as the text that the model reads, byte for byte as poolside's templates write it.
 *
 * The caller owns the prompt. It keeps no state, so requests render on their own threads. */
#pragma once

#include "chat/conversation.h"
#include "chat/format.h"
#include "text/tokenizer.h"

typedef struct {
    buffer text;
    buffer quoted;      /* the quoted_ranges of `text` that came from the client */
    buffer marks;       /* of size_t: where the system text ends, and each message */
    size_t tools_start; /* within the system text; 0 if it has none */
} prompt;

/* Whether past turns' reasoning is part of the prompt. */
bool prompt_keeps_reasoning(const conversation *c, const chat_format *format);

/* `out` starts zeroed, and borrows the conversation's exact turns. Free it after a failure too. */
bool prompt_render(prompt *out, const conversation *c, const chat_format *format, error *err);
void prompt_free(prompt *p);

/* The whole text at once, since tags merge with their neighbours. A client's text never becomes a control
 * token. `marks` gets the prompt's, as ints that count tokens. */
bool prompt_tokenize(const prompt *p, const tokenizer *t, buffer *ids, buffer *marks, error *err);
