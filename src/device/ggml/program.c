/* program.c - writes a stage's layers as a list of segments, and keeps the most recently used programs.
 *
 * Everything in a program lies in one ggml context, which cannot grow, so description_bytes sizes
 * it first. */
#include "device/ggml/program.h"

#include "base/numbers.h"

#include <assert.h>
#include <stdlib.h>

/* Upper bounds on the tensors that describe each part. */
enum { LAYER_TENSORS = 146, CHUNK_TENSORS = 8, PIECE_TENSORS = 16, HEAD_TENSORS = 9 };

/* Zeroed memory that is freed with the program's context. */
static void *allocate(program *p, size_t bytes)
{
    return memset(ggml.new_buffer(p->tensors, bytes), 0, bytes);
}

segment *end_segment(writer *w, follow_up then, int layer)
{
    segment *s = allocate(w->program, sizeof *s);
    ggml.set_output(w->residual);
    *s = (segment){.graph = end_graph(&w->builder), .then = then, .layer = layer};
    *w->tail = s;
    w->tail = &s->next;
    w->residual = w->program->residual; /* the same memory, without the operations that this graph runs */
    return s;
}

void end_if_long(writer *w)
{
    if (w->builder.work >= GRAPH_WORK)
        end_segment(w, THEN_WAIT, 0);
}

void add_to_residual(writer *w, tensor *update)
{
    w->residual = over(ggml.add(w->builder.tensors, w->residual, update), w->residual);
}

static layer_kind kind_of(const gpu_stage *g, int layer)
{
    return g->setting.model->shape.layers[layer].sliding ? WINDOW_LAYERS : GLOBAL_LAYERS;
}

static size_t layers_of_kind(const gpu_stage *g, layer_kind kind)
{
    size_t count = 0;
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++)
        if (kind_of(g, layer) == kind)
            count++;
    return count;
}

/* An upper bound on the context of a program. `parts` counts the places where a graph may end, each of which
 * also needs a segment. One extra layer of each kind stands for the inputs and for borrowed experts. */
static size_t description_bytes(const gpu_stage *g, const pass_shape *form)
{
    const shape *s = &g->setting.model->shape;
    size_t parts = (size_t)divide_up(form->wanted, HEAD_ROWS) + 1, tensors = parts * HEAD_TENSORS;
    for (layer_kind kind = GLOBAL_LAYERS; kind < LAYER_KINDS; kind++) {
        size_t layers = layers_of_kind(g, kind) + 1;
        tensors += layers * (size_t)(LAYER_TENSORS + 2 * s->experts_used);
        parts += 5 * layers;
        for (const run *r = form->runs; layers > 1 && r < form->runs + form->run_count; r++) {
            int rows = attention_chunk_rows(g, kind, r);
            size_t chunks = layers * (size_t)divide_up(r->rows, rows);
            size_t pieces =
                chunks *
                (size_t)divide_up(s->kv_heads, attention_heads_at_once(g, kind, rows, r->cells[kind].count));
            tensors += chunks * CHUNK_TENSORS + pieces * PIECE_TENSORS;
            parts += pieces;
        }
    }
    return builder_bytes(tensors + parts, parts);
}

static void write_chunks(writer *w, layer_kind kind)
{
    builder *b = &w->builder;
    const pass_shape *form = &w->program->shape;
    chunk **tail = &w->program->chunks[kind];
    int first_row = 0, kv_heads = b->stage->setting.model->shape.kv_heads;
    for (const run *r = form->runs; r < form->runs + form->run_count; r++)
        for (int most = attention_chunk_rows(b->stage, kind, r), left = r->rows; left > 0; left -= most) {
            chunk *c = allocate(w->program, sizeof *c);
            *c = (chunk){.first_row = first_row, .rows = min_int(most, left), .cells = r->cells[kind]};
            c->places =
                exchanged(b, ggml.new_tensor_1d(b->tensors, GGML_TYPE_I64, (int64_t)kv_heads * c->rows));
            c->mask = exchanged(b, ggml.new_tensor_2d(b->tensors, GGML_TYPE_F16, c->cells.count, c->rows));
            first_row += c->rows;
            *tail = c;
            tail = &c->next;
        }
    assert(first_row == form->rows);
}

/* Whether the host routes for any layer of this stage, or for the one that it borrows experts of. */
static bool hands_off(const gpu_stage *g)
{
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++)
        if (g->setting.plan->experts[layer].home != EXPERTS_WITH_LAYER)
            return true;
    return g->share->continues_divided;
}

/* Lays out the exchange buffer. */
static void write_inputs(writer *w)
{
    builder *b = &w->builder;
    program *p = w->program;
    const shape *s = &b->stage->setting.model->shape;
    int rows = p->shape.rows, groups = max_int(divide_up(p->shape.wanted, HEAD_ROWS), 1);
    w->residual = p->residual = exchanged(b, ggml.new_tensor_2d(b->tensors, GGML_TYPE_F32, s->hidden, rows));
    p->positions = exchanged(b, ggml.new_tensor_1d(b->tensors, GGML_TYPE_I32, rows));
    for (layer_kind kind = GLOBAL_LAYERS; kind < LAYER_KINDS; kind++)
        if (layers_of_kind(b->stage, kind))
            write_chunks(w, kind);
    p->wanted = exchanged(b, ggml.new_tensor_2d(b->tensors, GGML_TYPE_I32, WANTED_STRIDE, groups));
    if (hands_off(b->stage)) {
        p->scores = exchanged(b, ggml.new_tensor_2d(b->tensors, GGML_TYPE_F32, s->experts, rows));
        p->normed = exchanged(b, ggml.dup_tensor(b->tensors, p->residual));
        p->frames = exchanged(b, ggml.new_tensor_2d(b->tensors, GGML_TYPE_I32, s->experts_used, rows));
        p->weights = exchanged(b, ggml.new_tensor_3d(b->tensors, GGML_TYPE_F32, 1, s->experts_used, rows));
        p->host_sum = exchanged(b, ggml.dup_tensor(b->tensors, p->residual));
    }
    p->exchange_used = b->exchange_used;
}

/* One graph for each HEAD_ROWS of the wanted rows, so that the logits need little memory. */
static void write_head(writer *w)
{
    builder *b = &w->builder;
    const program *p = w->program;
    for (int first = 0; first < p->shape.wanted; first += HEAD_ROWS) {
        b->compute_used = 0;
        tensor *rows = ggml.view_1d(b->tensors, p->wanted, min_int(HEAD_ROWS, p->shape.wanted - first),
                                    (size_t)(first / HEAD_ROWS) * p->wanted->nb[1]);
        tensor *x = fresh(b, ggml.get_rows(b->tensors, w->residual, rows));
        tensor *logits = product(b, b->stage->head, normalised(b, x, b->stage->output_norm, x), NULL, NULL);
        end_segment(w, THEN_LOGITS, 0)->logits = logits;
    }
}

static void write_tap(writer *w, int layer)
{
    if (w->program->shape.tapped[layer])
        end_segment(w, THEN_TAP, layer);
}

static void write_program(writer *w)
{
    const gpu_stage *g = w->builder.stage;
    const share *mine = g->share;
    const pass_shape *form = &w->program->shape;
    int last = g->setting.model->shape.layer_count - 1;
    write_inputs(w);
    if (mine->continues_divided) {
        write_held_experts(w, mine->first_layer - 1);
        write_tap(w, mine->first_layer - 1);
    }
    for (int layer = mine->first_layer; layer < mine->end_layer; layer++) {
        /* Nothing reads the last layer's output unless logits or a tap are wanted. */
        bool only_store =
            form->from_taps || (layer == last && mine->head && form->wanted == 0 && !form->tapped[layer]);
        write_attention(w, layer, only_store);
        end_if_long(w);
        if (!only_store)
            write_feed_forward(w, layer);
        if (g->setting.plan->experts[layer].home !=
            EXPERTS_DIVIDED) /* the next stage completes such a layer */
            write_tap(w, layer);
        end_if_long(w);
    }
    if (mine->head && w->program->shape.wanted)
        write_head(w);
    else
        end_segment(w, THEN_WAIT, 0);
}

static void program_free(program *p)
{
    if (p)
        ggml.free(p->tensors);
    free(p);
}

static program *program_new(gpu_stage *g, const pass_shape *form, error *err)
{
    program *p = malloc(sizeof *p);
    if (!p) {
        error_set(err, "not enough memory for a graph");
        return NULL;
    }
    *p = (program){.shape = *form,
                   .tensors = tensors_open(description_bytes(g, form)),
                   .streams = form->rows >= g->share->stream_rows};
    writer w = {
        .builder = {.stage = g, .tensors = p->tensors, .err = err}, .program = p, .tail = &p->segments};
    write_program(&w);
    if (!w.builder.failed)
        return p;
    program_free(p);
    return NULL;
}

program *program_for(gpu_stage *g, const pass_shape *form, error *err)
{
    /* Stop at a match, at an empty place, or else at the least recently used, which is replaced. */
    int at = 0;
    while (at < KEPT_PROGRAMS - 1 && g->programs[at] &&
           memcmp(&g->programs[at]->shape, form, sizeof *form) != 0)
        at++;
    program *p = g->programs[at];
    if (!p || memcmp(&p->shape, form, sizeof *form) != 0) {
        program_free(p);
        p = program_new(g, form, err);
        g->programs[at] = p;
    }
    /* Move it to the front. */
    for (; p && at > 0; at--) {
        g->programs[at] = g->programs[at - 1];
        g->programs[at - 1] = p;
    }
    return p;
}

void programs_free(gpu_stage *g)
{
    for (int i = 0; i < KEPT_PROGRAMS; i++)
        program_free(g->programs[i]);
}
