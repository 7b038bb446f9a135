/* device.h - the seam between the engine and whatever computes the model. engine/pipeline.c implements it.
 *
 * A device owns the keys and values of its sequences, whose memory is allocated when it is opened. Only the
 * engine's thread calls it, except for count_experts. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* One token to evaluate. */
typedef struct {
    int sequence, position, token;
    bool wants_logits;
    float *taps; /* [taps][hidden], or NULL. A model writes them, and its draft model reads them */
} step_row;

/* Prefill, decode and several sequences at once are all a step. The rows of one sequence are adjacent, and
 * their positions go on from its length without gaps. */
typedef struct {
    const step_row *rows; /* [count] */
    int count;
    float *logits;                /* out: [rows that want them][vocabulary] */
    const atomic_bool *interrupt; /* abandons the step when set; may be NULL */
    const int *tapped_layers;     /* [tap_count] the layers whose outputs go to the rows' taps */
    int tap_count;                /* 0 if no row wants taps */
    bool from_taps; /* for a draft model: only store the rows' keys and values, from their taps */
} step;

typedef enum { GLOBAL_LAYERS, WINDOW_LAYERS, LAYER_KINDS } layer_kind;

/* Adjacent pages of one sequence, in all layers of one kind, on their way to or from host memory. */
typedef struct {
    int sequence;
    layer_kind kind;
    int first, count;      /* page i holds the sequence's positions from i * KV_PAGE */
    uint8_t *const *pages; /* [count], each [layer][head][side] with sides as in kernels/formats.h */
    bool to_device;
} page_transfer;

/* Of the choices among experts that live in RAM, how many a GPU's cache served. Any thread may read them. */
typedef struct {
    _Atomic uint64_t hits, misses, refills;
} expert_counts;

typedef struct sequences sequences;
typedef struct device device;

struct device {
    const sequences *sequences;
    size_t page_bytes[LAYER_KINDS]; /* of one page in a page_transfer, which has all layers of the kind */

    /* Evaluates the rows and adds them to their sequences. A step that is refused changes nothing. One that
     * fails after it has begun, as when it is interrupted, leaves its sequences empty. */
    bool (*run)(device *d, const step *s, error *err);

    /* Shortens a sequence to the greatest length, up to `length`, that it can go on from exactly, and returns
     * that. Window layers forget, so it can be 0; the caller evaluates the rest again. */
    int (*rewind)(device *d, int sequence, int length);

    /* Keeps a sequence's first `kept` global pages, and makes it `length` long. The caller must then copy in
     * the other global pages and the window's, or else rewind it to 0. The context must have room. */
    void (*resume)(device *d, int sequence, int kept, int length);

    /* Copies pages that the sequence already has places for. Fails only if the device is lost. */
    bool (*copy)(device *d, const page_transfer *t);

    /* Adds the device's counts since it was opened to `total`. Any thread may call it. */
    void (*count_experts)(const device *d, expert_counts *total);

    void (*close)(device *d);

    /* Set by a failed step when a GPU is lost or gives NaN. Every later step fails; only a restart helps. */
    bool lost;
    error cause_of_loss;
    bool poisoned; /* the cause was NaN, so keys and values that were copied out earlier may be NaN too */
    bool stuck;    /* a thread may still be inside it, so neither it nor what it borrows may be closed */
};
