/* model.c - binds a Laguna model's tensors, and lists the memory that its weights take. draft.c binds
 * draft models. */
#include "model/model.h"

#include "base/numbers.h"
#include "gguf/load.h"
#include "model/binder.h"

#include <assert.h>

bool model_bind(model *m, const gguf *file, yarn_override yarn, error *err)
{
    const shape *s = &m->shape;
    memset(m, 0, sizeof *m);
    m->file = file;
    if (!shape_read(&m->shape, file, yarn, err))
        return false;
    rope_init(&m->global_rope, &s->global_rope);
    rope_init(&m->sliding_rope, &s->sliding_rope);

    binder b;
    if (!binder_open(&b, file, err))
        return false;
    m->embedding = bind_unscaled(&b, "token_embd.weight", s->hidden, s->vocabulary);
    m->head = binder_find(&b, "output.weight") ? bind_matrix(&b, "output.weight", s->hidden, s->vocabulary)
                                               : m->embedding;
    m->output_norm = bind_vector(&b, "output_norm.weight", s->hidden);
    for (int l = 0; l < s->layer_count; l++)
        bind_layer(&b, &m->layers[l], s, l);
    return binder_close(&b);
}

static void visit_scale(const matrix *m, int count, weight_visitor *visit, void *context)
{
    if (m->scale)
        visit(context, m->scale, (size_t)count * sizeof *m->scale);
}

static void visit_matrix(const matrix *m, weight_visitor *visit, void *context)
{
    if (m->data)
        visit(context, m->data, matrix_bytes(m));
    visit_scale(m, 1, visit, context);
}

void model_visit_layer(const model *m, int layer, weight_visitor *visit, void *context)
{
    assert(layer >= 0 && layer < m->shape.layer_count);
    const layer_weights *w = &m->layers[layer];
    const matrix *matrices[] = {&w->query,       &w->key,       &w->value,       &w->output, &w->gate,
                                &w->common.gate, &w->common.up, &w->common.down, &w->router};
    for (int i = 0; i < COUNT_OF(matrices); i++)
        visit_matrix(matrices[i], visit, context);
    visit_scale(&w->experts.gate, m->shape.experts, visit, context);
    visit_scale(&w->experts.up, m->shape.experts, visit, context);
    visit_scale(&w->experts.down, m->shape.experts, visit, context);
    visit(context, w->attention_norm, (size_t)m->shape.hidden * sizeof(float));
    visit(context, w->feed_forward_norm, (size_t)m->shape.hidden * sizeof(float));
    visit(context, w->query_norm, SHAPE_HEAD_SIZE * sizeof(float));
    visit(context, w->key_norm, SHAPE_HEAD_SIZE * sizeof(float));
    if (w->router_bias)
        visit(context, w->router_bias, (size_t)m->shape.experts * sizeof(float));
}

void feed_forward_spans(const feed_forward *stacks, int first, int count, span *out)
{
    feed_forward f = feed_forward_expert(stacks, first);
    const matrix *parts[] = {&f.gate, &f.up, &f.down};
    for (int i = 0; i < FEED_FORWARD_MATRICES; i++)
        out[i] = (span){(const char *)parts[i]->data, (size_t)count * matrix_bytes(parts[i])};
    if (feed_forward_is_fused(stacks))
        out[1].data = out[0].data + out[0].size;
}

void model_visit_experts(const model *m, int layer, int first, int count, weight_visitor *visit,
                         void *context)
{
    span spans[FEED_FORWARD_MATRICES];
    if (m->shape.layers[layer].dense)
        return;
    feed_forward_spans(&m->layers[layer].experts, first, count, spans);
    for (int i = 0; i < COUNT_OF(spans); i++)
        visit(context, spans[i].data, spans[i].size);
}

void model_visit_head(const model *m, weight_visitor *visit, void *context)
{
    visit(context, m->output_norm, (size_t)m->shape.hidden * sizeof(float));
    visit_matrix(&m->head, visit, context);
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

const gguf *model_file_of(const model *m, const void *weights)
{
    if (m->file && gguf_holds(m->file, weights))
        return m->file;
    if (m->target_file && gguf_holds(m->target_file, weights))
        return m->target_file;
    return NULL;
}
