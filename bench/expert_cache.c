/* The expert cache's hit rate, beside LRU and the best that any policy could do, on made-up routing.
 *
 * One layer has S's 256 experts, of which a token chooses 10. Their popularity is skewed as the planner
 * assumes: the hottest 60% serve 87% of the choices. Which experts are the hot ones changes every
 * SUBJECT_TOKENS. Tokens are otherwise independent, so nothing is gained from a choice having been made just
 * before. */
#include "device/gpu/expert_cache.h"
#include "base/numbers.h"
#include "base/random.h"

#include <math.h>
#include <stdio.h>

enum { EXPERTS = 256, USED = 10, TOKENS = 20000, SUBJECT_TOKENS = 2000, CHOICES = TOKENS * USED };

static expert_choice trace[CHOICES];
static int next_use[CHOICES]; /* the token that makes the same choice again */

typedef struct {
    int hits, uploads;
} outcome;

static void make_trace(void)
{
    rng r = {1};
    int upcoming[EXPERTS];
    for (int i = 0; i < CHOICES;) {
        int subject = i / USED / SUBJECT_TOKENS, rank = (int)(EXPERTS * (1 - pow(rng_uniform(&r), 1 / 2.2)));
        bool is_new = true;
        trace[i].expert = (rank * (37 + 2 * subject) + 101 * subject) % EXPERTS;
        for (int earlier = i - i % USED; earlier < i; earlier++)
            is_new &= trace[earlier].expert != trace[i].expert;
        i += is_new;
    }
    for (int e = 0; e < EXPERTS; e++)
        upcoming[e] = TOKENS;
    for (int i = CHOICES - 1; i >= 0; i--) {
        next_use[i] = upcoming[trace[i].expert];
        upcoming[trace[i].expert] = i / USED;
    }
}

/* A refill takes the next token, during which its frame is of no use. */
static outcome run_ours(int frames)
{
    static const shape LAYER = {.layer_count = 1, .experts = EXPERTS, .experts_used = USED};
    expert_cache c;
    refill under_way;
    int count = 0;
    if (!expert_cache_open(&c, &LAYER, NULL, &(error){0}))
        return (outcome){0};
    expert_cache_hold(&c, 0, 0, frames);
    for (int i = 0; i < CHOICES; i += USED) {
        expert_cache_use(&c, 0, trace + i, 1);
        if (count)
            expert_cache_filled(&c, under_way);
        count = expert_cache_choose(&c, &under_way, 1);
    }
    expert_cache_close(&c);
    return (outcome){(int)c.counts.hits, (int)c.counts.refills};
}

/* After each token, a missed expert replaces the held one of least worth, if its own is more. Worth is how
 * recently it was used, or with foresight how soon it will be, which is Belady's optimum. Uploads are free.
 */
static outcome run_by_worth(int frames, bool foresees)
{
    int worth[EXPERTS];
    bool held[EXPERTS];
    outcome o = {0};
    for (int e = 0; e < EXPERTS; e++) {
        worth[e] = -TOKENS;
        held[e] = e < frames;
    }
    for (int first = 0; first < CHOICES; first += USED) {
        for (int i = first; i < first + USED; i++) {
            o.hits += held[trace[i].expert];
            worth[trace[i].expert] = foresees ? -next_use[i] : i;
        }
        for (int i = first; i < first + USED; i++) {
            int missed = trace[i].expert, least = missed;
            for (int e = 0; e < EXPERTS && !held[missed]; e++)
                least = held[e] && worth[e] < worth[least] ? e : least;
            o.uploads += least != missed;
            held[missed] |= least != missed;
            held[least] &= least == missed;
        }
    }
    return o;
}

static void print_cell(outcome o)
{
    printf(" %.1f%% (%.2f) |", 100.0 * o.hits / CHOICES, (double)o.uploads / TOKENS);
}

int main(void)
{
    make_trace();
    printf(
        "Hit rate (uploads a token)\n\n| Resident | Lagoon | LRU | Offline optimum |\n|---|---|---|---|\n");
    for (int percent = 10; percent <= 40; percent *= 2) {
        int frames = (EXPERTS * percent + 50) / 100;
        printf("| %d%% |", percent);
        print_cell(run_ours(frames));
        print_cell(run_by_worth(frames, false));
        print_cell(run_by_worth(frames, true));
        printf("\n");
    }
    return 0;
}
