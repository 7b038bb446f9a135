/* result_order.c - conversation_order_results, which pairs tools' results with their calls by id.
 *
 * It moves the messages to a new array, a round at a time: an assistant's turn, and all up to the next. The
 * results whose calls it knows are sorted among the places that they had. It runs on the request's thread. */
#include "chat/conversation.h"

#include <stdlib.h>

static const char NO_RESULT[] = "[This call has no result yet.]";

typedef struct {
    int call; /* the index of the call in its turn */
    message *result;
} pairing;

/* Several results of one call keep their order. */
static int by_call(const void *a, const void *b)
{
    const pairing *left = a, *right = b;
    if (left->call != right->call)
        return left->call < right->call ? -1 : 1;
    return (left->result > right->result) - (left->result < right->result);
}

static digest key_of(span id)
{
    return digest_text((digest){0}, id);
}

/* Fills a table from each id to its call's index. It stays empty unless the ids tell all the calls apart. */
static void index_calls(digest_table *calls, const message *turn)
{
    for (int i = 0; i < call_count(turn); i++) {
        span id = call_at(turn, i)->id;
        if (!id.size || table_get(calls, key_of(id)) != NOT_IN_TABLE || !table_put(calls, key_of(id), i)) {
            table_free(calls);
            return;
        }
    }
}

static int call_answered_by(const digest_table *calls, const message *m)
{
    return m->role == ROLE_TOOL ? table_get(calls, key_of(m->answers)) : NOT_IN_TABLE;
}

/* Moves a message to the end of `out`, unless there is no memory. What stays behind owns nothing, but still
 * says which call it answered, since move_round asks that again. */
static void move(conversation *out, message *m)
{
    message *moved = conversation_add(out, m->role);
    if (!moved)
        return;
    *moved = *m;
    *m = (message){.role = m->role, .answers = m->answers};
}

static void note_skipped_calls(conversation *out, int count)
{
    for (int i = 0; i < count; i++) {
        message *note = conversation_add(out, ROLE_TOOL);
        if (!note)
            return;
        buffer_puts(&note->content, NO_RESULT);
    }
}

/* Moves the messages from `first` up to `end`. Only `first` can be an assistant's turn, and it is one unless
 * it starts the conversation. */
static void move_round(conversation *out, message *first, const message *end)
{
    digest_table calls = {0};
    buffer pairings = {0};
    bool all_are_paired = true;
    index_calls(&calls, first);
    for (message *m = first; m < end; m++) {
        pairing pair = {call_answered_by(&calls, m), m};
        if (pair.call != NOT_IN_TABLE)
            buffer_append(&pairings, &pair, sizeof pair);
        else if (m->role == ROLE_TOOL)
            all_are_paired = false;
    }
    pairing *next = pairings.failed ? NULL : BUFFER_ITEMS(&pairings, pairing);
    if (next)
        qsort(next, (size_t)BUFFER_COUNT(&pairings, pairing), sizeof *next, by_call);
    int answered = 0; /* the calls before this index have a result or a note */
    for (message *m = first; m < end; m++) {
        if (!next || call_answered_by(&calls, m) == NOT_IN_TABLE) {
            move(out, m);
            continue;
        }
        if (all_are_paired) /* otherwise a result without an id may be the one that seems to be missing */
            note_skipped_calls(out, next->call - answered);
        answered = next->call + 1;
        move(out, next->result);
        next++;
    }
    buffer_free(&pairings);
    table_free(&calls);
}

void conversation_order_results(conversation *c)
{
    conversation given = {.messages = c->messages, .count = c->count};
    c->messages = NULL;
    c->count = c->capacity = 0;
    for (size_t first = 0, end; first < given.count; first = end) {
        end = first + 1;
        while (end < given.count && given.messages[end].role != ROLE_ASSISTANT)
            end++;
        move_round(c, &given.messages[first], given.messages + end);
    }
    conversation_free(&given);
}
