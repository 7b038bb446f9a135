/* estimates.h - what the controller knows: how long steps take, and how often guesses are right. */
#pragma once

#include "engine/speculation/proposal.h"

#define MOST_TIMED_ROWS 96

/* Seconds by rows. Depth and load move all of them together, so they are kept as multiples of one time. */
typedef struct {
    double unit;  /* 0 until something is measured */
    double slope; /* of each further row, in units, until it is measured */
    double multiples[MOST_TIMED_ROWS + 1];
    int samples[MOST_TIMED_ROWS + 1];
    int last_rows;
} timings;

void timings_add(timings *t, int rows, double seconds);
double timings_expect(const timings *t, int rows);

/* Recent guesses count most. */
typedef struct {
    double right, made;
} tally;

/* Of one source's tokens, given that those before them in their proposal were right. Zeroed, it knows
 * nothing. */
typedef struct {
    tally all, by_confidence[CONFIDENCE_LEVELS];
} track_record;

void record_add(track_record *r, float confidence, bool right);
double record_chance(const track_record *r);
double record_chance_at(const track_record *r, float confidence);
