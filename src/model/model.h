/* model.h - a shape and its weights, each checked against it. Borrows the file; read-only once bound. */
#pragma once

#include "model/rope.h"

/* Rows lie one after another, as in the file. Stacked experts follow each other likewise. */
typedef struct {
    const uint8_t *data;
    tensor_type type;
    int rows, cols;
    size_t row_bytes;
} matrix;

/* down(silu(gate x) * up x) */
typedef struct {
    matrix gate, up, down;
} feed_forward;

typedef struct {
    const float *attention_norm, *query_norm, *key_norm;
    matrix query, key, value, output;
    matrix gate; /* a row for each head, or for each value of each head */
    const float *feed_forward_norm;
    feed_forward common;  /* what every token passes through: the dense network, or the shared expert */
    feed_forward experts; /* this and the rest only in layers that are not dense */
    matrix router;
    const float *router_bias;
} layer_weights;

typedef struct {
    const gguf *file;
    shape shape;
    rope global_rope, sliding_rope;
    matrix embedding, head;
    const float *output_norm;
    layer_weights layers[SHAPE_MAX_LAYERS];
} model;

/* Reads no weight, so it is quick on any file. */
bool model_bind(model *m, const gguf *file, yarn_override yarn, error *err);

static inline const uint8_t *matrix_row(const matrix *m, size_t row)
{
    return m->data + row * m->row_bytes;
}

static inline matrix matrix_expert(matrix stack, int expert)
{
    stack.data = matrix_row(&stack, (size_t)expert * (size_t)stack.rows);
    return stack;
}
