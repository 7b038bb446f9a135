/* repetition.h - noticing that a reply has begun to repeat itself without end.
 *
 * Tables, lock files, tests and logs repeat a great deal, but something in them keeps changing. So only two
 * things count, and only without a break: the very same tokens going round for CYCLE_TOKENS, and words that
 * only rearrange the phrases of the stretch itself, for REARRANGED_TOKENS. Writing a file out a second time
 * is neither. Text that counts upwards for ever cannot be told from a table, and is left to the token limit.
 *
 * A reply owns one, and feeds it on the engine's thread. */
#pragma once

#include "chat/schema/table.h"

#define CYCLE_TOKENS 3500 /* more than a table of 1,024 zeros takes */
#define REARRANGED_TOKENS 2000
#define LONGEST_CYCLE 4096 /* tokens */
#define PHRASE_TOKENS 12   /* a phrase is any run of this many tokens */

/* Zeroed, it is at the start. */
typedef struct {
    int count; /* tokens so far; the positions below are values of it */
    /* A ring of token + 1, newest first. It is stored twice, so that it reads straight on from anywhere. */
    int recent[2 * LONGEST_CYCLE];
    int matched[LONGEST_CYCLE]; /* [i]: how many tokens in a row have equalled the one i + 1 before them */
    digest_table phrases;       /* from each phrase to the position where it last ended */
    int last_new;               /* where the last phrase ended that had never come before */
    int stale;       /* how many tokens in a row have ended a phrase that has already come since `last_new` */
    int stale_words; /* how many of those have letters */
} repetition_watch;

/* Takes the reply's next token and its bytes. True once the repetition looks endless. */
bool repetition_add(repetition_watch *w, int token, span bytes);

/* Frees what it holds, and leaves it at the start. */
void repetition_reset(repetition_watch *w);
