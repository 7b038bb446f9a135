/* Times decoding with drafts whose acceptance is simulated, beside plain decoding.
 *
 *     speculation MODEL DRAFT TOKENS RATE LENGTH...
 *
 * The draft model really runs. Its tokens are then replaced: each is the right one with probability RATE. The
 * text is random, so that experts vary as they do in use. A LENGTH is fixed, or "auto" for the controller's
 * choice. All the runs take turns of a few tokens, so that a machine whose speed drifts treats them alike. */
#include "base/clock.h"
#include "base/numbers.h"
#include "engine/scheduler.h"

#include <stdio.h>

#define PROMPT 64
#define MOST_RUNS 8
#define TURN 4 /* tokens */

typedef struct {
    generation generation; /* first, so that the two pointers convert */
    engine *engine;
    cache cache;
    scheduler *scheduler;
    int prompt[PROMPT];
    double rate, seconds;
    bool ended;
} run;

static int token_at(const run *r, int position, uint64_t salt)
{
    return (int)(mix_bits((uint64_t)position * 2 + salt) %
                 (uint64_t)engine_model(r->engine)->shape.vocabulary);
}

/* Whether a position is guessed is fixed, so that every run meets the same text. */
static void replay(void *context, int position, proposal *p)
{
    const run *r = context;
    for (int i = 0; i < p->count; i++)
        p->tokens[i] = token_at(r, position + i,
                                rng_uniform(&(rng){mix_bits((uint64_t)position + (uint64_t)i)}) >= r->rate);
    for (int i = 0; i < p->count; i++)
        p->confidences[i] = 0.5f;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static token_outcome pick(generation *g, float *logits, const int *history, int length, int *token,
                          error *err)
{
    (void)logits;
    (void)history;
    (void)err;
    *token = token_at((run *)g, length, 0);
    return TOKEN_GOES_ON;
}

static void progressed(generation *g)
{
    (void)g;
}

static void ended(generation *g, const error *failure)
{
    ((run *)g)->ended = true;
    if (failure)
        fprintf(stderr, "%s\n", failure->message);
}

static bool start(run *r, char **arguments, const char *length, error *err)
{
    int tokens = (int)strtol(arguments[3], NULL, 10), fixed = (int)strtol(length, NULL, 10);
    bool automatic = strcmp(length, "auto") == 0;
    engine_options options = ENGINE_DEFAULTS;
    speculation_options drafts = {false, fixed, automatic ? MAX_DRAFT : fixed, .replay = replay,
                                  .context = r};
    options.path = arguments[1];
    options.draft.path = drafts.most ? arguments[2] : NULL;
    options.plan.context = PROMPT + tokens + 1;
    options.plan.step_rows = PROMPT;
    r->rate = strtod(arguments[4], NULL);
    if (!(r->engine = engine_open(&options, err)) || !engine_load(r->engine, err) ||
        !(r->scheduler = scheduler_open(r->engine, &r->cache, &drafts, err)))
        return false;
    for (int i = 0; i < PROMPT; i++)
        r->prompt[i] = token_at(r, i, 0);
    r->generation = (generation){{r->prompt, PROMPT},      tokens + 1,    ANY_SLOT, .pick = pick,
                                 .progressed = progressed, .ended = ended};
    scheduler_add(r->scheduler, &r->generation);
    return scheduler_step(r->scheduler);
}

int main(int argc, char **argv)
{
    static run runs[MOST_RUNS];
    int count = argc - 4;
    error err = {"usage: speculation MODEL DRAFT TOKENS RATE LENGTH..."};
    bool ok = count > 1 && count <= MOST_RUNS;
    for (int i = 0; ok && i < count; i++)
        ok = start(&runs[i], argv, i ? argv[4 + i] : "0", &err);
    for (int reached = 0; ok && !runs[0].ended; reached += TURN)
        for (int i = 0; i < count; i++) {
            run *r = &runs[(i + reached / TURN) % count]; /* whoever goes first finds the experts cold */
            double started = clock_seconds();
            while (!r->ended && r->generation.result.generated < reached)
                scheduler_step(r->scheduler);
            r->seconds += clock_seconds() - started;
        }
    for (int i = 0; ok && i < count; i++) {
        const generation_result *g = &runs[i].generation.result;
        printf("acceptance %s, length %-4s %6.1f tokens/s, %.3fx plain, %d of %d drafted\n", argv[4],
               i ? argv[4 + i] : "0", (g->generated - 1) / runs[i].seconds, runs[0].seconds / runs[i].seconds,
               g->accepted, g->drafted);
    }
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
