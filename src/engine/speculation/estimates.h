/* estimates.h - what the controller knows: how long steps take, and how often guesses are right.
 *
 * These are plain values, which the speculator owns and updates on the engine's thread. */
#pragma once

#include "engine/speculation/proposal.h"

#define MOST_TIMED_ROWS 96
/* Confidences from 0 to 1 are tallied in this many equal ranges. */
#define CONFIDENCE_LEVELS 6

/* How long a step takes, by its number of rows. The context's length and the machine's load move all those
 * times together, so they are kept as multiples of the time for one row. */
typedef struct {
    double unit;                           /* the seconds for one row; 0 until something is measured */
    double slope;                          /* the guess, in units, of what each further row adds */
    double multiples[MOST_TIMED_ROWS + 1]; /* by rows, in units */
    int samples[MOST_TIMED_ROWS + 1];      /* by rows; counted only while a size is warming up */
    int last_rows;                         /* of the latest sample */
} timings;

void timings_add(timings *t, int rows, double seconds);

/* In seconds, also for a size that was never timed. 0 until something is measured. */
double timings_expect(const timings *t, int rows);

/* Counts of guesses, which decay so that the recent ones count most. */
typedef struct {
    double right, made;
} tally;

/* How often one source's tokens were right, given that those before them in their proposal were. Zeroed, it
 * knows nothing. */
typedef struct {
    tally all, by_confidence[CONFIDENCE_LEVELS];
} track_record;

void record_add(track_record *r, float confidence, bool right);

/* The chance that its next token is right: for any token, and for one with this confidence. */
double record_chance(const track_record *r);
double record_chance_at(const track_record *r, float confidence);
