/* device.h - the seam between the engine and whatever computes the model.
 *
 * A device owns the keys and values of its sequences. One thread at a time. Nothing here allocates. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

typedef struct {
    int sequence, position, token;
    bool wants_logits;
} step_row;

/* Prefill, decode and several sequences at once are all a step. The rows of one sequence are adjacent, and
 * their positions go on from its length without gaps. */
typedef struct {
    const step_row *rows;
    int count;
    float *logits;                /* out: [rows that want them][vocabulary] */
    const atomic_bool *interrupt; /* abandons the step when set; may be NULL */
} step;

typedef struct device device;

struct device {
    /* A step that fails after it has begun leaves its sequences empty. */
    bool (*run)(device *d, const step *s, error *err);

    /* Shortens a sequence to the greatest length, up to `length`, that it can go on from exactly, and returns
     * that. Window layers forget, so it can be 0; the caller evaluates the rest again. */
    int (*rewind)(device *d, int sequence, int length);

    void (*close)(device *d);

    /* Set by a failed step when a GPU is lost or gives NaN. Every later step fails; only a restart helps. */
    bool lost;
};
