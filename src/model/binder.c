#include "model/binder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

const gguf_tensor *binder_find(const binder *b, const char *name)
{
    char full[64];
    snprintf(full, sizeof full, "%s%s", b->prefix, name);
    return gguf_find_tensor(b->file, full);
}

static matrix bind_stack(binder *b, const char *name, int cols, int rows, int count)
{
    const gguf_tensor *t = binder_find(b, name);
    if (b->failed)
        return (matrix){0};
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
        return (matrix){t->data, t->type, rows, cols, type_row_bytes(t->type, (size_t)cols)};
    }
    b->failed = true;
    return (matrix){0};
}

matrix bind_matrix(binder *b, const char *name, int cols, int rows)
{
    return bind_stack(b, name, cols, rows, 1);
}

const float *bind_vectors(binder *b, const char *name, int length, int count)
{
    matrix row = bind_matrix(b, name, length, count);
    if (!b->failed && row.type != TYPE_F32) {
        error_set(b->err, "%s: tensor %s%s is %s, but norms and biases must be F32", b->file->path, b->prefix,
                  name, type_find(row.type)->name);
        b->failed = true;
    }
    return (const float *)row.data;
}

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

static matrix bind_attention_gate(binder *b, int hidden, int heads)
{
    const char *name =
        binder_find(b, "attn_g.weight") ? "attn_g.weight" : "attn_gate.weight"; /* ollama's, or usual */
    const gguf_tensor *t = binder_find(b, name);
    bool per_element = t && t->dims[1] == (uint64_t)heads * SHAPE_HEAD_SIZE;
    return bind_matrix(b, name, hidden, per_element ? heads * SHAPE_HEAD_SIZE : heads);
}

void bind_layer(binder *b, layer_weights *w, const shape *s, int layer)
{
    int heads = s->layers[layer].heads, hidden = s->hidden;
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
    w->experts = bind_feed_forward(b, "_exps", hidden, s->expert_width, s->experts);
    w->router = bind_matrix(b, "ffn_gate_inp.weight", hidden, s->experts);
    w->router_bias = bind_vector(b, "exp_probs_b.bias", s->experts);
}

bool binder_open(binder *b, const gguf *file, error *err)
{
    *b = (binder){.file = file, .used = calloc(file->tensor_count + 1, sizeof(bool)), .err = err};
    return b->used || fail(err, "%s: not enough memory for the header", file->path);
}

/* A tensor that we would ignore means a model that we would compute wrongly. */
bool binder_close(binder *b)
{
    for (size_t i = 0; i < b->file->tensor_count && !b->failed; i++) {
        const gguf_tensor *t = &b->file->tensors[i];
        bool is_extra_head = span_starts_with(t->name, span_of("dflash.domino.")) ||
                             span_starts_with(t->name, span_of("dflash.dspark."));
        b->failed = !b->used[i] && !is_extra_head &&
                    !fail(b->err, "%s: unknown tensor %.*s", t->path, SPAN_ARGS(t->name));
    }
    free(b->used);
    return !b->failed;
}
