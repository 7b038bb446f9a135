/* speculator.c - choosing between the two sources of a draft.
 *
 * Lookup is nearly free, so it always guesses. The draft model costs time, so it runs only where the
 * controller expects it to beat both lookup and no draft. Otherwise it gets an occasional short probe, which
 * keeps its track record alive. Probes run up a debt of time, and a small share of each step pays it off. */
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
/* The tokens that a probe guesses. */
#define PROBE_LENGTH 3
/* One draft in this many is a token longer or shorter, or a size that was once timed badly would stay so. */
#define EXPLORING_PERIOD 12
/* What a further row is taken to add to a step of one row, until it is measured. The target's is far more
 * than the draft model's, since each row brings in other experts. */
#define STEP_SLOPE 0.25
#define DRAFTING_SLOPE 0.04

/* One source's latest guess, as the tokens come in. */
typedef struct {
    proposal guess;
    int scored; /* how many of its tokens are settled; all of them after a wrong one */
    track_record record;
} source;

typedef struct {
    source model, lookup;
    int copy_from; /* lookup_propose's `source` */
} slot_sources;

struct speculator {
    speculation_options options;
    drafter *drafter;        /* NULL if there is no draft model, or once it has failed */
    int longest;             /* the most tokens that the draft model can guess */
    int drafts;              /* how many there have been, for exploring */
    timings steps, drafting; /* the target's by rows, and the draft model's by guessed tokens */
    double probing_debt;     /* in seconds */
    int misses;              /* the draft model's, in a row */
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

/* Makes the draft model's guess of `count` tokens, and returns the seconds that it took. After a failure the
 * guess is empty, and the draft model is not used again. */
static double run_model(speculator *s, int slot, const int *tokens, int length, int count)
{
    error err;
    proposal guess = {0};
    bool ok = drafter_catch_up(s->drafter, slot, length - 1, &err);
    /* Catching up is not timed: it costs the same for each token, whenever it is done. */
    double started = clock_seconds();
    if (!ok || !drafter_propose(s->drafter, slot, tokens[length - 1], count, &guess, &err)) {
        log_warning("the draft model has failed, and is no longer used: %s", err.message);
        s->drafter = NULL;
    }
    double seconds = clock_seconds() - started;
    timings_add(&s->drafting, count, seconds);
    if (s->options.replay)
        s->options.replay(s->options.context, length, &guess);
    for (int i = s->options.least; i < guess.count; i++)
        if (guess.confidences[i] < s->options.least_confidence) {
            guess.count = i;
            break;
        }
    set_guess(&s->slots[slot].model, guess);
    return seconds;
}

/* Returns the length to use for a draft of `count` tokens: now and then one more, and then one fewer. */
static int explore(speculator *s, step_outlook outlook, int count)
{
    if (count == 0)
        return 0;
    s->drafts++;
    if (s->drafts % EXPLORING_PERIOD != 0)
        return count;
    int change = s->drafts / EXPLORING_PERIOD % 2 ? 1 : -1;
    return max_int(min_int(count + change, outlook.most), outlook.least);
}

/* Runs the draft model if it promises more than `other`, which is lookup's choice, or else if a probe is due.
 * Returns how much of its guess to verify, which is none if it did not run. */
static draft_choice draft_by_model(speculator *s, int slot, const int *tokens, int length,
                                   step_outlook outlook, draft_choice other)
{
    source *from = &s->slots[slot].model;
    outlook.most = min_int(outlook.most, s->longest);
    draft_choice planned = controller_choose_length(outlook, &from->record, &s->drafting);
    if (planned.count && s->drafting.unit > 0 && (other.count == 0 || planned.rate > other.rate)) {
        bool will_explore = (s->drafts + 1) % EXPLORING_PERIOD == 0;
        int count = will_explore ? planned.count + 1 : planned.count;
        double spent = run_model(s, slot, tokens, length, min_int(count, outlook.most));
        return controller_choose_part(outlook, &from->record, &from->guess, spent);
    }
    /* A probe waits until the last guess is scored, since it would replace it. */
    bool may_probe = s->probing_debt <= PROBING_ADVANCE * s->steps.unit && from->scored == from->guess.count;
    if (other.count == 0 && (outlook.least || may_probe)) {
        double spent =
            run_model(s, slot, tokens, length, min_int(max_int(PROBE_LENGTH, outlook.least), outlook.most));
        if (!outlook.least) /* a draft that the options demand is no probe */
            s->probing_debt += spent;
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

/* Records whether the guess's next token is the one that was picked, and returns that. */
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
    if (mine->copy_from > 0)
        mine->copy_from++;
    score(&mine->lookup, token);
    if (mine->model.scored == mine->model.guess.count)
        return;
    s->misses = score(&mine->model, token) ? 0 : min_int(s->misses + 1, HOPELESS_MISSES);
    /* A guess that was right to its end earns the time for another probe. */
    if (s->misses == 0 && mine->model.scored == mine->model.guess.count)
        s->probing_debt = fmax(s->probing_debt - timings_expect(&s->drafting, PROBE_LENGTH), 0);
}

void speculator_time(speculator *s, int rows, double seconds)
{
    timings_add(&s->steps, rows, seconds);
    double allowed = s->misses < HOPELESS_MISSES ? PROBING_SHARE : PROBING_SHARE / 4;
    s->probing_debt = fmax(s->probing_debt - allowed * seconds, 0);
}
