#include "model/model.h"

#include "base/numbers.h"
#include "gguf/load.h"
#include "model/binder.h"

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
    m->embedding = bind_matrix(&b, "token_embd.weight", s->hidden, s->vocabulary);
    m->head = binder_find(&b, "output.weight") ? bind_matrix(&b, "output.weight", s->hidden, s->vocabulary)
                                               : m->embedding;
    m->output_norm = bind_vector(&b, "output_norm.weight", s->hidden);
    for (int l = 0; l < s->layer_count; l++)
        bind_layer(&b, &m->layers[l], s, l);
    return binder_close(&b);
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

const gguf *model_file_of(const model *m, const void *weights)
{
    return m->file && gguf_holds(m->file, weights)                 ? m->file
           : m->target_file && gguf_holds(m->target_file, weights) ? m->target_file
                                                                   : NULL;
}
