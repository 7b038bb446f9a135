#include "chat/tool_loop.h"

#include "base/numbers.h"
#include "chat/fingerprint.h"

#define LONGEST_CYCLE 3
#define ROUNDS_BEFORE_NOTE 4
#define ROUNDS_BEFORE_BAN 8
#define POLLING_PATIENCE 3 /* times as many */

/* An assistant's calls, and their results. */
typedef struct {
    const message *turn;
    digest outcome;
    bool polls;
} exchange;

typedef struct {
    exchange recent[LONGEST_CYCLE]; /* the newest first */
    int repeats[LONGEST_CYCLE];     /* how many in a row were equal to the one that far before them */
} history;

static bool mentions_any(const char *text, const char *const *words)
{
    while (*words && !strcasestr(text, *words))
        words++;
    return *words != NULL;
}

static bool asks_to_wait(json_object *calls)
{
    static const char *const WORDS[] = {"sleep", "wait",  "poll",   "status", "watch",
                                        "tail",  "stdin", "output", NULL};
    buffer text = {0};
    json_write(&text, calls);
    bool waits = mentions_any(buffer_span(&text).data, WORDS);
    buffer_free(&text);
    return waits;
}

static bool says_not_yet(const message *result)
{
    static const char *const WORDS[] = {"running", "pending",   "in progress", "in_progress",
                                        "queued",  "not ready", "waiting",     NULL};
    return mentions_any(buffer_span(&result->content).data, WORDS);
}

/* Returns how many rounds of a cycle end with it, counting polling at a discount, and the cycle's next turn.
 */
static int add_exchange(history *h, exchange newest, const message **next)
{
    int most = 0;
    bool polls = newest.polls;
    for (int back = 0; back < LONGEST_CYCLE; back++) {
        const exchange *earlier = &h->recent[back];
        h->repeats[back] =
            earlier->turn && digest_equal(earlier->outcome, newest.outcome) ? h->repeats[back] + 1 : 0;
        int rounds = (1 + h->repeats[back] / (back + 1)) / (polls ? POLLING_PATIENCE : 1);
        if (rounds > most) {
            most = rounds;
            *next = back ? h->recent[back - 1].turn : newest.turn;
        }
        polls |= earlier->polls;
    }
    memmove(h->recent + 1, h->recent, sizeof h->recent - sizeof *h->recent);
    h->recent[0] = newest;
    return most;
}

bool tool_loop_break(conversation *c, reply_rules *rules)
{
    history h = {0};
    const message *next = NULL;
    int rounds = 0;
    for (message *m = c->messages, *end = m + c->count; m < end; m++) {
        if (m->role == ROLE_SYSTEM)
            continue;
        if (!m->calls || m + 1 == end || m[1].role != ROLE_TOOL) {
            h = (history){0};
            rounds = 0;
            continue;
        }
        exchange e = {m, fingerprint_turn(span_of(""), m->calls), asks_to_wait(m->calls)};
        while (m + 1 < end && m[1].role == ROLE_TOOL) {
            e.outcome = digest_text(e.outcome, buffer_span(&(++m)->content));
            e.polls |= says_not_yet(m);
        }
        rounds = add_exchange(&h, e, &next);
        if (rounds >= ROUNDS_BEFORE_NOTE)
            buffer_puts(
                &m->content,
                "\n\n[This same call has given this same result several times now. Unless you are waiting "
                "for something to change, try another approach, or tell the user what is in the way.]");
    }
    if (rounds >= ROUNDS_BEFORE_BAN && next)
        rules_forbid_tool(rules, json_text(json_get(json_at(next->calls, 0), "name")));
    return rounds >= ROUNDS_BEFORE_NOTE;
}
