/* slots.c - choosing, filling and emptying slots.
 *
 * A generation can reuse tokens in two ways. Its slot may still hold them from an earlier generation, which
 * costs nothing but reaches back only as far as the window layers' rings. Or the prompt cache copies them
 * in. */
#include "engine/slots.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "engine/state.h"

#include <assert.h>

/* While a slot generates, the cache copies pages out only after this many tokens. The rings hold at least
 * this much beyond the window. */
#define CAPTURE_PERIOD 128

bool slots_open(slots *s, const engine *e, prefix_cache *prefixes, error *err)
{
    *s = (slots){e->device, prefixes, e->plan.capacity.sequences, e->plan.capacity.context};
    assert(s->count > 0 && s->count <= MAX_SEQUENCES);
    if (e->draft) {
        s->drafter = drafter_open(e->draft, s->count);
        if (!s->drafter)
            return fail(err, "not enough memory for the draft model");
    }
    for (int i = 0; i < s->count; i++) {
        s->all[i].tokens = calloc((size_t)s->context, sizeof(int));
        if (!s->all[i].tokens)
            return fail(err, "not enough memory for %d slots", s->count);
    }
    return true;
}

void slots_close(slots *s)
{
    for (int i = 0; i < s->count; i++)
        free(s->all[i].tokens);
    drafter_close(s->drafter);
}

void slots_rewind(slots *s, int index, int length)
{
    length = s->device->rewind(s->device, index, length);
    if (s->drafter)
        drafter_truncate(s->drafter, index, length);
}

int slots_lent_tokens(const slots *s)
{
    int tokens = 0;
    for (int i = 0; i < s->count; i++)
        tokens += s->all[i].is_lent ? slot_length(s, i) : 0;
    return tokens;
}

void slots_hand_over(slots *s, int index, tenant holder)
{
    assert(slot_is_idle(&s->all[index]));
    slots_rewind(s, index, 0);
    s->all[index].tenant = holder;
    s->all[index].reusable = true;
    s->all[index].last_used = clock_seconds();
}

int common_start(const int *a, int a_length, const int *b, int b_length)
{
    int common = 0, most = min_int(a_length, b_length);
    while (common < most && a[common] == b[common])
        common++;
    return common;
}

/* How many of the generation's tokens an idle slot holds. The last never counts, since it must be evaluated
 * for its logits. */
static int reusable(const slots *s, int index, const generation *g)
{
    const slot *idle = &s->all[index];
    if (!g->reuse || !idle->reusable || !same_tenant(idle->tenant, g->tenant))
        return 0;
    return common_start(idle->tokens, slot_length(s, index), g->tokens, g->length - 1);
}

/* Among the idle slots other than `spared` that hold at least `least_length` tokens; else ANY_SLOT. */
static int least_recently_used(const slots *s, int spared, int least_length)
{
    int found = ANY_SLOT;
    for (int i = 0; i < s->count; i++)
        if (slot_is_idle(&s->all[i]) && i != spared && slot_length(s, i) >= least_length &&
            (found == ANY_SLOT || s->all[i].last_used < s->all[found].last_used))
            found = i;
    return found;
}

int slots_choose(const slots *s, const generation *g)
{
    if (g->wanted_slot != ANY_SLOT)
        return slot_is_idle(&s->all[g->wanted_slot]) ? g->wanted_slot : ANY_SLOT;
    int best = least_recently_used(s, ANY_SLOT, 0), longest = 0;
    for (int i = 0; i < s->count; i++) {
        int common = slot_is_idle(&s->all[i]) ? reusable(s, i, g) : 0;
        /* A side task that shares only the system text should not cost a conversation its slot. So a match
         * counts only if it keeps half of the slot, or is the whole prompt. */
        if (common > longest && (2 * common >= slot_length(s, i) || common == g->length - 1)) {
            best = i;
            longest = common;
        }
    }
    return best;
}

bool slots_make_room(slots *s, int tokens, int spared)
{
    while (s->device->sequences->tokens + tokens > s->context) {
        int idle = least_recently_used(s, spared, 1);
        if (idle == ANY_SLOT)
            return false;
        slots_rewind(s, idle, 0);
        s->all[idle].last_used = 0;
    }
    return true;
}

/* Logs how much of the prompt was reused, and why not more. */
static void explain(const slots *s, const generation *g, prefix_match match, double seconds)
{
    buffer why = {0};
    int message = 0;
    while (message < g->prompt.mark_count && g->prompt.marks[message] <= match.known)
        message++;
    if (!g->reuse)
        buffer_puts(&why, "reuse is off");
    else if (match.known >= g->length - 1)
        buffer_puts(&why, "all of it was seen before");
    else if (match.restored && match.known >= g->length - KV_PAGE)
        buffer_puts(&why, "the rest is less than a page of the cache");
    else if (message == g->prompt.mark_count)
        buffer_printf(&why, "new from token %d", match.known);
    else if (message == 0)
        buffer_printf(&why, "new from token %d, in the system text or tools", match.known);
    else
        buffer_printf(&why, "new from token %d, in message %d after the system text", match.known, message);
    if (match.resumed + KV_PAGE <= match.known)
        buffer_puts(&why, s->prefixes ? ", but the window layers have no snapshot there"
                                      : ", but the window layers have moved on and the cache is off");
    const char *source = "";
    if (match.from_disk)
        source = " from disk";
    else if (match.restored)
        source = " from memory";
    log_info("%s: slot %d reuses %d of %d tokens%s in %.0f ms; %s", g->name, g->result.slot, match.resumed,
             g->length, source, 1e3 * seconds, buffer_span(&why).data);
    buffer_free(&why);
}

void slots_take(slots *s, int index, generation *g)
{
    slot *taken = &s->all[index];
    assert(slot_is_idle(taken));
    double started = clock_seconds();
    prefix_match match = {.known = reusable(s, index, g)};
    if (s->drafter)
        drafter_truncate(s->drafter, index, match.known);
    taken->user = g;
    taken->tenant = g->tenant;
    taken->reusable = g->reuse;
    taken->cached = s->prefixes && g->reuse;
    g->result.slot = index;
    slots_make_room(s, g->length - slot_length(s, index), index);
    if (taken->cached)
        match = prefix_begin(s->prefixes, index, g->tenant,
                             (marked_tokens){g->tokens, g->length, g->prompt.marks, g->prompt.mark_count},
                             match.known);
    else
        match.resumed = s->device->rewind(s->device, index, match.known);
    assert(match.resumed < g->length);
    memcpy(taken->tokens, g->tokens, (size_t)match.resumed * sizeof(int));
    slots_rewind(s, index, match.resumed);
    if (s->drafter && taken->cached)
        drafter_load(s->drafter, index, s->prefixes, match.resumed);
    taken->captured = match.resumed;
    if (g->name[0])
        explain(s, g, match, clock_seconds() - started);
}

int slots_step_limit(const slots *s, int index)
{
    return (s->all[index].cached ? prefix_limit(s->prefixes, index) : s->context) - slot_length(s, index);
}

void slots_advanced(slots *s, int index)
{
    slot *busy = &s->all[index];
    assert(busy->user);
    int length = slot_length(s, index);
    if (busy->cached && (length <= busy->user->prompt.length || length - busy->captured >= CAPTURE_PERIOD)) {
        prefix_capture(s->prefixes, index, busy->tokens);
        busy->captured = length;
    }
    /* The taps at the prompt's end serve a retry, and the reply may push them out of the drafter's ring. */
    if (s->drafter && busy->cached && length == busy->user->prompt.length)
        drafter_save(s->drafter, index, s->prefixes, busy->tokens);
}

void slots_release(slots *s, int index, bool poisoned)
{
    slot *done = &s->all[index];
    if (poisoned)
        slots_rewind(s, index, 0);
    if (done->cached && poisoned)
        prefix_forget(s->prefixes, index);
    else if (done->cached)
        prefix_end(s->prefixes, index, done->tokens);
    if (s->drafter && done->cached)
        drafter_save(s->drafter, index, s->prefixes, done->tokens);
    done->user = NULL;
    done->last_used = done->reusable ? clock_seconds() : 0; /* of no use to anyone, it is taken first */
}
