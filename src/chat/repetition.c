#include "chat/repetition.h"

#include <ctype.h>

/* A long cycle must also have gone round this often, since a block can come a few times for good reasons. */
#define LEAST_ROUNDS 3

/* [LONGEST_CYCLE] entries for the latest tokens. */
static const int *newest_first(const repetition_watch *w)
{
    return w->recent + (LONGEST_CYCLE - w->count % LONGEST_CYCLE) % LONGEST_CYCLE;
}

/* Follows every period at once. The loop runs for each token, so it has no branch, and can be vectorized. */
static bool completes_cycle(repetition_watch *w, int entry)
{
    const int *before = newest_first(w);
    int endless = 0;
    for (int i = 0; i < LONGEST_CYCLE; i++) {
        w->matched[i] = before[i] == entry ? w->matched[i] + 1 : 0;
        endless |= (w->matched[i] >= CYCLE_TOKENS) & (w->matched[i] >= (LEAST_ROUNDS - 1) * (i + 1));
    }
    return endless;
}

static bool has_letter(span bytes)
{
    for (size_t i = 0; i < bytes.size; i++)
        if ((unsigned char)bytes.data[i] >= 0x80 || isalpha((unsigned char)bytes.data[i]))
            return true;
    return false;
}

/* Whether the latest tokens have only reused recent phrases, and more than three in five of them are words. A
 * bitmap or a table of booleans soon has no new phrase either, but no more than half of it is words. */
static bool only_rearranges(repetition_watch *w, span bytes)
{
    digest phrase = digest_after((digest){0}, newest_first(w), PHRASE_TOKENS * sizeof(int));
    int last_seen = table_get(&w->phrases, phrase);
    table_put(&w->phrases, phrase, w->count);
    if (last_seen == NOT_IN_TABLE)
        w->last_new = w->count;
    if (last_seen > w->last_new) {
        w->stale++;
        if (has_letter(bytes))
            w->stale_words++;
    } else {
        w->stale = w->stale_words = 0;
    }
    return w->stale >= REARRANGED_TOKENS && 5 * (int64_t)w->stale_words > 3 * (int64_t)w->stale;
}

bool repetition_add(repetition_watch *w, int token, span bytes)
{
    int entry = token + 1; /* so that no token equals the zeros that the ring starts with */
    bool cycles = completes_cycle(w, entry);
    w->count++;
    int at = (int)(newest_first(w) - w->recent);
    w->recent[at] = w->recent[at + LONGEST_CYCLE] = entry;
    return only_rearranges(w, bytes) || cycles;
}

void repetition_reset(repetition_watch *w)
{
    table_free(&w->phrases);
    memset(w, 0, sizeof *w);
}
