/* model.h - a shape and its weights, each checked against it. Borrows the file; read-only once bound. */
#pragma once

#include "model/rope.h"

/* Rows lie one after another, as in the file. A stack has one such matrix for each expert. */
typedef struct {
    const uint8_t *data;
    tensor_type type;
    int rows, cols;
    size_t row_bytes;
    size_t gap;         /* bytes after each expert of a stack: gate and up take turns in a fused tensor */
    const float *scale; /* a factor of every weight, one for each expert; NULL for 1. Only NVFP4 has it */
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

#define MAX_TAPS 16
#define MAX_DRAFT 15

/* How a draft model reads the model that it drafts for. A tap is the residual after one of that model's
 * layers. */
typedef struct {
    int taps; /* 0 in any other model */
    int tapped_layers[MAX_TAPS];
    const float *tap_norms[MAX_TAPS], *fused_norm;
    matrix fusion;
    int longest, mask_token;
} draft_encoder;

typedef struct {
    const gguf *file;
    const gguf *target_file; /* a draft model borrows its embedding and head from there */
    draft_encoder encoder;
    bool is_quantized_at_load; /* some attention matrices are not the file's */
    shape shape;
    rope global_rope, sliding_rope;
    matrix embedding, head;
    const float *output_norm;
    layer_weights layers[SHAPE_MAX_LAYERS];
} model;

/* Reads no weight, so it is quick on any file. */
bool model_bind(model *m, const gguf *file, yarn_override yarn, error *err);

/* The same for a DFlash draft model, in any of its three layouts. Checks that it pairs with `target`. */
bool model_bind_draft(model *m, const gguf *file, const model *target, error *err);

/* The file that holds these weights; NULL if they were made in memory. */
const gguf *model_file_of(const model *m, const void *weights);

static inline const uint8_t *matrix_row(const matrix *m, size_t row)
{
    return m->data + row * m->row_bytes;
}

/* Of one expert, if it is a stack. */
static inline size_t matrix_bytes(const matrix *m)
{
    return (size_t)m->rows * m->row_bytes;
}

/* From one expert of a stack to the next. */
static inline size_t matrix_stride(const matrix *stack)
{
    return matrix_bytes(stack) + stack->gap;
}

/* The stack from that expert on. */
static inline matrix matrix_expert(matrix stack, int expert)
{
    stack.data += (size_t)expert * matrix_stride(&stack);
    stack.scale = stack.scale ? stack.scale + expert : NULL;
    return stack;
}

/* One expert's three matrices, however the file stores them. */
static inline feed_forward feed_forward_expert(const feed_forward *stacks, int expert)
{
    return (feed_forward){matrix_expert(stacks->gate, expert), matrix_expert(stacks->up, expert),
                          matrix_expert(stacks->down, expert)};
}

/* Of one expert, if it is a stack. */
static inline size_t feed_forward_bytes(const feed_forward *f)
{
    return matrix_bytes(&f->gate) + matrix_bytes(&f->up) + matrix_bytes(&f->down);
}

static inline bool feed_forward_is_fused(const feed_forward *stacks)
{
    return stacks->gate.gap > 0;
}

#define FEED_FORWARD_MATRICES 3

/* Where `count` experts lie, as a span of the size of each of the three stacks. If gate and up are fused, the
 * first two are the halves of what they fill together. */
void feed_forward_spans(const feed_forward *stacks, int first, int count, span *out);

typedef void weight_visitor(void *context, const void *data, size_t bytes);

/* Every weight of a layer but its routed experts' matrices. */
void model_visit_layer(const model *m, int layer, weight_visitor *visit, void *context);
/* The spans of feed_forward_spans. */
void model_visit_experts(const model *m, int layer, int first, int count, weight_visitor *visit,
                         void *context);
void model_visit_head(const model *m, weight_visitor *visit, void *context);

/* Starts reading it from disk, if that is where it is. */
void model_read_expert_ahead(const model *m, int layer, int expert);
