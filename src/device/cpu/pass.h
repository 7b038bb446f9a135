/* pass.h - the state of one forward pass, and its parts. Private to this folder.
 *
 * The CPU's stage owns the one pass, and reuses it for every step. The thread that runs the stage calls these
 * functions, and they share their work with the pool. Only pass_prepare_blocks and pass_matmul_args are for
 * tasks to call.
 *
 * Scratch buffers are indexed by a row's number in the step, even when only some rows are live. */
#pragma once

#include "device/cpu/kv.h"
#include "device/stage.h"

/* Some of a step's rows, in ascending order. */
typedef struct {
    const int *rows; /* [count], or NULL for rows 0 to count - 1. The live rows always have a list */
    int count;
} row_set;

typedef struct {
    const model *model;
    const kernels *kernels;
    pool *pool;
    int threads;
    bool reads_ahead; /* experts may be on disk, so all of a layer's are asked for before the first is run */
    kv kv;
    scratch scratch;
    const step *step; /* the one under way; the host's calls in cpu.c do not set it or read it */
    /* The rows whose results matter: all of them, except that in the last layer a row that wants no logits
     * only has to leave its keys and values. */
    row_set live;
} pass;

static inline int row_at(row_set set, int index)
{
    return set.rows ? set.rows[index] : index;
}

static inline row_set all_rows(const pass *p)
{
    return (row_set){NULL, p->step->count};
}

/* Row `row` of an array that is [][width]. */
static inline float *float_row(float *base, int row, int width)
{
    return base + (size_t)row * (size_t)width;
}

/* forward.c: runs the CPU's layers of `p->step`, and the head if that is its too. */
stage_result pass_forward(pass *p, const share *mine);

/* inputs.c */

/* Sets every row's residual: to its token's embedding, or in a step from taps, to their fusion. */
void pass_embed(pass *p);
/* Sets every row's RoPE angles, for both kinds of layer. */
void pass_find_angles(pass *p);

/* A row has output if it wants logits or taps. */
typedef enum { EVERY_ROW, ROWS_WITH_OUTPUT, ROWS_WITH_LOGITS, NO_ROW } liveness;

/* Sets `p->live`, from the first `count` rows. */
void pass_choose_live_rows(pass *p, int count, liveness which);

/* project.c */

#define MAX_READERS 5 /* the router, and gate and up of both the common network and the experts */

/* Rows of floats that matrices will multiply. Each weight type takes its input in one format of
 * kernels/formats.h, so the readers decide which formats the rows are packed in. */
typedef struct {
    float *values; /* [step rows][width] */
    int width;
    const float *norm; /* if set, `values` is first computed from the residual with this norm */
    const matrix *readers[MAX_READERS]; /* up to the first NULL */
} activations;

/* Norms the rows if asked, and packs them into `scratch.packed` in each format that a reader takes. There is
 * one buffer for each format, so whatever was packed before is lost. */
void pass_prepare(pass *p, const activations *in, row_set set);

/* Packs `length` values of one row, from `first`, which is a multiple of INPUT_BLOCK. Tasks call it on what
 * they have just computed, which saves a phase. `in` must have one reader and no norm. */
void pass_prepare_blocks(const pass *p, const activations *in, int row, int first, int length);

/* The arguments to multiply prepared rows by `rows` rows of `weights` from `first_row`. The caller adds the
 * tokens and the output. */
matmul_args pass_matmul_args(const pass *p, const activations *in, const matrix *weights, int first_row,
                             int rows);

/* One matrix times some of the prepared rows. */
typedef struct {
    const matrix *weights;
    row_set set;
    float *out;      /* [step rows][weights->rows] */
    bool accumulate; /* add to `out` */
    bool compact;    /* `out` is [set.count][weights->rows] instead */
} projection;

/* Runs up to MAX_READERS projections of the same input together, as the phase `name`. */
void pass_project(pass *p, const char *name, const activations *in, const projection *list, int count);

/* attention.c: stores every row's keys and values, and replaces the live rows' queries with their gated
 * results, prepared as `attended`. */
void pass_attend(pass *p, int layer, const activations *attended);

/* feed_forward.c: adds to the live rows' residual the layer's common network and their chosen experts. */
void pass_add_networks(pass *p, int layer, const activations *normed);

/* Adds to the live rows' residual only the routed experts in `scratch.choices`. Their input is
 * `scratch.normed`, which must be normed already but need not be packed. */
void pass_chosen_experts(pass *p, int layer);
