/* binder.c - the names and shapes of a layer's tensors, in each converter's spelling.
 *
 * Every tensor that is bound is marked, so that binder_close can refuse a file that has others. */
#include "model/binder.h"

#include "gguf/scale.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

const gguf_tensor *binder_find(const binder *b, const char *name)
{
    char full[64];
    snprintf(full, sizeof full, "%s%s", b->prefix, name);
    return gguf_find_tensor(b->file, full);
}

/* Finds a tensor of [count][rows][cols], and marks it as bound. NULL if it fails, or anything
 * failed before. */
static const gguf_tensor *bind_tensor(binder *b, const char *name, int cols, int rows, int count)
{
    const gguf_tensor *t = binder_find(b, name);
    if (b->failed)
        return NULL;
    if (!t)
        error_set(b->err, "%s: tensor %s%s is missing", b->file->path, b->prefix, name);
    else if (t->dims[0] != (uint64_t)cols || t->dims[1] != (uint64_t)rows || t->dims[2] != (uint64_t)count ||
             t->dims[3] != 1)
        error_set(b->err,
                  "%s: tensor %s%s is %" PRIu64 " x %" PRIu64 " x %" PRIu64
                  ", but the metadata calls for %d x %d x %d",
                  t->path, b->prefix, name, t->dims[0], t->dims[1], t->dims[2] * t->dims[3], cols, rows,
                  count);
    else {
        b->used[t - b->file->tensors] = true;
        return t;
    }
    b->failed = true;
    return NULL;
}

/* The factor that a file may give a matrix in a tensor of its own, with one for each expert of a stack. NULL
 * if it has none. */
static const float *bind_scale(binder *b, const gguf_tensor *weights)
{
    const gguf_tensor *scale = gguf_find_scale(b->file, weights);
    const float *values = NULL;
    if (!scale)
        return NULL;
    b->used[scale - b->file->tensors] = true;
    if (gguf_read_scale(scale, weights, &values, b->err) && weights->type != TYPE_NVFP4)
        error_set(
            b->err,
            "%s: tensor %.*s is %s and has a separate scale, which only NVFP4 may have; `lagoon quantize` "
            "to another type multiplies it in",
            weights->path, SPAN_ARGS(weights->name), type_find(weights->type)->name);
    b->failed = !values || weights->type != TYPE_NVFP4;
    return values;
}

static matrix matrix_of(const gguf_tensor *t)
{
    if (!t)
        return (matrix){0};
    return (matrix){.data = t->data,
                    .type = t->type,
                    .rows = (int)t->dims[1],
                    .cols = (int)t->dims[0],
                    .row_bytes = type_row_bytes(t->type, t->dims[0])};
}

static matrix bind_stack(binder *b, const char *name, int cols, int rows, int count)
{
    const gguf_tensor *t = bind_tensor(b, name, cols, rows, count);
    matrix stack = matrix_of(t);
    stack.scale = t ? bind_scale(b, t) : NULL;
    return stack;
}

matrix bind_unscaled(binder *b, const char *name, int cols, int rows)
{
    return matrix_of(bind_tensor(b, name, cols, rows, 1));
}

matrix bind_matrix(binder *b, const char *name, int cols, int rows)
{
    return bind_stack(b, name, cols, rows, 1);
}

const float *bind_vectors(binder *b, const char *name, int length, int count)
{
    matrix row = bind_unscaled(b, name, length, count);
    if (!b->failed && row.type != TYPE_F32) {
        error_set(b->err, "%s: tensor %s%s is %s, but norms and biases must be F32", b->file->path, b->prefix,
                  name, type_find(row.type)->name);
        b->failed = true;
    }
    return (const float *)row.data;
}

/* `suffix` is "" for the dense network, "_shexp" for the shared expert, and "_exps" for stacks of `count`
 * routed ones. */
static feed_forward bind_feed_forward(binder *b, const char *suffix, int hidden, int width, int count)
{
    char gate[32], up[32], down[32];
    feed_forward f;
    snprintf(gate, sizeof gate, "ffn_gate%s.weight", suffix);
    snprintf(up, sizeof up, "ffn_up%s.weight", suffix);
    snprintf(down, sizeof down, "ffn_down%s.weight", suffix);
    f.gate = bind_stack(b, gate, hidden, width, count);
    f.up = bind_stack(b, up, hidden, width, count);
    f.down = bind_stack(b, down, width, hidden, count);
    return f;
}

/* Some converters give each expert its gate's rows and then its up's in one tensor, with one scale. */
static feed_forward bind_experts(binder *b, int hidden, int width, int count)
{
    const char *fused = "ffn_gate_up_exps.weight";
    if (!binder_find(b, fused))
        return bind_feed_forward(b, "_exps", hidden, width, count);
    feed_forward f = {.gate = bind_stack(b, fused, hidden, 2 * width, count)};
    f.down = bind_stack(b, "ffn_down_exps.weight", width, hidden, count);
    if (b->failed)
        return f;
    /* View the tensor as two stacks, each of which skips the other's rows. */
    f.gate.rows = width;
    f.gate.gap = matrix_bytes(&f.gate);
    f.up = f.gate;
    f.up.data = matrix_row(&f.gate, (size_t)width);
    return f;
}

/* Only the tensor's rows say whether there is a gate for each head, or as in M.1 for each value of
 * each head. */
static matrix bind_attention_gate(binder *b, int hidden, int heads)
{
    const char *ollama_name = "attn_g.weight";
    const char *name = binder_find(b, ollama_name) ? ollama_name : "attn_gate.weight";
    const gguf_tensor *t = binder_find(b, name);
    bool per_element = t && t->dims[1] == (uint64_t)heads * SHAPE_HEAD_SIZE;
    return bind_matrix(b, name, hidden, per_element ? heads * SHAPE_HEAD_SIZE : heads);
}

void bind_layer(binder *b, layer_weights *w, const shape *s, int layer)
{
    assert(layer >= 0 && layer < s->layer_count);
    int heads = s->layers[layer].heads, hidden = s->hidden;
    /* The remainder changes nothing, but shows the compiler that the prefix fits. */
    snprintf(b->prefix, sizeof b->prefix, "blk.%u.", (unsigned)layer % SHAPE_MAX_LAYERS);
    w->attention_norm = bind_vector(b, "attn_norm.weight", hidden);
    w->query_norm = bind_vector(b, "attn_q_norm.weight", SHAPE_HEAD_SIZE);
    w->key_norm = bind_vector(b, "attn_k_norm.weight", SHAPE_HEAD_SIZE);
    w->query = bind_matrix(b, "attn_q.weight", hidden, heads * SHAPE_HEAD_SIZE);
    w->key = bind_matrix(b, "attn_k.weight", hidden, s->kv_heads * SHAPE_HEAD_SIZE);
    w->value = bind_matrix(b, "attn_v.weight", hidden, s->kv_heads * SHAPE_HEAD_SIZE);
    w->output = bind_matrix(b, "attn_output.weight", heads * SHAPE_HEAD_SIZE, hidden);
    w->gate = bind_attention_gate(b, hidden, heads);
    w->feed_forward_norm = bind_vector(
        b, binder_find(b, "post_attention_norm.weight") ? "post_attention_norm.weight" : "ffn_norm.weight",
        hidden);
    if (s->layers[layer].dense) {
        w->common = bind_feed_forward(b, "", hidden, s->dense_width, 1);
        return;
    }
    w->common = bind_feed_forward(b, "_shexp", hidden, s->shared_width, 1);
    w->experts = bind_experts(b, hidden, s->expert_width, s->experts);
    w->router = bind_matrix(b, "ffn_gate_inp.weight", hidden, s->experts);
    w->router_bias = bind_vector(b, "exp_probs_b.bias", s->experts);
}

bool binder_open(binder *b, const gguf *file, error *err)
{
    *b = (binder){.file = file, .used = calloc(file->tensor_count + 1, sizeof(bool)), .err = err};
    return b->used || fail(err, "%s: not enough memory for the header", file->path);
}

/* An NVFP4 checkpoint carries the ranges that it measured for rounding activations and KV to tiny floats. We
 * need none of them, because we scale those values as they come. */
static bool is_calibration(span name)
{
    return span_ends_with(name, span_of(".input_scale")) || span_ends_with(name, span_of(".k_scale")) ||
           span_ends_with(name, span_of(".v_scale"));
}

/* Calibration ranges and a draft model's optional heads are safe to ignore. Any other tensor that is left
 * over means a model that we would compute wrongly. */
bool binder_close(binder *b)
{
    for (size_t i = 0; i < b->file->tensor_count && !b->failed; i++) {
        const gguf_tensor *t = &b->file->tensors[i];
        bool is_extra_head = span_starts_with(t->name, span_of("dflash.domino.")) ||
                             span_starts_with(t->name, span_of("dflash.dspark."));
        if (b->used[i] || is_extra_head || is_calibration(t->name))
            continue;
        error_set(b->err, "%s: unknown tensor %.*s", t->path, SPAN_ARGS(t->name));
        b->failed = true;
    }
    free(b->used);
    return !b->failed;
}
