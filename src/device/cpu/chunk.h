/* chunk.h - the rows that one layer's attention handles together. Private to this folder.
 *
 * A chunk's keys and values are stored, and then its live rows attend. It has at most ATTENTION_CHUNK rows,
 * so that storing them overwrites nothing in a window layer's ring that one of them still sees.
 *
 * A chunk lives on the stack of pass_attend and borrows everything. The pool's threads only read it. */
#pragma once

#include "device/cpu/pass.h"

/* Adjacent live rows of one sequence, whose queries pass over the keys together. */
typedef struct {
    int first, count; /* `first` is an index into the live rows, and not a row of the step */
} tile;

typedef struct {
    pass *pass;
    const layer_weights *weights;
    int layer, heads;
    int group; /* query heads for each KV head */
    const rope *rope;
    const rope_angles *angles; /* [step rows] */
    const activations *result; /* to pack for the output projection as it is computed; may be NULL */
    int first_row, end_row;    /* of the step */
    int first_live, end_live;  /* the live ones among those, as indices into the live rows */
    tile tiles[ATTENTION_CHUNK];
    int tile_count;
} chunk;

/* head = rope(rms(head, norm)) at the row's position, for a query or a key of [HEAD_SIZE]. */
static inline void norm_and_rotate(const chunk *c, float *head, const float *norm, int row)
{
    c->pass->kernels->rms_norm(head, head, norm, HEAD_SIZE, c->pass->model->shape.epsilon);
    rope_apply(head, c->rope, &c->angles[row]);
}

/* kv_store.c: stores one side of one KV head of a row, from a task. A key is first normed and rotated
 * in place, so store each only once. The rows of a page must come in order, because the first clears
 * the side. */
void chunk_store_row(const chunk *c, int row, int kv_head, kv_side side);

/* The same for all of the chunk, as a phase. */
void chunk_store(const chunk *c);

/* attend.c: stores the chunk, and replaces the live rows' queries with their gated results. */
void chunk_attend(const chunk *c);
