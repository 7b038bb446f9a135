/* sequences.h - how long each sequence is, and which pages hold its positions in the global layers.
 *
 * One table serves every stage. It holds only numbers: the stages have the keys and values themselves. Window
 * layers need no list of pages, because page i of a sequence is always at place i % counts.ring of that
 * sequence's ring.
 *
 * The pipeline owns the table, and changes it only between passes, on the engine's thread. Only
 * sequences_open allocates. */
#pragma once

#include "device/device.h"
#include "plan/footprint.h"

typedef struct {
    int length; /* in tokens */
    int oldest; /* the first position that the window layers' rings still hold */
    int *pages; /* [counts.global] entry i is the global page that holds the positions from i * KV_PAGE */
} sequence_pages;

struct sequences {
    const shape *shape;
    capacity capacity;
    page_counts counts;
    sequence_pages *all; /* [capacity.sequences] */
    bool *taken;         /* [counts.global] whether a sequence has the page */
    int tokens;          /* in all sequences */
    bool is_packed;      /* always take the lowest free page, since a GPU lends the highest to its experts */
};

/* Borrows the shape. */
bool sequences_open(sequences *t, const shape *s, const capacity *c, error *err);
void sequences_close(sequences *t); /* also after a failed open */

/* Checks a step's rows, and then lengthens their sequences and takes the pages that they need. A failure
 * changes nothing. */
bool sequences_extend(sequences *t, const step_row *rows, int count, error *err);

/* The first page that window layers need in order to go on from `length`. */
int sequences_window_start(const sequences *t, int length);

/* One more than the highest global page that is taken. */
int sequences_global_end(const sequences *t);

/* The length that sequences_rewind would leave: `length`, or the sequence's own if that is less, or 0 if the
 * rings no longer hold the window before it. */
int sequences_reach(const sequences *t, int index, int length);

/* These two keep the table for a device's `resume` and `rewind`; device.h has their contracts. */
void sequences_resume(sequences *t, int index, int kept, int length);
int sequences_rewind(sequences *t, int index, int length);
