/* model.h - a shape and its weights, each checked against it.
 *
 * A model owns no memory: its weights point into the file, which must outlive it. The thread that opens the
 * engine binds it, and may then point attention matrices at quantized copies. After that it is read-only, and
 * any thread may use it. */
#pragma once

#include "model/rope.h"

/* [rows][cols] as in the file, with a row for each output and a column for each input. A stack is
 * [experts][rows][cols]. A matrix that a layer lacks is all zero. */
typedef struct {
    const uint8_t *data;
    tensor_type type;
    int rows, cols;
    size_t row_bytes;
    size_t gap;         /* bytes after each expert of a stack; 0 unless gate and up alternate in one tensor */
    const float *scale; /* a factor of every weight, [experts] in a stack; NULL for 1. Only NVFP4 has it */
} matrix;

/* down(silu(gate x) * up x) */
typedef struct {
    matrix gate, up; /* [width][hidden] */
    matrix down;     /* [hidden][width] */
} feed_forward;

typedef struct {
    const float *attention_norm;        /* [hidden] */
    const float *query_norm, *key_norm; /* [SHAPE_HEAD_SIZE], the same for every head */
    matrix query;                       /* [heads * SHAPE_HEAD_SIZE][hidden] */
    matrix key, value;                  /* [kv_heads * SHAPE_HEAD_SIZE][hidden] */
    matrix output;                      /* [hidden][heads * SHAPE_HEAD_SIZE] */
    matrix gate;                        /* [heads][hidden]; in M.1, the same shape as `query` */
    const float *feed_forward_norm;     /* [hidden] */
    feed_forward common; /* what every token passes through: the dense network, or the shared expert */

    /* Only in layers that are not dense. */
    feed_forward experts;     /* stacks */
    matrix router;            /* [experts][hidden] */
    const float *router_bias; /* [experts]; it sways which experts are chosen, but not their weights */
} layer_weights;

#define MAX_TAPS 16
/* The most tokens in a draft. The published models' block is 16, of which the first is already known. */
#define MAX_DRAFT 15

/* How a draft model reads the model that it drafts for. A tap is the residual after one of that model's
 * layers. */
typedef struct {
    int taps;                                      /* 0 in any other model */
    int tapped_layers[MAX_TAPS];                   /* the target's layers whose outputs are the taps */
    const float *tap_norms[MAX_TAPS], *fused_norm; /* each [hidden]: before the fusion, and after it */
    matrix fusion;                                 /* [hidden][taps * hidden] */
    int longest;                                   /* the most tokens in one draft */
    int mask_token;                                /* the input at each position that is to be drafted */
} draft_encoder;

typedef struct {
    const gguf *file;
    const gguf *target_file; /* a draft model borrows its embedding and head from there */
    draft_encoder encoder;
    bool is_quantized_at_load; /* some attention matrices are not the file's */
    shape shape;
    rope global_rope, sliding_rope;
    matrix embedding, head;   /* [vocabulary][hidden]; the same matrix if the file has no head */
    const float *output_norm; /* [hidden] */
    layer_weights layers[SHAPE_MAX_LAYERS];
} model;

/* Reads the shape, and finds and checks every tensor. It reads no matrix, so it is quick on any file. */
bool model_bind(model *m, const gguf *file, yarn_override yarn, error *err);

/* The same for a DFlash draft model, in any of its three layouts. Checks that it pairs with `target`, whose
 * file must outlive it too. */
bool model_bind_draft(model *m, const gguf *file, const model *target, error *err);

/* The file that holds these weights; NULL if they were made in memory. */
const gguf *model_file_of(const model *m, const void *weights);

static inline const uint8_t *matrix_row(const matrix *m, size_t row)
{
    return m->data + row * m->row_bytes;
}

/* The size of a matrix, or of one expert of a stack. */
static inline size_t matrix_bytes(const matrix *m)
{
    return (size_t)m->rows * m->row_bytes;
}

/* The bytes from one expert of a stack to the next. */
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

/* The size of a network, or of one expert if its matrices are stacks. */
static inline size_t feed_forward_bytes(const feed_forward *f)
{
    return matrix_bytes(&f->gate) + matrix_bytes(&f->up) + matrix_bytes(&f->down);
}

/* Whether each expert's gate and up lie together in one tensor. */
static inline bool feed_forward_is_fused(const feed_forward *stacks)
{
    return stacks->gate.gap > 0;
}

#define FEED_FORWARD_MATRICES 3

/* Sets out[FEED_FORWARD_MATRICES] to the bytes that `count` experts from `first` take in the gate, up
 * and down stacks. If gate and up are fused, the first two spans are just the two halves of what they
 * fill together. */
void feed_forward_spans(const feed_forward *stacks, int first, int count, span *out);

/* Called with each span of memory that some weights take. The planner counts and places weights this way. */
typedef void weight_visitor(void *context, const void *data, size_t bytes);

/* Visits every weight of a layer but its routed experts' matrices. The experts' scales are included. */
void model_visit_layer(const model *m, int layer, weight_visitor *visit, void *context);
/* Visits the spans that feed_forward_spans gives, or nothing in a dense layer. */
void model_visit_experts(const model *m, int layer, int first, int count, weight_visitor *visit,
                         void *context);
/* Visits the head and the norm before it. */
void model_visit_head(const model *m, weight_visitor *visit, void *context);

/* Asks the system to start reading an expert's weights, in case they are still on disk. */
void model_read_expert_ahead(const model *m, int layer, int expert);
