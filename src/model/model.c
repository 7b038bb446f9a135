#include "model/model.h"

#include "base/numbers.h"
#include "gguf/load.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Binding goes on after a failure and gives empty results; the first failure is the one reported. */
typedef struct {
    const gguf *file;
    bool *used; /* for each of the file's tensors */
    char prefix[16];
    error *err;
    bool failed;
} binder;

static const gguf_tensor *find(const binder *b, const char *name)
{
    char full[64];
    snprintf(full, sizeof full, "%s%s", b->prefix, name);
    return gguf_find_tensor(b->file, full);
}

static matrix bind_stack(binder *b, const char *name, int cols, int rows, int count)
{
    const gguf_tensor *t = find(b, name);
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

static matrix bind_matrix(binder *b, const char *name, int cols, int rows)
{
    return bind_stack(b, name, cols, rows, 1);
}

static const float *bind_vector(binder *b, const char *name, int length)
{
    matrix row = bind_matrix(b, name, length, 1);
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
        find(b, "attn_g.weight") ? "attn_g.weight" : "attn_gate.weight"; /* ollama's, or usual */
    const gguf_tensor *t = find(b, name);
    bool per_element = t && t->dims[1] == (uint64_t)heads * SHAPE_HEAD_SIZE;
    return bind_matrix(b, name, hidden, per_element ? heads * SHAPE_HEAD_SIZE : heads);
}

static void bind_layer(binder *b, layer_weights *w, const shape *s, int layer)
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
    w->feed_forward_norm = bind_vector(b, "ffn_norm.weight", hidden);
    if (s->layers[layer].dense) {
        w->common = bind_feed_forward(b, "", hidden, s->dense_width, 1);
        return;
    }
    w->common = bind_feed_forward(b, "_shexp", hidden, s->shared_width, 1);
    w->experts = bind_feed_forward(b, "_exps", hidden, s->expert_width, s->experts);
    w->router = bind_matrix(b, "ffn_gate_inp.weight", hidden, s->experts);
    w->router_bias = bind_vector(b, "exp_probs_b.bias", s->experts);
}

bool model_bind(model *m, const gguf *file, yarn_override yarn, error *err)
{
    const shape *s = &m->shape;
    memset(m, 0, sizeof *m);
    m->file = file;
    if (!shape_read(&m->shape, file, yarn, err))
        return false;
    rope_init(&m->global_rope, &s->global_rope);
    rope_init(&m->sliding_rope, &s->sliding_rope);

    binder b = {.file = file, .used = calloc(file->tensor_count, sizeof(bool)), .err = err};
    if (!b.used)
        return fail(err, "%s: not enough memory for the header", file->path);
    m->embedding = bind_matrix(&b, "token_embd.weight", s->hidden, s->vocabulary);
    m->head =
        find(&b, "output.weight") ? bind_matrix(&b, "output.weight", s->hidden, s->vocabulary) : m->embedding;
    m->output_norm = bind_vector(&b, "output_norm.weight", s->hidden);
    for (int l = 0; l < s->layer_count; l++)
        bind_layer(&b, &m->layers[l], s, l);
    /* A tensor that we would ignore means a model that we would compute wrongly. */
    for (size_t i = 0; i < file->tensor_count && !b.failed; i++)
        if (!b.used[i]) {
            error_set(err, "%s: unknown tensor %.*s", file->tensors[i].path,
                      SPAN_ARGS(file->tensors[i].name));
            b.failed = true;
        }
    free(b.used);
    return !b.failed;
}

void model_visit_layer(const model *m, int layer, weight_visitor *visit, void *context)
{
    const layer_weights *w = &m->layers[layer];
    const matrix *matrices[] = {&w->query,       &w->key,       &w->value,       &w->output, &w->gate,
                                &w->common.gate, &w->common.up, &w->common.down, &w->router};
    for (int i = 0; i < COUNT_OF(matrices); i++)
        if (matrices[i]->data)
            visit(context, matrices[i]->data, matrix_bytes(matrices[i]));
    visit(context, w->attention_norm, (size_t)m->shape.hidden * sizeof(float));
    visit(context, w->feed_forward_norm, (size_t)m->shape.hidden * sizeof(float));
    visit(context, w->query_norm, SHAPE_HEAD_SIZE * sizeof(float));
    visit(context, w->key_norm, SHAPE_HEAD_SIZE * sizeof(float));
    if (w->router_bias)
        visit(context, w->router_bias, (size_t)m->shape.experts * sizeof(float));
}

void model_visit_experts(const model *m, int layer, int first, int count, weight_visitor *visit,
                         void *context)
{
    const feed_forward *f = &m->layers[layer].experts;
    const matrix *stacks[] = {&f->gate, &f->up, &f->down};
    for (int i = 0; i < COUNT_OF(stacks) && !m->shape.layers[layer].dense; i++)
        visit(context, matrix_expert(*stacks[i], first).data, (size_t)count * matrix_bytes(stacks[i]));
}

void model_visit_head(const model *m, weight_visitor *visit, void *context)
{
    visit(context, m->output_norm, (size_t)m->shape.hidden * sizeof(float));
    visit(context, m->head.data, matrix_bytes(&m->head));
}

static void read_ahead(void *unused, const void *data, size_t bytes)
{
    (void)unused;
    gguf_read_ahead((span){data, bytes});
}

void model_read_expert_ahead(const model *m, int layer, int expert)
{
    model_visit_experts(m, layer, expert, 1, read_ahead, NULL);
}
