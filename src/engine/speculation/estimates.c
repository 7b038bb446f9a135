#include "engine/speculation/estimates.h"

#include "base/numbers.h"

#include <math.h>

/* A shape's first steps can be slow, while a GPU builds its graph; so the quickest of them counts. */
#define WARMING_SAMPLES 3
#define DRIFT_RATE 0.15
#define SHAPE_RATE 0.15
#define MEMORY 0.98
#define FIRST_GUESS 0.3

/* Between the nearest sizes that are measured, or on from the one below. */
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
    return low + (rows - below) * (below > 1 ? fmax((low - 1) / (below - 1), t->slope / 8) : t->slope);
}

static double multiple_of(const timings *t, int rows)
{
    if (rows == 1 || t->samples[rows] == 0)
        return multiple_near(t, rows);
    return t->samples[rows] < WARMING_SAMPLES ? fmin(t->multiples[rows], multiple_near(t, rows))
                                              : t->multiples[rows];
}

double timings_expect(const timings *t, int rows)
{
    return t->unit * multiple_of(t, max_int(min_int(rows, MOST_TIMED_ROWS), 1));
}

void timings_add(timings *t, int rows, double seconds)
{
    if (rows > MOST_TIMED_ROWS || seconds <= 0)
        return;
    int seen = t->samples[rows];
    if (t->unit == 0)
        t->unit = seconds / multiple_of(t, rows);
    double surprise = fmin(fmax(seconds / timings_expect(t, rows), 0.5), 1.5);
    if (seen < WARMING_SAMPLES && rows == 1)
        t->unit = seen ? fmin(t->unit, seconds) : seconds;
    else if (seen < WARMING_SAMPLES)
        t->multiples[rows] = fmax(seen ? fmin(t->multiples[rows], seconds / t->unit) : seconds / t->unit, 1);
    else if (rows == 1 || rows == t->last_rows) /* only a change of size says how sizes compare */
        t->unit *= pow(surprise, DRIFT_RATE);
    else
        t->multiples[rows] = fmax(t->multiples[rows] * pow(surprise, SHAPE_RATE), 1);
    t->samples[rows] = min_int(seen + 1, WARMING_SAMPLES);
    t->last_rows = rows;
}

static int level_of(float confidence)
{
    return min_int((int)(confidence * CONFIDENCE_LEVELS), CONFIDENCE_LEVELS - 1);
}

static void count(tally *t, bool right)
{
    *t = (tally){t->right * MEMORY + right, t->made * MEMORY + 1};
}

void record_add(track_record *r, float confidence, bool right)
{
    count(&r->all, right);
    count(&r->by_confidence[level_of(confidence)], right);
}

double record_chance(const track_record *r)
{
    return (r->all.right + 2 * FIRST_GUESS) / (r->all.made + 2);
}

double record_chance_at(const track_record *r, float confidence)
{
    const tally *t = &r->by_confidence[level_of(confidence)];
    return (t->right + 3 * record_chance(r)) / (t->made + 3);
}
