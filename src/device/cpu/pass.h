/* pass.h - the state of one forward pass, and its parts. Private to this folder. */
#pragma once

#include "device/cpu/kv.h"
#include "device/stage.h"

/* Some of a step's rows, in ascending order. */
typedef struct {
    const int *rows; /* NULL for the first `count`; the live rows are always listed */
    int count;
} row_set;

typedef struct {
    const model *model;
    const kernels *kernels;
    pool *pool;
    int threads;
    bool reads_ahead; /* experts may be on disk */
    kv kv;
    scratch scratch;
    const step *step;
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

static inline float *float_row(float *base, int row, int width)
{
    return base + (size_t)row * (size_t)width;
}

/* forward.c: runs the CPU's layers of `p->step`, and the head if that is its too. */
stage_result pass_forward(pass *p, const share *mine);

/* inputs.c */

void pass_embed(pass *p);
void pass_find_angles(pass *p);

typedef enum { EVERY_ROW, ROWS_WITH_OUTPUT, ROWS_WITH_LOGITS, NO_ROW } liveness;

/* Sets `p->live`, from the first `count` rows. */
void pass_choose_live_rows(pass *p, int count, liveness which);

/* project.c */

#define MAX_READERS 5

/* Rows of floats that matrices will multiply. */
typedef struct {
    float *values;
    int width;
    const float *norm; /* if set, `values` is first computed from the residual with this norm */
    const matrix *readers[MAX_READERS];
} activations;

/* Puts the rows in each format that a reader takes. Whatever was packed before is lost. */
void pass_prepare(pass *p, const activations *in, row_set set);

/* Prepares `length` values of one row, from a multiple of INPUT_BLOCK. Tasks call it on what they have just
 * computed, which saves a phase. */
void pass_prepare_blocks(const pass *p, const activations *in, int row, int first, int length);

/* The arguments to multiply prepared rows by `rows` rows of `weights` from `first_row`; no tokens or output.
 */
matmul_args pass_matmul_args(const pass *p, const activations *in, const matrix *weights, int first_row,
                             int rows);

typedef struct {
    const matrix *weights;
    row_set set;
    float *out; /* [step rows][weights->rows] */
    bool accumulate;
    bool compact; /* `out` has only the set's rows */
} projection;

/* Runs up to MAX_READERS projections of the same input together, as the phase `name`. */
void pass_project(pass *p, const char *name, const activations *in, const projection *list, int count);

/* attention.c: stores every row's keys and values, and replaces the live rows' queries with their gated
 * results, prepared as `attended`. */
void pass_attend(pass *p, int layer, const activations *attended);

/* feed_forward.c: adds to the live rows' residual the layer's common network and their chosen experts. */
void pass_add_networks(pass *p, int layer, const activations *normed);

/* Adds only the routed experts that are already chosen, of rows that are already normed. */
void pass_chosen_experts(pass *p, int layer);
