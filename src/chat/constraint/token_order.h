/* token_order.h - the vocabulary sorted by bytes, so that refusing a prefix refuses all its tokens at once.
 *
 * It owns its array and borrows the vocabulary. It is made once for a model, and any thread may then read
 * it. */
#pragma once

#include "text/vocabulary.h"

/* Read-only once made. */
typedef struct {
    const vocabulary *vocabulary;
    int *tokens; /* [count], without those that end a turn or have no bytes */
    int count;
    int starts[257]; /* where in `tokens` those with each first byte begin; the last is `count` */
} token_order;

/* Borrows the vocabulary. Free it after a failure too. */
bool token_order_make(token_order *o, const vocabulary *v, error *err);
void token_order_free(token_order *o);

/* If it passes some bytes, it must pass every prefix of them. */
typedef bool prefix_test(void *context, span bytes);

/* Lists the tokens that pass in `out` ([room]), and returns how many there are; or -1 as soon as there are
 * more than `room`. */
int token_order_list(const token_order *o, prefix_test *passes, void *context, int *out, int room);
