/* scheduler.c - the loop of continuous batching. Each scheduler_step does this:
 *
 *     1. Admit: end cancelled generations, and give slots to those that wait.
 *     2. Choose: a row for each that is generating, and then pieces of prompts. If the context cannot hold
 *        them, idle slots are emptied and then the newest generation is preempted.
 *     3. Draft: in a step with no prompt, add the guessed tokens that are worth verifying.
 *     4. Evaluate all those rows together.
 *     5. Advance: pick from each generation's logits, and let the prompt cache copy finished pages.
 *
 * A generation's state is only its tokens and how many of them its slot holds. With one unread it is
 * generating, and with more it is reading a prompt, so one that was preempted resumes like a new one. */
#include "engine/scheduler.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "engine/sampler.h"
#include "engine/slots.h"
#include "engine/state.h"

#include <assert.h>
#include <math.h>

/* The tokens that admission sets aside for a reply. One that grows beyond them may make others wait or give
 * way. */
#define REPLY_ROOM 1024
/* While others generate, a prompt is read in pieces that take about PIECE_SECONDS and have at least
 * LEAST_PIECE tokens. After each, the others get GENERATING_SHARE of its time for steps of their own. */
#define PIECE_SECONDS 1.0
#define LEAST_PIECE 64
#define GENERATING_SHARE 0.25

/* The most drafted tokens in one step, for all slots together. */
#define MOST_DRAFT_ROWS 32
static_assert(MAX_SEQUENCES + MOST_DRAFT_ROWS <= MOST_TIMED_ROWS, "every step that only generates is timed");

/* One generation's rows in a step. */
typedef struct {
    generation *generation;
    int rows;       /* for tokens that it has and its slot lacks */
    proposal draft; /* in further rows, after those */
} segment;

#define NOT_DRAFTED (-1) /* in place of a token */

struct scheduler {
    engine *engine;
    cache *cache;
    slots slots;
    generation *first; /* of all that have not ended, with a slot or not, in order of arrival */
    speculator *speculator;
    float *logits; /* [slots + MOST_DRAFT_ROWS][vocabulary] */

    /* The step that is being chosen or run. */
    segment segments[MAX_SEQUENCES];
    int segment_count, rows;
    bool reads_prompt; /* it has a piece of a prompt */

    /* Sharing time between prompts and replies. */
    bool oldest_reads_next;   /* flips with each step that reads a prompt */
    double row_seconds;       /* for each row of the last long step; 0 before there was one */
    double generating_credit; /* seconds for which prompts must still wait while others generate */

    const generation *starting; /* the one that is taking its slot, during which others may step */
    double next_interlude;      /* the clock_seconds before which they may not do so again */

    int64_t tasks; /* how many times a slot was taken */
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

/* Unlinks the generation, tells its owner and frees its slot. With `poisoned`, what it computed may hold NaN
 * and is thrown away. */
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
        /* The last token that was picked is not evaluated, and from its place on there are only drafts. */
        slots_rewind(&s->slots, index, r->generated > 0 ? g->length - 1 : g->length);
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
    assert(!s->first);
    speculator_close(s->speculator);
    slots_close(&s->slots);
    free(s->logits);
    free(s);
}

void scheduler_add(scheduler *s, generation *g)
{
    assert(g->prompt.length > 0 && g->max_tokens >= 0 &&
           g->max_tokens <= s->slots.context - g->prompt.length);
    assert(g->wanted_slot >= ANY_SLOT && g->wanted_slot < s->slots.count);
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

/* How many of its tokens the slot does not hold yet. Right after a step with a draft, it is negative. */
static int unread(const scheduler *s, const generation *g)
{
    return g->length - slot_length(&s->slots, g->result.slot);
}

static int expected_length(const generation *g)
{
    return g->length + min_int(g->max_tokens - g->result.generated, REPLY_ROOM);
}

/* Agents send several requests at once that start alike. So a generation waits while an earlier one is still
 * to compute pages that they share, and then takes them from the cache. This asks for the snapshot that it
 * will need. */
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

/* Gives it the slot, for the first time or after it was preempted. */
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

/* How much of the context the busy and lent slots are expected to need. */
static int promised_tokens(const scheduler *s)
{
    int tokens = slots_lent_tokens(&s->slots);
    for (const generation *g = s->first; g; g = g->next)
        tokens += g->in_slot ? expected_length(g) : 0;
    return tokens;
}

/* While one generation starts, others can step and end (see step_during_restore), so `next` is read only
 * afterwards. */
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

static void add_segment(scheduler *s, generation *g, int rows)
{
    assert(rows > 0 && s->segment_count < s->slots.count);
    s->segments[s->segment_count++] = (segment){g, rows};
    s->rows += rows;
}

static bool has_segment(const scheduler *s, const generation *g)
{
    for (int i = 0; i < s->segment_count; i++)
        if (s->segments[i].generation == g)
            return true;
    return false;
}

/* Whose prompt is read next; NULL if there is none left. The shortest comes first, so that a quick request
 * passes a long one. But every other step is the oldest's, so that it cannot starve. */
static generation *next_reader(const scheduler *s)
{
    generation *best = NULL;
    for (generation *g = s->first; g; g = g->next)
        if (g->in_slot && !has_segment(s, g) &&
            (!best || (!s->oldest_reads_next && unread(s, g) < unread(s, best))))
            best = g;
    return best;
}

/* How many rows of prompts may join the step, which so far has the rows of those that generate. */
static int prompt_rows_allowed(const scheduler *s)
{
    const plan *p = &s->engine->plan;
    int rows = p->capacity.step_rows - s->rows;
    assert(rows >= 0); /* the plan has a row for each slot */
    if (s->rows && s->generating_credit > 0)
        return 0;
    if (s->rows == 0 || plan_streams_experts(p)) /* a short step would cost as much as a long one */
        return rows;
    double piece = s->row_seconds > 0 ? fmax(PIECE_SECONDS / s->row_seconds, LEAST_PIECE) : LEAST_PIECE;
    return (int)fmin(rows, piece);
}

static void choose_generating_segments(scheduler *s)
{
    s->segment_count = s->rows = 0;
    for (generation *g = s->first; g; g = g->next)
        if (g->in_slot && unread(s, g) == 1)
            add_segment(s, g, 1);
    s->reads_prompt = false;
}

static void choose_segments(scheduler *s)
{
    choose_generating_segments(s);
    int left = prompt_rows_allowed(s);
    while (left > 0) {
        generation *g = next_reader(s);
        if (!g)
            break;
        int limit = max_int(slots_step_limit(&s->slots, g->result.slot), 1);
        int rows = min_int(min_int(unread(s, g), left), limit);
        add_segment(s, g, rows);
        s->reads_prompt = true;
        left -= rows;
    }
}

/* Drafts go only into steps that read no prompt, and use only context that is free already, so they never
 * cost another slot its tokens. */
static void add_drafts(scheduler *s)
{
    if (s->reads_prompt)
        return;
    const capacity *c = &s->engine->plan.capacity;
    int free_context = c->context - s->engine->device->sequences->tokens;
    int most_rows = min_int(min_int(s->rows + MOST_DRAFT_ROWS, c->step_rows), free_context);
    step_outlook outlook = {.rows = s->rows, .tokens = s->rows};
    for (segment *part = s->segments; part < s->segments + s->segment_count; part++) {
        const generation *g = part->generation;
        int tokens_after_next = g->max_tokens - g->result.generated - 1;
        /* The step that reads a prompt's last token has no draft. */
        outlook.most = g->first_picked == 0 ? 0 : min_int(most_rows - outlook.rows, tokens_after_next);
        part->draft = speculator_draft(s->speculator, g->result.slot, g->tokens, g->length, &outlook);
    }
    assert(outlook.rows <= s->rows + MOST_DRAFT_ROWS);
    s->rows = outlook.rows;
}

/* Running a step. */

/* Turns the segments into rows, and notes their tokens in the slots. Logits are wanted for a generation's
 * last token and for each drafted one. */
static step write_rows(scheduler *s)
{
    assert(s->rows <= s->engine->plan.capacity.step_rows);
    engine *e = s->engine;
    step written = {e->rows, 0, s->logits, &e->interrupt};
    for (const segment *part = s->segments; part < s->segments + s->segment_count; part++) {
        const generation *g = part->generation;
        int index = g->result.slot, first = slot_length(&s->slots, index);
        for (int position = first; position < first + part->rows + part->draft.count; position++) {
            int token = position < g->length ? g->tokens[position] : part->draft.tokens[position - g->length];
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
    assert(written.count == s->rows);
    return written;
}

bool scheduler_check_files(const scheduler *s, error *err)
{
    const engine *e = s->engine;
    return gguf_check_unchanged(e->file, err) && (!e->draft || gguf_check_unchanged(e->draft->file, err));
}

/* Runs the step on the device, and learns from how long it took. */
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
    if (s->reads_prompt) {
        s->generating_credit = GENERATING_SHARE * seconds;
        s->oldest_reads_next = !s->oldest_reads_next;
    } else {
        s->generating_credit -= seconds;
        speculator_time(s->speculator, s->rows, seconds);
    }
    if (s->rows >= LEAST_PIECE)
        s->row_seconds = seconds / s->rows;
    s->totals.steps++;
    s->totals.busy_slots += s->segment_count;
    return ok;
}

/* Picks one token from a row's logits. `drafted` is the token of the next row, or NOT_DRAFTED. Returns
 * whether the generation goes on; if not, it has ended and must not be touched. */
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
        assert(g->length < g->prompt.length + g->max_tokens);
        int *token = &g->tokens[g->length];
        g->result.generated++;
        outcome = g->pick(g, logits, g->tokens, g->length, token, &err);
        g->length++;
        if (*token == drafted)
            g->result.accepted++;
        speculator_observe(s->speculator, g->result.slot, *token);
    }
    if (outcome == TOKEN_GOES_ON && g->result.generated < g->max_tokens)
        return true;
    end(s, g, outcome == TOKEN_IS_LAST ? END_STOPPED : END_LIMIT, outcome == TOKEN_FAILED ? &err : NULL,
        false);
    return false;
}

/* Picks from each row of `logits`, [1 + draft.count][vocabulary], for as long as the draft has what was
 * picked, and then takes the rest of the draft out of the slot. Returns whether the generation goes on. */
static bool pick_and_verify(scheduler *s, const segment *part, float *logits)
{
    generation *g = part->generation;
    g->result.drafted += part->draft.count;
    if (part->draft.count > 0)
        g->result.drafts++;
    for (int row = 0;; row++, logits += s->engine->model.shape.vocabulary) {
        int drafted = row < part->draft.count ? part->draft.tokens[row] : NOT_DRAFTED;
        if (!pick(s, g, logits, drafted))
            return false;
        if (g->tokens[g->length - 1] != drafted)
            break;
    }
    slots_rewind(&s->slots, g->result.slot, g->length - 1);
    return true;
}

/* After a step, moves each of its generations on. Only those that were read to their end have rows of
 * logits. */
static void advance(scheduler *s)
{
    float *logits = s->logits;
    for (const segment *part = s->segments; part < s->segments + s->segment_count; part++) {
        generation *g = part->generation;
        int index = g->result.slot;
        bool goes_on = true;
        if (g->first_picked == 0) {
            g->result.computed = max_int(slot_length(&s->slots, index) - g->result.cached, 0);
            g->result.prompt_seconds = clock_seconds() - g->started;
            g->progressed(g);
        }
        if (unread(s, g) <= 0) {
            goes_on = pick_and_verify(s, part, logits);
            logits += (size_t)(1 + part->draft.count) * (size_t)s->engine->model.shape.vocabulary;
        }
        if (goes_on)
            slots_advanced(&s->slots, index);
    }
}

static void run_segments(scheduler *s)
{
    error err;
    if (evaluate(s, &err))
        advance(s);
    else
        for (int i = 0; i < s->segment_count; i++)
            end(s, s->segments[i].generation, END_CANCELLED, &err, s->engine->device->poisoned);
}

/* The prompt cache's interlude. A long prompt takes seconds to come from the disk, so those that are
 * generating get up to half of that time, but none of the room that the prompt needs. */
static void step_during_restore(void *context)
{
    scheduler *s = context;
    assert(s->starting && !s->starting->in_slot);
    double started = clock_seconds();
    choose_generating_segments(s);
    if (s->rows == 0 || started < s->next_interlude ||
        !slots_make_room(&s->slots, s->rows + unread(s, s->starting), ANY_SLOT))
        return;
    run_segments(s);
    double ended = clock_seconds();
    s->next_interlude = ended + (ended - started);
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
    choose_segments(s);
    while (!slots_make_room(&s->slots, s->rows, ANY_SLOT)) {
        preempt_newest(s);
        choose_segments(s);
    }
    if (s->segment_count == 0) /* all wait for a slot that is lent, or for its room */
        return false;
    add_drafts(s);
    run_segments(s);
    return true;
}

static slot_status status_of_slot(const scheduler *s, int index)
{
    const slot *one = &s->slots.all[index];
    slot_status status = {.busy = !slot_is_idle(one),
                          .length = slot_length(&s->slots, index),
                          .task = s->totals.slots[index].task,
                          .tenant = one->tenant};
    const generation *g = one->user;
    if (!g)
        return status;
    status.generated = g->result.generated;
    status.max_tokens = g->max_tokens;
    status.prompt_length = g->prompt.length;
    status.cached = g->result.cached;
    status.sampling = g->sampling;
    /* These two point into the request, which the status can outlive. */
    status.sampling.biases = NULL;
    status.sampling.dry.breakers = (span){0};
    return status;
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
    for (int i = 0; i < s->slots.count; i++)
        out->slots[i] = status_of_slot(s, i);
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
