/* stage.h - one processor's range of layers. A step passes through the stages in order.
 *
 * A stage owns its layers' keys and values, and finds their places in the shared table of sequences.
 * engine/pipeline.c owns the stages. The thread that opens the engine opens them, and from then on only the
 * engine's thread calls them. */
#pragma once

#include "base/log.h"
#include "base/pool.h"
#include "device/sequences.h"
#include "plan/plan.h"

/* What all stages borrow. */
typedef struct {
    const model *model;
    const kernels *kernels;
    const plan *plan;
    pool *pool;
    const sequences *sequences;
    float *usage; /* [layers][experts], how often each was chosen in this run and earlier ones; may be NULL */
} stage_setting;

/* Host memory in which a stage leaves a step's rows for the next. */
typedef struct {
    float *residual; /* [rows][hidden] */
    /* When a layer's experts are divided between two GPUs, the first leaves the second the experts' input and
     * the choices that are still to be computed. */
    float *normed;          /* [rows][hidden] */
    expert_choice *choices; /* [rows][experts_used]; NO_EXPERT where there is nothing to do */
} stage_buffers;

#define NO_EXPERT (-1)

/* Progress in copying weights to the GPUs. */
typedef struct {
    progress shown;
    size_t done, total; /* bytes */
} upload_progress;

/* In order of severity: of several results, the greatest stands. */
typedef enum {
    STAGE_DONE,
    STAGE_INTERRUPTED,
    STAGE_LOST,     /* with a message; the stage cannot be used again */
    STAGE_POISONED, /* lost, because it gave NaN */
    STAGE_STUCK,    /* lost, with a thread that may still wake and use the CPU's stage */
} stage_result;

typedef struct stage stage;

struct stage {
    /* Runs the stage's layers on one pass, whose rows are already in the table of sequences. The stage that
     * has the head writes the logits. */
    stage_result (*run)(stage *self, const step *s, error *err);

    /* The same in two halves, between which other stages can run. `start` takes the rows from the stage
     * buffers, and `end` leaves them there. Both may be NULL. */
    void (*start)(stage *self, const step *s);
    stage_result (*end)(stage *self, error *err);

    /* Copies this stage's layers, which start `offset` bytes into each of the transfer's pages. Fails if the
     * stage is lost. */
    bool (*copy)(stage *self, const page_transfer *t, size_t offset, error *err);

    /* These two are NULL for a stage that reads the weights in place and takes any step whole. */
    bool (*upload)(stage *self, upload_progress *progress, error *err);
    int (*rows_in_pass)(stage *self, const step *s); /* how many of the first rows it can take at once */

    /* Called once the host's weights are where they will stay. May be NULL. */
    void (*settle)(stage *self);

    void (*close)(stage *self);
    const expert_counts *experts; /* of its expert cache; may be NULL */
};

static inline bool step_is_interrupted(const step *s)
{
    return s->interrupt && atomic_load(s->interrupt);
}

static inline bool step_taps_layer(const step *s, int layer)
{
    for (int i = 0; i < s->tap_count; i++)
        if (s->tapped_layers[i] == layer)
            return true;
    return false;
}

/* If `layer` is tapped, copies its output to the rows that have taps. `residual` is [rows][hidden]. */
static inline void step_write_taps(const step *s, int layer, const float *residual, size_t hidden)
{
    for (int tap = 0; tap < s->tap_count; tap++) {
        if (s->tapped_layers[tap] != layer)
            continue;
        for (int row = 0; row < s->count; row++)
            if (s->rows[row].taps)
                memcpy(s->rows[row].taps + (size_t)tap * hidden, residual + (size_t)row * hidden,
                       hidden * sizeof *residual);
    }
}
