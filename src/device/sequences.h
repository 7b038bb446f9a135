/* sequences.h - how long each sequence is, and which pages hold its positions in the global layers.
 *
 * One table serves every stage. Only sequences_open allocates.
 *
 * The pipeline owns it, and changes it only between passes, on the engine's thread. */
#pragma once

#include "device/device.h"
#include "plan/footprint.h"

typedef struct {
    int length;
    int oldest; /* the first position that the window layers' rings still hold */
    int *pages; /* which global page holds each KV_PAGE positions */
} sequence_pages;

struct sequences {
    const shape *shape;
    capacity capacity;
    page_counts counts;
    sequence_pages *all;
    bool *taken;    /* for each global page */
    int tokens;     /* in all sequences */
    bool is_packed; /* take the lowest free page: the highest are lent to the expert cache */
};

bool sequences_open(sequences *t, const shape *s, const capacity *c, error *err);
void sequences_close(sequences *t); /* also after a failed open */

/* Checks a step's rows, and gives each its place. */
bool sequences_extend(sequences *t, const step_row *rows, int count, error *err);

/* The first page that window layers need in order to go on from `length`. */
int sequences_window_start(const sequences *t, int length);

/* One more than the highest global page that is taken. */
int sequences_global_end(const sequences *t);

/* What sequences_rewind would return. */
int sequences_reach(const sequences *t, int index, int length);

/* As a device's rewind and resume. */
void sequences_resume(sequences *t, int index, int kept, int length);
int sequences_rewind(sequences *t, int index, int length);
