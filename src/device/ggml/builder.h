/* builder.h - making graphs whose tensors we place ourselves. Private to this folder.
 *
 * ggml's allocator cannot say beforehand what a graph will need, and the planner must. So results are laid
 * one after another in the compute buffer, or over one that is no longer needed. Operations run in the order
 * that they were made, which is how patterns that ggml fuses are kept together.
 *
 * A builder borrows its stage and its context, and is used on the engine's thread. */
#pragma once

#include "device/ggml/state.h"

typedef struct {
    gpu_stage *stage;
    struct ggml_context *tensors;
    size_t compute_used, exchange_used; /* bytes of the two buffers; set back to reuse the memory */
    tensor *last_in_graph;              /* the last tensor that end_graph has taken */
    double work;                        /* multiply-adds since the last graph ended */
    error *err;
    bool failed; /* building goes on, but what it makes must not run */
} builder;

/* Each of these gives `t` its memory, and returns it: the next in the compute buffer, that of `old`, or the
 * next in the exchange buffer. */
tensor *fresh(builder *b, tensor *t);
tensor *over(tensor *t, const tensor *old);
tensor *exchanged(builder *b, tensor *t);

/* A tensor with the memory of `t` and no operation, for a later graph, which would otherwise compute
 * `t` again. */
tensor *carried(builder *b, tensor *t);

/* ggml builds these two back ends from the same kernels, so they have the same quirks. */
bool is_cuda_or_rocm(const gpu_stage *g);

/* weights times x, which is [cols, tokens]; the result is [rows, tokens]. With `ids`, [choices, tokens], it
 * is the experts that they name: x is [cols, 1 or choices, tokens], and the result [rows, choices, tokens].
 * It lies over `place`, or in fresh memory if that is NULL. */
tensor *product(builder *b, gpu_matrix weights, tensor *x, tensor *ids, const tensor *place);

/* x over its root mean square, times `weights`. The result lies over `place`, or in fresh memory if that is
 * NULL. */
tensor *normalised(builder *b, tensor *x, tensor *weights, const tensor *place);

/* A graph of the operations made since the last call; NULL if there are none. The builder fails if the device
 * cannot run one of them. */
struct ggml_cgraph *end_graph(builder *b);

/* Starts a graph, which may be NULL, and does not wait for it. */
bool submit(gpu_stage *g, struct ggml_cgraph *graph, error *err);

/* The size of a context that holds so many tensors in so many graphs. */
size_t builder_bytes(size_t tensors, size_t graphs);
