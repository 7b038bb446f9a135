#include "engine/scheduler.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "engine/sampler.h"
#include "engine/slots.h"
#include "engine/state.h"

#include <assert.h>
#include <math.h>

/* Room that a generation is expected to need for its reply. Beyond it, others may have to wait or give way.
 */
#define REPLY_ROOM 1024
/* While others generate, a prompt is read in pieces of about this long, and they then get a share of that
 * time. */
#define PIECE_SECONDS 1.0
#define LEAST_PIECE 64
#define GENERATING_SHARE 0.25

/* In one step, for all slots. */
#define MOST_DRAFT_ROWS 32

/* One generation's rows in a step. */
typedef struct {
    generation *generation;
    int rows;
    proposal draft; /* in rows of its own, after those */
} turn;

struct scheduler {
    engine *engine;
    cache *cache;
    slots slots;
    generation *first; /* in order of arrival */
    speculator *speculator;
    float *logits; /* [slots + MOST_DRAFT_ROWS][vocabulary] */
    turn turns[MAX_SEQUENCES];
    int turn_count, rows;
    bool reads_prompt; /* this step does */
    bool oldest_reads_next;
    double row_seconds, generating_credit;
    const generation *starting; /* while it takes its slot */
    double next_interlude;
    int64_t tasks;
    scheduler_status totals;
};

static void step_during_restore(void *context);

scheduler *scheduler_open(engine *e, cache *c, const speculation_options *speculation, error *err)
{
    scheduler *s = calloc(1, sizeof *s);
    float *logits =
        calloc((size_t)(e->plan.capacity.sequences + MOST_DRAFT_ROWS) * (size_t)e->model.shape.vocabulary,
               sizeof *logits);
    if (!s || !logits) {
        free(s);
        free(logits);
        error_set(err, "not enough memory for the scheduler");
        return NULL;
    }
    s->engine = e;
    s->cache = c;
    s->logits = logits;
    if (c->prefixes)
        prefix_set_interlude(c->prefixes, step_during_restore, s);
    if (slots_open(&s->slots, e, c->prefixes, err)) {
        s->speculator = speculator_open(speculation, s->slots.drafter,
                                        e->draft ? e->draft->model.encoder.longest : 0, s->slots.count);
        if (s->speculator)
            return s;
        error_set(err, "not enough memory for the scheduler");
    }
    scheduler_close(s);
    return NULL;
}

static void end(scheduler *s, generation *g, generation_end how, const error *failure, bool poisoned)
{
    generation **link = &s->first;
    while (*link != g)
        link = &(*link)->next;
    *link = g->next;
    int index = g->in_slot ? g->result.slot : ANY_SLOT;
    generation_result *r = &g->result;
    r->end = how;

    s->totals.prompt_tokens += r->computed;
    s->totals.cached_tokens += r->cached;
    s->totals.generated_tokens += r->generated;
    s->totals.drafted += r->drafted;
    s->totals.accepted += r->accepted;
    s->totals.drafts += r->drafts;
    s->totals.prompt_seconds += r->prompt_seconds;
    s->totals.generation_seconds += r->generation_seconds;
    s->totals.longest = max_int(s->totals.longest, g->length);
    free(g->tokens);
    if (index != ANY_SLOT) {
        slots_rewind(&s->slots, index, g->length - (r->generated > 0)); /* past that, there are only drafts */
        s->slots.all[index].user = NULL;
    }
    g->ended(g, failure); /* first, so that the reply does not wait for the cache */
    if (index != ANY_SLOT)
        slots_release(&s->slots, index, poisoned);
}

void scheduler_cancel_all(scheduler *s)
{
    while (s->first)
        end(s, s->first, END_CANCELLED, NULL, false);
}

void scheduler_empty_slots(scheduler *s)
{
    assert(!s->first && !scheduler_has_lent_slot(s));
    for (int i = 0; i < s->slots.count; i++)
        slots_rewind(&s->slots, i, 0);
}

void scheduler_close(scheduler *s)
{
    if (!s)
        return;
    speculator_close(s->speculator);
    slots_close(&s->slots);
    free(s->logits);
    free(s);
}

void scheduler_add(scheduler *s, generation *g)
{
    generation **link = &s->first;
    while (*link)
        link = &(*link)->next;
    *link = g;
    g->next = NULL;
    g->result = (generation_result){.slot = ANY_SLOT};
    g->length = g->prompt.length;
    g->in_slot = false;
    g->started = g->first_picked = 0;
    g->tokens = malloc((size_t)(g->length + g->max_tokens) * sizeof *g->tokens);
    if (g->tokens)
        memcpy(g->tokens, g->prompt.tokens, (size_t)g->length * sizeof *g->tokens);
    else
        end(s, g, END_CANCELLED, &(error){"not enough memory for the request"}, false);
}

/* Admission. */

static int unread(const scheduler *s, const generation *g)
{
    return g->length - slot_length(&s->slots, g->result.slot);
}

static int expected_length(const generation *g)
{
    return g->length + min_int(g->max_tokens - g->result.generated, REPLY_ROOM);
}

/* Agents send several requests at once that start alike. The later ones wait, and then take it from the
 * cache. */
static bool can_follow_another(scheduler *s, const generation *g)
{
    for (const generation *other = s->first; g->reuse && other != g; other = other->next) {
        if (!other->in_slot || !s->slots.all[other->result.slot].cached ||
            !same_tenant(other->tenant, g->tenant))
            continue;
        int shared =
            common_start(other->tokens, other->prompt.length, g->tokens, g->length - 1) / KV_PAGE * KV_PAGE;
        if (shared > slot_length(&s->slots, other->result.slot)) {
            prefix_mark_branch(s->cache->prefixes, other->result.slot, shared);
            return true;
        }
    }
    return false;
}

static void start(scheduler *s, generation *g, int index)
{
    bool first_time = g->started == 0;
    if (first_time)
        g->started = clock_seconds();
    s->starting = g;
    slots_take(&s->slots, index, g);
    s->starting = NULL;
    speculator_reset(s->speculator, index);
    g->in_slot = true;
    s->totals.slots[index].task = s->tasks++;
    if (first_time) {
        g->result.cached = slot_length(&s->slots, index);
        g->progressed(g);
    }
}

static int promised_tokens(const scheduler *s)
{
    int tokens = slots_lent_tokens(&s->slots);
    for (const generation *g = s->first; g; g = g->next)
        tokens += g->in_slot ? expected_length(g) : 0;
    return tokens;
}

/* Others can go on, and end, while one starts. */
static void admit(scheduler *s)
{
    for (generation *g = s->first; g; g = g->next) {
        int index = g->in_slot ? ANY_SLOT : slots_choose(&s->slots, g);
        if (index == ANY_SLOT || can_follow_another(s, g))
            continue;
        if (promised_tokens(s) + expected_length(g) > s->slots.context)
            return; /* nobody passes it, or a long prompt could wait for ever */
        start(s, g, index);
    }
}

static void preempt_newest(scheduler *s)
{
    generation *newest = NULL;
    for (generation *g = s->first; g; g = g->next)
        newest = g->in_slot ? g : newest;
    if (!newest)
        return;
    log_info("%s: waits, since the replies under way have filled the context", newest->name);
    slots_release(&s->slots, newest->result.slot, false);
    newest->in_slot = false;
    s->totals.preemptions++;
}

/* Choosing a step's rows. */

static void add_turn(scheduler *s, generation *g, int rows)
{
    s->turns[s->turn_count++] = (turn){g, rows};
    s->rows += rows;
}

static bool has_turn(const scheduler *s, const generation *g)
{
    for (int i = 0; i < s->turn_count; i++)
        if (s->turns[i].generation == g)
            return true;
    return false;
}

/* The shortest first, so that a quick request passes a long one; but every other step is the oldest's. */
static generation *next_reader(const scheduler *s)
{
    generation *best = NULL;
    for (generation *g = s->first; g; g = g->next)
        if (g->in_slot && !has_turn(s, g) &&
            (!best || (!s->oldest_reads_next && unread(s, g) < unread(s, best))))
            best = g;
    return best;
}

static int prompt_rows_allowed(const scheduler *s)
{
    const plan *p = &s->engine->plan;
    int rows = p->capacity.step_rows - s->rows;
    if (s->rows && s->generating_credit > 0)
        return 0;
    if (s->rows == 0 || plan_streams_experts(p)) /* a short step would cost as much as a long one */
        return rows;
    return (int)fmin(rows,
                     s->row_seconds > 0 ? fmax(PIECE_SECONDS / s->row_seconds, LEAST_PIECE) : LEAST_PIECE);
}

static void choose_generating_turns(scheduler *s)
{
    s->turn_count = s->rows = 0;
    for (generation *g = s->first; g; g = g->next)
        if (g->in_slot && unread(s, g) == 1)
            add_turn(s, g, 1);
    s->reads_prompt = false;
}

static void choose_turns(scheduler *s)
{
    choose_generating_turns(s);
    int left = prompt_rows_allowed(s);
    for (generation *g; left > 0 && (g = next_reader(s));) {
        int rows =
            min_int(min_int(unread(s, g), left), max_int(slots_step_limit(&s->slots, g->result.slot), 1));
        add_turn(s, g, rows);
        s->reads_prompt = true;
        left -= rows;
    }
}

/* Only in steps that read no prompt, and never at the cost of another's room. */
static void add_drafts(scheduler *s)
{
    const capacity *c = &s->engine->plan.capacity;
    int last = min_int(min_int(s->rows + MOST_DRAFT_ROWS, c->step_rows),
                       c->context - s->engine->device->sequences->tokens);
    step_outlook outlook = {.rows = s->rows, .tokens = s->rows};
    for (turn *t = s->turns; t < s->turns + s->turn_count && !s->reads_prompt; t++) {
        const generation *g = t->generation;
        outlook.most =
            g->first_picked == 0 ? 0 : min_int(last - outlook.rows, g->max_tokens - g->result.generated - 1);
        t->draft = speculator_draft(s->speculator, g->result.slot, g->tokens, g->length, &outlook);
    }
    s->rows = outlook.rows;
}

/* Running it. */

static step write_rows(scheduler *s)
{
    engine *e = s->engine;
    step written = {e->rows, 0, s->logits, &e->interrupt};
    for (const turn *t = s->turns; t < s->turns + s->turn_count; t++) {
        const generation *g = t->generation;
        int index = g->result.slot, first = slot_length(&s->slots, index);
        for (int position = first; position < first + t->rows + t->draft.count; position++) {
            int token = position < g->length ? g->tokens[position] : t->draft.tokens[position - g->length];
            float *taps =
                s->slots.drafter ? drafter_taps_for(s->slots.drafter, index, position, g->length) : NULL;
            s->slots.all[index].tokens[position] = token;
            e->rows[written.count++] = (step_row){index, position, token, position >= g->length - 1, taps};
            if (taps) {
                written.tapped_layers = e->draft->model.encoder.tapped_layers;
                written.tap_count = e->draft->model.encoder.taps;
            }
        }
    }
    return written;
}

bool scheduler_check_files(const scheduler *s, error *err)
{
    const engine *e = s->engine;
    return gguf_check_unchanged(e->file, err) && (!e->draft || gguf_check_unchanged(e->draft->file, err));
}

static bool evaluate(scheduler *s, error *err)
{
    engine *e = s->engine;
    step rows = write_rows(s);
    double started = clock_seconds();
    bool ok = e->device->run(e->device, &rows, err);
    double seconds = clock_seconds() - started;
    if (!scheduler_check_files(s, err)) { /* after the step, since it can have read either version */
        ok = false;
        e->device->lost = e->device->poisoned = true;
        e->device->cause_of_loss = *err;
    }
    s->generating_credit = s->reads_prompt ? GENERATING_SHARE * seconds : s->generating_credit - seconds;
    s->oldest_reads_next ^= s->reads_prompt;
    if (!s->reads_prompt)
        speculator_time(s->speculator, s->rows, seconds);
    if (s->rows >= LEAST_PIECE)
        s->row_seconds = seconds / s->rows;
    s->totals.steps++;
    s->totals.busy_slots += s->turn_count;
    return ok;
}

/* Returns whether the generation goes on. `drafted` is the token that the next row has, or -1. */
static bool pick(scheduler *s, generation *g, float *logits, int drafted)
{
    error err;
    if (!logits_are_finite(logits, s->engine->model.shape.vocabulary, &err)) {
        end(s, g, END_CANCELLED, &err, true);
        return false;
    }
    if (g->first_picked == 0)
        g->first_picked = clock_seconds();
    g->result.generation_seconds = clock_seconds() - g->first_picked;
    token_outcome outcome = TOKEN_GOES_ON;
    if (g->max_tokens > 0) {
        g->result.generated++;
        outcome = g->pick(g, logits, g->tokens, g->length, &g->tokens[g->length], &err);
        g->result.accepted += g->tokens[g->length] == drafted;
        speculator_observe(s->speculator, g->result.slot, g->tokens[g->length++]);
    }
    if (outcome == TOKEN_GOES_ON && g->result.generated < g->max_tokens)
        return true;
    end(s, g, outcome == TOKEN_IS_LAST ? END_STOPPED : END_LIMIT, outcome == TOKEN_FAILED ? &err : NULL,
        false);
    return false;
}

/* Picks from each row for as long as the draft has what was picked. Returns whether the generation goes on.
 */
static bool pick_and_verify(scheduler *s, const turn *t, float *logits)
{
    generation *g = t->generation;
    g->result.drafted += t->draft.count;
    g->result.drafts += t->draft.count > 0;
    for (int row = 0;; row++, logits += s->engine->model.shape.vocabulary) {
        int drafted = row < t->draft.count ? t->draft.tokens[row] : -1;
        if (!pick(s, g, logits, drafted))
            return false;
        if (g->tokens[g->length - 1] != drafted)
            break;
    }
    slots_rewind(&s->slots, g->result.slot, g->length - 1);
    return true;
}

static void advance(scheduler *s)
{
    float *logits = s->logits;
    for (const turn *t = s->turns; t < s->turns + s->turn_count; t++) {
        generation *g = t->generation;
        int index = g->result.slot;
        bool goes_on = true;
        if (g->first_picked == 0) {
            g->result.computed = max_int(slot_length(&s->slots, index) - g->result.cached, 0);
            g->result.prompt_seconds = clock_seconds() - g->started;
            g->progressed(g);
        }
        if (unread(s, g) <= 0) {
            goes_on = pick_and_verify(s, t, logits);
            logits += (size_t)(1 + t->draft.count) * (size_t)s->engine->model.shape.vocabulary;
        }
        if (goes_on)
            slots_advanced(&s->slots, index);
    }
}

static void run_turns(scheduler *s)
{
    error err;
    if (evaluate(s, &err))
        advance(s);
    else
        for (int i = 0; i < s->turn_count; i++)
            end(s, s->turns[i].generation, END_CANCELLED, &err, s->engine->device->poisoned);
}

/* A long prompt takes seconds to come from the disk. Those that are generating get up to half of that time,
 * but none of its room. */
static void step_during_restore(void *context)
{
    scheduler *s = context;
    assert(s->starting && !s->starting->in_slot);
    double started = clock_seconds();
    choose_generating_turns(s);
    if (s->rows == 0 || started < s->next_interlude ||
        !slots_make_room(&s->slots, s->rows + unread(s, s->starting), ANY_SLOT))
        return;
    run_turns(s);
    s->next_interlude = 2 * clock_seconds() - started;
}

void scheduler_admit(scheduler *s)
{
    for (generation *g = s->first, *next; g; g = next) {
        next = g->next;
        if (g->cancel && atomic_load(g->cancel))
            end(s, g, END_CANCELLED, NULL, false);
    }
    admit(s);
}

bool scheduler_step(scheduler *s)
{
    scheduler_admit(s);
    if (!s->first)
        return false;
    for (choose_turns(s); !slots_make_room(&s->slots, s->rows, ANY_SLOT); choose_turns(s))
        preempt_newest(s);
    if (s->turn_count == 0) /* all wait for a slot that is lent, or for its room */
        return false;
    add_drafts(s);
    run_turns(s);
    return true;
}

void scheduler_report(const scheduler *s, scheduler_status *out)
{
    *out = s->totals;
    for (const generation *g = s->first; g; g = g->next) {
        if (g->in_slot)
            out->running++;
        else
            out->waiting++;
    }
    for (int i = 0; i < s->slots.count; i++) {
        const generation *g = s->slots.all[i].user;
        out->slots[i] = (slot_status){
            !slot_is_idle(&s->slots.all[i]), slot_length(&s->slots, i), s->totals.slots[i].task,
            g ? g->result.generated : 0,     g ? g->max_tokens : 0,     g ? g->sampling : (sampling){0},
            g ? g->prompt.length : 0,        g ? g->result.cached : 0,  s->slots.all[i].tenant};
        out->slots[i].sampling.biases = NULL;
        out->slots[i].sampling.dry.breakers = (span){0};
    }
}

bool scheduler_has_lent_slot(const scheduler *s)
{
    for (int i = 0; i < s->slots.count; i++)
        if (s->slots.all[i].is_lent)
            return true;
    return false;
}

slots *scheduler_slots(scheduler *s)
{
    return &s->slots;
}

const cache *scheduler_cache(const scheduler *s)
{
    return s->cache;
}

const engine *scheduler_engine(const scheduler *s)
{
    return s->engine;
}
