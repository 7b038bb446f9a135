#include "engine/speculation/speculator.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "engine/speculation/lookup.h"

#include <math.h>

/* While the draft model does not pay, it gets this share of the time to show that it would. */
#define PROBING_SHARE 0.006
/* It may borrow the time of this many steps, so that a few unlucky guesses do not put it off for long. */
#define PROBING_ADVANCE 3
/* After this many wrong tokens in a row it gets a quarter of that share, until one is right. */
#define HOPELESS_MISSES 5
#define PROBE_LENGTH 3
/* Every so many drafts are a token longer or shorter, or a size that was once timed badly would stay so. */
#define EXPLORING_PERIOD 12
/* What a further row adds to a step, until it is measured. Experts make the first far more. */
#define STEP_SLOPE 0.25
#define DRAFTING_SLOPE 0.04

/* One source's latest guess, as the tokens come in. */
typedef struct {
    proposal guess;
    int scored;
    track_record record;
} source;

typedef struct {
    source model, lookup;
    int copy_from;
} slot_sources;

struct speculator {
    speculation_options options;
    drafter *drafter;
    int longest, drafts;
    timings steps, drafting;
    double probing_debt; /* in seconds */
    int misses;          /* the draft model's, in a row */
    slot_sources slots[];
};

speculator *speculator_open(const speculation_options *options, drafter *d, int longest, int slots)
{
    speculator *s = calloc(1, sizeof *s + (size_t)slots * sizeof(slot_sources));
    if (s)
        *s = (speculator){*options, d, longest, .steps.slope = STEP_SLOPE, .drafting.slope = DRAFTING_SLOPE};
    return s;
}

void speculator_close(speculator *s)
{
    free(s);
}

static void set_guess(source *from, proposal guess)
{
    from->guess = guess;
    from->scored = 0;
}

void speculator_reset(speculator *s, int slot)
{
    set_guess(&s->slots[slot].model, (proposal){0});
    set_guess(&s->slots[slot].lookup, (proposal){0});
    s->slots[slot].copy_from = 0;
}

/* Returns the seconds that it took. After a failure there is no draft model. */
static double run_model(speculator *s, int slot, const int *tokens, int length, int count)
{
    error err;
    proposal guess = {0};
    bool ok = drafter_catch_up(s->drafter, slot, length - 1, &err);
    double started = clock_seconds(); /* catching up costs the same for each token, whenever it is done */
    if (!ok || !drafter_propose(s->drafter, slot, tokens[length - 1], count, &guess, &err)) {
        log_warning("the draft model has failed, and is no longer used: %s", err.message);
        s->drafter = NULL;
    }
    double seconds = clock_seconds() - started;
    timings_add(&s->drafting, count, seconds);
    if (s->options.replay)
        s->options.replay(s->options.context, length, &guess);
    for (int i = s->options.least; i < guess.count; i++)
        if (guess.confidences[i] < s->options.least_confidence)
            guess.count = i;
    set_guess(&s->slots[slot].model, guess);
    return seconds;
}

static int explore(speculator *s, step_outlook outlook, int count)
{
    if (count == 0 || ++s->drafts % EXPLORING_PERIOD)
        return count;
    return max_int(min_int(count + (s->drafts / EXPLORING_PERIOD % 2 ? 1 : -1), outlook.most), outlook.least);
}

/* Returns the choice of what to verify, if it made a draft that is better than `other`. */
static draft_choice draft_by_model(speculator *s, int slot, const int *tokens, int length,
                                   step_outlook outlook, draft_choice other)
{
    source *from = &s->slots[slot].model;
    outlook.most = min_int(outlook.most, s->longest);
    draft_choice planned = controller_choose_length(outlook, &from->record, &s->drafting);
    if (planned.count && s->drafting.unit > 0 && (other.count == 0 || planned.rate > other.rate)) {
        bool will_explore = (s->drafts + 1) % EXPLORING_PERIOD == 0;
        double spent =
            run_model(s, slot, tokens, length, min_int(planned.count + will_explore, outlook.most));
        return controller_choose_part(outlook, &from->record, &from->guess, spent);
    }
    bool may_probe = s->probing_debt <= PROBING_ADVANCE * s->steps.unit && from->scored == from->guess.count;
    if (other.count == 0 && (outlook.least || may_probe)) {
        double spent =
            run_model(s, slot, tokens, length, min_int(max_int(PROBE_LENGTH, outlook.least), outlook.most));
        s->probing_debt += outlook.least ? 0 : spent;
        return controller_choose_part(outlook, &from->record, &from->guess, spent);
    }
    return (draft_choice){0};
}

proposal speculator_draft(speculator *s, int slot, const int *tokens, int length, step_outlook *outlook)
{
    slot_sources *mine = &s->slots[slot];
    const source *chosen = &mine->lookup;
    draft_choice best = {0};
    outlook->steps = &s->steps;
    outlook->most = min_int(outlook->most, s->options.most);
    outlook->least = min_int(s->options.least, outlook->most);
    if (outlook->most <= 0)
        return (proposal){0};
    if (s->options.by_lookup) {
        set_guess(&mine->lookup, lookup_propose(tokens, length, outlook->most, &mine->copy_from));
        best = controller_choose_part(*outlook, &mine->lookup.record, &mine->lookup.guess, 0);
    }
    draft_choice modelled =
        s->drafter ? draft_by_model(s, slot, tokens, length, *outlook, best) : (draft_choice){0};
    if (modelled.count) {
        best = modelled;
        chosen = &mine->model;
    }
    proposal draft = chosen->guess;
    draft.count = min_int(explore(s, *outlook, best.count), draft.count);
    outlook->rows += draft.count;
    outlook->tokens += best.tokens;
    return draft;
}

/* Returns whether the guess had the token. */
static bool score(source *from, int token)
{
    if (from->scored == from->guess.count)
        return false;
    bool right = from->guess.tokens[from->scored] == token;
    record_add(&from->record, from->guess.confidences[from->scored], right);
    from->scored = right ? from->scored + 1 : from->guess.count;
    return right;
}

void speculator_observe(speculator *s, int slot, int token)
{
    slot_sources *mine = &s->slots[slot];
    mine->copy_from += mine->copy_from > 0;
    score(&mine->lookup, token);
    if (mine->model.scored == mine->model.guess.count)
        return;
    s->misses = score(&mine->model, token) ? 0 : min_int(s->misses + 1, HOPELESS_MISSES);
    if (s->misses == 0 && mine->model.scored == mine->model.guess.count) /* all right: look again soon */
        s->probing_debt = fmax(s->probing_debt - timings_expect(&s->drafting, PROBE_LENGTH), 0);
}

void speculator_time(speculator *s, int rows, double seconds)
{
    timings_add(&s->steps, rows, seconds);
    double allowed = s->misses < HOPELESS_MISSES ? PROBING_SHARE : PROBING_SHARE / 4;
    s->probing_debt = fmax(s->probing_debt - allowed * seconds, 0);
}
