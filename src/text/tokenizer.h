/* tokenizer.h - text to token ids, exactly as Hugging Face's tokenizers does it for Laguna.
 *
 * Any number of threads may encode at once. */
#pragma once

#include "text/vocabulary.h"

#define TOKENIZER_MAX_BYTES (64 << 20)

typedef struct tokenizer tokenizer;

tokenizer *tokenizer_open(const gguf *file, int vocabulary_size, error *err);
void tokenizer_close(tokenizer *t); /* accepts NULL */

const vocabulary *tokenizer_vocabulary(const tokenizer *t);

typedef struct {
    size_t start, end;
    bool allows_markup; /* such as <tool_call>, but still no control token */
    /* If set, the tokens that spell the range, which need not be valid UTF-8. */
    const int *tokens;
    int token_count;
} quoted_range;

typedef struct {
    span text; /* valid UTF-8 */
    /* Sorted ranges where added tokens are not recognised, so that quoted text cannot forge a turn. */
    const quoted_range *quoted;
    size_t quoted_count;
    bool control_as_text; /* recognise only markup tokens, anywhere */
} tokenizer_input;

/* Appends ints to `ids`. Adds no token of its own. */
bool tokenizer_encode(const tokenizer *t, const tokenizer_input *input, buffer *ids, error *err);

static inline const int *token_ids(const buffer *ids)
{
    return (const int *)ids->data;
}

static inline int token_count(const buffer *ids)
{
    return (int)(ids->size / sizeof(int));
}
