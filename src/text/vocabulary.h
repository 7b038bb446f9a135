/* vocabulary.h - a model file's tokens and merges, as bytes and ids.
 *
 * It owns its tables, and keeps nothing of the file. It is read-only once loaded, so any thread may
 * use it. */
#pragma once

#include "base/buffer.h"
#include "gguf/gguf.h"

#include <assert.h>

#define NO_TOKEN (-1)

/* Two neighbouring tokens, and the token that they merge into. */
typedef struct {
    int left, right, result;
    int rank; /* from 1, in the file's order; the lowest merges first */
} merge;

/* A token that is matched in the text as it is, and takes no part in merges. */
typedef struct {
    int id;
    bool control; /* it frames a turn, as </assistant> does, rather than being markup such as <think> */
} added_token;

typedef struct vocabulary {
    int size;           /* the embedding's rows; an id past the file's last token has no bytes */
    buffer bytes;       /* every token's bytes, one token after another */
    size_t *offsets;    /* [size + 1] where each token starts in `bytes` */
    added_token *added; /* [added_count] */
    int added_count;
    bool starts_added[256]; /* whether some added token starts with this byte */
    int byte_tokens[256];   /* each byte's own token; can be NO_TOKEN for a byte that UTF-8 never has */
    merge *merges;          /* [merge_mask + 1] a hash table by pair; rank 0 marks a free entry */
    size_t merge_mask;
    int begin;   /* the token that starts a text, or NO_TOKEN */
    int ends[4]; /* the tokens that end a turn; an entry can be NO_TOKEN, or repeat another */
} vocabulary;

/* `size` is the number of rows in the model's embedding. Call vocabulary_free after a failure too. */
bool vocabulary_load(vocabulary *v, const gguf *file, int size, error *err);
void vocabulary_free(vocabulary *v);

/* NULL if the pair does not merge. */
const merge *vocabulary_merge(const vocabulary *v, int left, int right);

bool vocabulary_ends_turn(const vocabulary *v, int token);

/* A token's bytes, which can start or end inside a UTF-8 character. */
static inline span vocabulary_bytes(const vocabulary *v, int token)
{
    assert(token >= 0 && token < v->size);
    return (span){buffer_span(&v->bytes).data + v->offsets[token], v->offsets[token + 1] - v->offsets[token]};
}
