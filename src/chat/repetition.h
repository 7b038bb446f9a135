/* repetition.h - noticing that a reply has begun to repeat itself without end.
 *
 * Tables, lock files, tests and logs repeat a great deal, but something in them keeps changing. So only two
 * things count, and only without a break: the very same tokens going round for CYCLE_TOKENS,
 * and words that only rearrange the phrases of the stretch itself, for REARRANGED_TOKENS. Writing a file out
 * a second time is neither. Text that counts upwards for ever cannot be told from a table, and is left to the
 * token limit. */
#pragma once

#include "chat/schema/table.h"

#define CYCLE_TOKENS 3500 /* more than a table of 1,024 zeros takes */
#define REARRANGED_TOKENS 2000
#define LONGEST_CYCLE 4096 /* tokens */
#define PHRASE_TOKENS 12

/* Zeroed, it is at the start. */
typedef struct {
    int count;
    int recent[2 * LONGEST_CYCLE]; /* a ring, newest first, and a copy of it, so that it reads straight on */
    int matched[LONGEST_CYCLE];    /* how many tokens in a row have equalled the one i + 1 before them */
    digest_table phrases;          /* where each was last seen */
    int last_new;                  /* where the last new phrase ended */
    int stale, stale_words; /* the run of tokens whose phrase has come since then, and those with letters */
} repetition_watch;

/* True once it is endless. */
bool repetition_add(repetition_watch *w, int token, span bytes);

/* Frees what it holds, and leaves it at the start. */
void repetition_reset(repetition_watch *w);
