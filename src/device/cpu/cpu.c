#include "device/cpu/cpu.h"

#include "base/numbers.h"
#include "base/pages.h"
#include "device/cpu/pass.h"

#include <stdlib.h>

typedef struct {
    device interface; /* first, so that the two pointers convert */
    pass pass;
    uint8_t *scratch_memory;
    size_t scratch_bytes;
} cpu_device;

static bool check_step(const pass *p, const step *s, error *err)
{
    const capacity *limits = &p->kv.capacity;
    if (s->count > limits->step_rows)
        return fail(err, "a step of %d rows is longer than the planned %d", s->count, limits->step_rows);
    if (s->count > limits->context - p->kv.tokens)
        return fail(err, "the context of %d tokens is full", limits->context);
    for (int i = 0; i < s->count; i++) {
        const step_row *r = &s->rows[i];
        if (r->token < 0 || r->token >= p->model->shape.vocabulary)
            return fail(err, "token %d is outside the vocabulary of %d", r->token,
                        p->model->shape.vocabulary);
        if (r->sequence < 0 || r->sequence >= limits->sequences)
            return fail(err, "there is no sequence %d", r->sequence);
        bool continues = i > 0 && r[-1].sequence == r->sequence;
        for (int earlier = 0; !continues && earlier < i; earlier++)
            if (s->rows[earlier].sequence == r->sequence)
                return fail(err, "the rows of sequence %d are not adjacent", r->sequence);
        if (r->position != (continues ? r[-1].position + 1 : p->kv.sequences[r->sequence].length))
            return fail(err, "position %d does not continue sequence %d", r->position, r->sequence);
    }
    return true;
}

static void embed_row(void *context, int row, int thread)
{
    (void)thread;
    const pass *p = context;
    const model *m = p->model;
    const step_row *r = &p->step->rows[row];
    decode_row(float_row(p->scratch.residual, row, m->shape.hidden), m->embedding.type,
               matrix_row(&m->embedding, (size_t)r->token), m->shape.hidden);
    rope_turn_at(&p->scratch.global_turns[row], &m->global_rope, r->position);
    rope_turn_at(&p->scratch.sliding_turns[row], &m->sliding_rope, r->position);
}

static void choose_live_rows(pass *p, bool only_for_logits)
{
    p->live = (row_set){p->scratch.live, 0};
    for (int row = 0; row < p->step->count; row++)
        if (!only_for_logits || p->step->rows[row].wants_logits)
            p->scratch.live[p->live.count++] = row;
}

/* False if it was interrupted. */
static bool forward(pass *p)
{
    const model *m = p->model;
    pool_run(p->pool, embed_row, p, p->step->count);
    for (int layer = 0; layer < m->shape.layer_count; layer++) {
        if (p->step->interrupt && atomic_load(p->step->interrupt))
            return false;
        choose_live_rows(p, layer == m->shape.layer_count - 1);
        pass_attention(p, layer);
        if (p->live.count == 0)
            return true;
        pass_feed_forward(p, layer);
    }
    activations normed = {p->scratch.normed, m->shape.hidden, m->output_norm, {&m->head}};
    projection head = {.weights = &m->head, .set = p->live, .out = p->step->logits, .compact = true};
    pass_prepare(p, &normed, p->live);
    pass_project(p, &normed, &head, 1);
    return true;
}

static bool cpu_run(device *d, const step *s, error *err)
{
    pass *p = &((cpu_device *)d)->pass;
    if (!check_step(p, s, err))
        return false;
    for (int i = 0; i < s->count; i++)
        kv_extend(&p->kv, s->rows[i].sequence);
    p->step = s;
    if (forward(p))
        return true;
    for (int i = 0; i < s->count; i++)
        kv_rewind(&p->kv, s->rows[i].sequence, 0);
    return fail(err, "interrupted");
}

static int cpu_rewind(device *d, int sequence, int length)
{
    return kv_rewind(&((cpu_device *)d)->pass.kv, sequence, length);
}

static void cpu_close(device *d)
{
    cpu_device *cpu = (cpu_device *)d;
    kv_close(&cpu->pass.kv);
    pages_free(cpu->scratch_memory, cpu->scratch_bytes);
    free(cpu);
}

bool cpu_check_types(const gguf *file, const kernels *k, error *err)
{
    for (const gguf_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++)
        if (!k->matmul[t->type].run)
            return fail(err,
                        "%s: tensor %.*s has the unsupported type %s; F32, F16, BF16, Q8_0, Q4_K, Q5_K and "
                        "Q6_K are supported",
                        t->path, SPAN_ARGS(t->name), type_find(t->type)->name);
    return true;
}

static bool allocate(cpu_device *cpu, const capacity *c, error *err)
{
    pass *p = &cpu->pass;
    if (!kv_open(&p->kv, &p->model->shape, c, err))
        return false;
    cpu->scratch_bytes = footprint_scratch(&p->scratch, NULL, p->model, p->kernels, c);
    cpu->scratch_memory = pages_allocate(cpu->scratch_bytes, true);
    if (!cpu->scratch_memory)
        return fail(err, "not enough memory for %.1f GiB of scratch; lower -ub", in_gib(cpu->scratch_bytes));
    footprint_scratch(&p->scratch, cpu->scratch_memory, p->model, p->kernels, c);
    return true;
}

device *cpu_open(const model *m, const kernels *k, pool *threads, const capacity *c, error *err)
{
    cpu_device *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        error_set(err, "not enough memory for a device");
        return NULL;
    }
    *cpu = (cpu_device){.interface = {cpu_run, cpu_rewind, cpu_close},
                        .pass = {.model = m, .kernels = k, .pool = threads, .threads = c->threads}};
    if (allocate(cpu, c, err))
        return &cpu->interface;
    cpu_close(&cpu->interface);
    return NULL;
}
