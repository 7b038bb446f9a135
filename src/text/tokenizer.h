/* tokenizer.h - text to token ids, exactly as Hugging Face's tokenizers does it for Laguna.
 *
 * It owns its vocabulary and its compiled pattern, which are read-only once it is open. Any number of threads
 * may encode at once. */
#pragma once

#include "text/vocabulary.h"

#define TOKENIZER_MAX_BYTES (64 << 20)

typedef struct tokenizer tokenizer;

tokenizer *tokenizer_open(const gguf *file, int vocabulary_size, error *err);
void tokenizer_close(tokenizer *t); /* accepts NULL */

const vocabulary *tokenizer_vocabulary(const tokenizer *t);

/* A part of the text that came from a client or from the model, and so must not frame a turn. */
typedef struct {
    size_t start, end;  /* offsets in bytes */
    bool allows_markup; /* markup tokens such as <tool_call> are recognised, but still no control token */
    /* [token_count], or NULL. If set, they are taken as they are, and the range need not be valid UTF-8. */
    const int *tokens;
    int token_count;
} quoted_range;

typedef struct {
    span text; /* valid UTF-8 */
    /* [quoted_count] ranges where added tokens are not recognised, in order and not overlapping. */
    const quoted_range *quoted;
    size_t quoted_count;
    bool control_as_text; /* recognise only markup tokens, anywhere */
} tokenizer_input;

/* Appends ints to `ids`. Adds no token of its own. */
bool tokenizer_encode(const tokenizer *t, const tokenizer_input *input, buffer *ids, error *err);

/* These two read a buffer of ints, such as tokenizer_encode fills. */
static inline const int *token_ids(const buffer *ids)
{
    return (const int *)ids->data;
}

static inline int token_count(const buffer *ids)
{
    return (int)(ids->size / sizeof(int));
}
