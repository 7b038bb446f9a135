/* vocabulary.h - a file's tokens and merges, as bytes and ids. Read-only once loaded. */
#pragma once

#include "base/buffer.h"
#include "gguf/gguf.h"

#define NO_TOKEN (-1)

typedef struct {
    int left, right, result, rank;
} merge;

/* A token that is matched in the text as it is, and takes no part in merges. */
typedef struct {
    int id;
    bool control; /* rather than markup such as <think> */
} added_token;

typedef struct vocabulary {
    int size;
    buffer bytes;    /* of every token, one after another */
    size_t *offsets; /* [size + 1] */
    added_token *added;
    int added_count;
    bool starts_added[256];
    int byte_tokens[256];
    merge *merges; /* a hash table; rank 0 marks a free entry */
    size_t merge_mask;
    int begin, ends[4]; /* NO_TOKEN where the file has none */
} vocabulary;

/* `size` is the number of rows in the model's embedding. Free it after a failure too. */
bool vocabulary_load(vocabulary *v, const gguf *file, int size, error *err);
void vocabulary_free(vocabulary *v);

/* NULL if the pair does not merge. */
const merge *vocabulary_merge(const vocabulary *v, int left, int right);

bool vocabulary_ends_turn(const vocabulary *v, int token);

/* Can end inside a UTF-8 character. */
static inline span vocabulary_bytes(const vocabulary *v, int token)
{
    return (span){buffer_span(&v->bytes).data + v->offsets[token], v->offsets[token + 1] - v->offsets[token]};
}
