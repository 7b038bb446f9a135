/* estimates.c - running estimates from few and noisy samples.
 *
 * Only one size of step can be timed at once, so each sample must be blamed either on the unit or on that
 * size's multiple. A sample of one row, or of the same size as the last, moves the unit. One that follows a
 * change of size moves the multiple. Sizes that have no samples are interpolated. */
#include "engine/speculation/estimates.h"

#include "base/numbers.h"

#include <assert.h>
#include <math.h>

/* A size's first samples set its time outright; see warm_up. */
#define WARMING_SAMPLES 3
/* A later sample multiplies the unit, or the size's multiple, by its surprise to this power. */
#define DRIFT_RATE 0.1
#define SHAPE_RATE 0.1
/* What is left of a tally's counts after each guess, so it remembers about a hundred. */
#define MEMORY 0.99
/* A source starts as if it had made FIRST_GUESS_WEIGHT guesses with this share right. That is generous, since
 * one that is not tried learns slowly. */
#define FIRST_GUESS 0.7
#define FIRST_GUESS_WEIGHT 5
/* Likewise, a level of confidence starts as if it had made this many guesses at the source's overall rate. */
#define LEVEL_GUESS_WEIGHT 3

/* A size's multiple as its neighbours suggest it: between the nearest sizes that are measured, or on from the
 * one below. */
static double multiple_near(const timings *t, int rows)
{
    int below = rows - 1, above = rows + 1;
    while (below > 1 && t->samples[below] == 0)
        below--;
    while (above <= MOST_TIMED_ROWS && t->samples[above] == 0)
        above++;
    if (below < 1)
        return 1;
    double low = below > 1 ? t->multiples[below] : 1;
    if (above <= MOST_TIMED_ROWS)
        return low + (t->multiples[above] - low) * (rows - below) / (above - below);
    /* The slope is never steeper than the guess. It errs on the cheap side, since a size that looks costly is
     * never tried and so never timed. */
    double slope = below > 1 ? fmin(fmax((low - 1) / (below - 1), t->slope / 8), t->slope) : t->slope;
    return low + (rows - below) * slope;
}

static double multiple_of(const timings *t, int rows)
{
    if (rows == 1 || t->samples[rows] == 0)
        return multiple_near(t, rows);
    double own = t->multiples[rows], near = multiple_near(t, rows);
    /* Neighbours have a say, or the size with the luckiest times would always be chosen. */
    return t->samples[rows] < WARMING_SAMPLES ? fmin(own, near) : (own + near) / 2;
}

double timings_expect(const timings *t, int rows)
{
    return t->unit * multiple_of(t, max_int(min_int(rows, MOST_TIMED_ROWS), 1));
}

/* A size's first steps can be slow while a GPU builds its graph, so the slower of the first two samples is
 * dropped. The third is averaged in. */
static double warm_up(double known, double sample, int seen)
{
    if (seen == 0)
        return sample;
    return seen == 1 ? fmin(known, sample) : (known + sample) / 2;
}

void timings_add(timings *t, int rows, double seconds)
{
    assert(rows > 0);
    if (rows > MOST_TIMED_ROWS || seconds <= 0)
        return;
    int seen = t->samples[rows];
    if (t->unit == 0)
        t->unit = seconds / multiple_of(t, rows);
    /* Bounded, so that one stall cannot undo what is known. */
    double surprise = fmin(fmax(seconds / timings_expect(t, rows), 0.5), 1.5);
    if (seen < WARMING_SAMPLES && rows == 1)
        t->unit = warm_up(t->unit, seconds, seen);
    else if (seen < WARMING_SAMPLES)
        t->multiples[rows] = fmax(warm_up(t->multiples[rows], seconds / t->unit, seen), 1);
    else if (rows == 1 || rows == t->last_rows) /* only a change of size says how sizes compare */
        t->unit *= pow(surprise, DRIFT_RATE);
    else
        t->multiples[rows] = fmax(t->multiples[rows] * pow(surprise, SHAPE_RATE), 1);
    t->samples[rows] = min_int(seen + 1, WARMING_SAMPLES);
    t->last_rows = rows;
}

static int level_of(float confidence)
{
    assert(confidence >= 0 && confidence <= 1);
    return min_int((int)(confidence * CONFIDENCE_LEVELS), CONFIDENCE_LEVELS - 1);
}

static void count(tally *t, bool right)
{
    *t = (tally){t->right * MEMORY + (right ? 1 : 0), t->made * MEMORY + 1};
}

void record_add(track_record *r, float confidence, bool right)
{
    count(&r->all, right);
    count(&r->by_confidence[level_of(confidence)], right);
}

double record_chance(const track_record *r)
{
    return (r->all.right + FIRST_GUESS_WEIGHT * FIRST_GUESS) / (r->all.made + FIRST_GUESS_WEIGHT);
}

double record_chance_at(const track_record *r, float confidence)
{
    const tally *t = &r->by_confidence[level_of(confidence)];
    return (t->right + LEVEL_GUESS_WEIGHT * record_chance(r)) / (t->made + LEVEL_GUESS_WEIGHT);
}
