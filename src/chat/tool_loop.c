/* tool_loop.c - walks a conversation's exchanges, and counts how long each short cycle has lasted.
 *
 * An exchange is a turn of calls with their results. A user's message, or a turn that is no exchange, starts
 * the count again; a system message does not. */
#include "chat/tool_loop.h"

#include "base/numbers.h"
#include "chat/schema/value.h"
#include "chat/stamps.h"

#define LONGEST_CYCLE 3 /* exchanges */
#define ROUNDS_BEFORE_NOTE 4
#define ROUNDS_BEFORE_BAN 8
#define POLLING_PATIENCE 3 /* a cycle that waits for something gets this many times the rounds */

static const char NOTE[] =
    "\n\n[This same call has given this same result several times now. Unless you are waiting "
    "for something to change, try another approach, or tell the user what is in the way.]";

/* An assistant's calls, and their results, which are the messages after it. */
typedef struct {
    const message *turn;
    int results; /* how many; they are turn[1] onward */
    digest calls;
    bool is_read;   /* the rest is filled in; few exchanges repeat a call, and only those need it */
    digest outcome; /* of the results, without their stamps */
    bool polls;     /* a call or a result speaks of waiting */
} exchange;

typedef struct {
    exchange recent[LONGEST_CYCLE + 1]; /* the newest first */
    int repeats[LONGEST_CYCLE];         /* [i]: how many in a row have equalled the one i + 1 before them */
} history;

static digest call_digest(span name, json_object *arguments)
{
    return digest_text(value_digest(arguments), name);
}

static digest digest_at(const message *turn, int index)
{
    return call_digest(buffer_span(&call_at(turn, index)->name), call_at(turn, index)->arguments);
}

/* Ignores case. The text is followed by a NUL, and `words` ends with NULL. */
static bool mentions_any(span text, const char *const *words)
{
    while (*words && !strcasestr(text.data, *words))
        words++;
    return *words != NULL;
}

/* A call polls if its tool's name or its arguments have one of these. */
static const char *const WAITING_WORDS[] = {"sleep", "wait",  "poll",   "status", "watch",
                                            "tail",  "stdin", "output", NULL};

/* Looks only at the strings in a value, and not at its keys: Codex's max_output_tokens is no sign
 * of waiting. */
static bool asks_to_wait(json_object *value)
{
    bool waits = mentions_any(json_text(value), WAITING_WORDS);
    struct json_object_iter member;
    for (size_t i = 0; i < json_length(value); i++)
        waits = waits || asks_to_wait(json_at(value, i));
    if (json_object_is_type(value, json_type_object))
        json_object_object_foreachC(value, member)
        {
            waits = waits || asks_to_wait(member.val);
        }
    return waits;
}

static bool says_not_yet(span result)
{
    static const char *const WORDS[] = {"running", "pending",   "in progress", "in_progress",
                                        "queued",  "not ready", "waiting",     NULL};
    return mentions_any(result, WORDS);
}

/* Fills in `outcome` and `polls`, and opens *stamps on first use. An exchange is read before it gets a note,
 * since the note would change its outcome and has words of waiting. */
static void read_results(exchange *e, stamp_finder **stamps)
{
    if (e->is_read)
        return;
    if (!*stamps)
        *stamps = stamp_finder_open();
    if (!*stamps)
        return;
    e->is_read = true;
    for (int i = 0; i < call_count(e->turn); i++)
        e->polls = e->polls || mentions_any(buffer_span(&call_at(e->turn, i)->name), WAITING_WORDS) ||
                   asks_to_wait(call_at(e->turn, i)->arguments);
    for (int i = 1; i <= e->results; i++) {
        e->outcome = digest_without_stamps(*stamps, e->outcome, buffer_span(&e->turn[i].content));
        e->polls |= says_not_yet(buffer_span(&e->turn[i].content));
    }
}

static bool is_same(exchange *a, exchange *b, stamp_finder **stamps)
{
    if (!b->turn || !digest_equal(a->calls, b->calls))
        return false;
    read_results(a, stamps);
    read_results(b, stamps);
    return digest_equal(a->outcome, b->outcome);
}

/* Returns the most rounds that any cycle has gone which ends with this exchange, counting those of polling at
 * a discount. *length gets that cycle's number of exchanges. */
static int add_exchange(history *h, exchange newest, stamp_finder **stamps, int *length)
{
    int most = 0;
    bool polls = false;
    memmove(h->recent + 1, h->recent, sizeof h->recent - sizeof *h->recent);
    h->recent[0] = newest;
    for (int back = 0; back < LONGEST_CYCLE; back++)
        h->repeats[back] = is_same(h->recent, &h->recent[back + 1], stamps) ? h->repeats[back] + 1 : 0;
    for (int back = 0; back < LONGEST_CYCLE; back++) {
        polls |= h->recent[back].polls;
        int rounds = (1 + h->repeats[back] / (back + 1)) / (polls ? POLLING_PATIENCE : 1);
        if (rounds > most) {
            most = rounds;
            *length = back + 1;
        }
    }
    return most;
}

bool tool_loop_break(conversation *c, reply_rules *rules)
{
    history h = {0};
    stamp_finder *stamps = NULL;
    int rounds = 0, length = 0;
    for (message *m = c->messages, *end = m + c->count; m < end; m++) {
        if (m->role == ROLE_SYSTEM)
            continue;
        if (!call_count(m) || m + 1 == end || m[1].role != ROLE_TOOL) {
            h = (history){0};
            rounds = 0;
            continue;
        }
        exchange e = {m};
        for (int i = 0; i < call_count(m); i++)
            e.calls = digest_with_item(e.calls, digest_at(m, i));
        for (; m + 1 < end && m[1].role == ROLE_TOOL; m++)
            e.results++;
        rounds = add_exchange(&h, e, &stamps, &length);
        if (rounds >= ROUNDS_BEFORE_NOTE)
            buffer_puts(&m->content, NOTE);
    }
    stamp_finder_close(stamps);
    /* A client that requires a call gets one, whichever it is. */
    for (int back = 0; rounds >= ROUNDS_BEFORE_BAN && !rules->must_call && back < length; back++)
        for (int i = 0; i < call_count(h.recent[back].turn); i++) {
            digest call = digest_at(h.recent[back].turn, i);
            buffer_append(&rules->repeated, &call, sizeof call);
        }
    return rounds >= ROUNDS_BEFORE_NOTE;
}

bool tool_loop_has_call(const reply_rules *rules, span name, span arguments)
{
    json_object *parsed;
    if (!json_parse(arguments, &parsed, &(error){0}))
        return false;
    digest call = call_digest(name, parsed);
    json_object_put(parsed);
    for (int i = 0; i < BUFFER_COUNT(&rules->repeated, digest); i++)
        if (digest_equal(BUFFER_ITEMS(&rules->repeated, digest)[i], call))
            return true;
    return false;
}
