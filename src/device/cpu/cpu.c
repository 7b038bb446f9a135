#include "device/cpu/cpu.h"

#include "base/numbers.h"
#include "base/pages.h"
#include "device/cpu/phase.h"
#include "device/cpu/routing.h"

#include <stdlib.h>

typedef struct {
    stage interface; /* first, so that the two pointers convert */
    pass pass;
    const share *share;
    uint8_t *scratch_memory;
    size_t scratch_bytes;
} cpu_stage;

static void embed_row(void *context, int row, int thread)
{
    (void)thread;
    const pass *p = context;
    const model *m = p->model;
    const step_row *r = &p->step->rows[row];
    decode_row(float_row(p->scratch.residual, row, m->shape.hidden), m->embedding.type,
               matrix_row(&m->embedding, (size_t)r->token), m->shape.hidden);
}

static void turn_row(void *context, int row, int thread)
{
    (void)thread;
    const pass *p = context;
    int position = p->step->rows[row].position;
    rope_turn_at(&p->scratch.global_turns[row], &p->model->global_rope, position);
    rope_turn_at(&p->scratch.sliding_turns[row], &p->model->sliding_rope, position);
}

static void norm_taps(void *context, int row, int thread)
{
    (void)thread;
    const pass *p = context;
    const draft_encoder *e = &p->model->encoder;
    int hidden = p->model->shape.hidden;
    for (int i = 0; i < e->taps; i++)
        p->kernels->rms_norm(float_row(p->scratch.wide, row * e->taps + i, hidden),
                             float_row(p->step->rows[row].taps, i, hidden), e->tap_norms[i], hidden,
                             p->model->shape.epsilon);
}

/* What a draft model has in place of an embedding, for the tokens that the target has seen. */
static void fuse_taps(pass *p)
{
    const model *m = p->model;
    activations taps = {p->scratch.wide, m->encoder.fusion.cols, NULL, {&m->encoder.fusion}};
    run_phase(p, "norm taps", norm_taps, p, p->step->count);
    pass_prepare(p, &taps, all_rows(p));
    pass_project(p, "fuse taps", &taps,
                 &(projection){.weights = &m->encoder.fusion, .set = all_rows(p), .out = p->scratch.residual},
                 1);
    pass_prepare(p, &(activations){p->scratch.residual, m->shape.hidden, m->encoder.fused_norm}, all_rows(p));
}

typedef enum { EVERY_ROW, ROWS_WITH_OUTPUT, ROWS_WITH_LOGITS, NO_ROW } liveness;

static void choose_live_rows(pass *p, int count, liveness which)
{
    p->live = (row_set){p->scratch.live, 0};
    for (int row = 0; row < count && which != NO_ROW; row++)
        if (which == EVERY_ROW || p->step->rows[row].wants_logits ||
            (which == ROWS_WITH_OUTPUT && p->step->rows[row].taps))
            p->scratch.live[p->live.count++] = row;
}

static stage_result cpu_run(stage *self, const step *s, error *err)
{
    (void)err;
    const share *mine = ((cpu_stage *)self)->share;
    pass *p = &((cpu_stage *)self)->pass;
    const model *m = p->model;
    p->step = s;
    if (s->from_taps)
        fuse_taps(p);
    else
        run_phase(p, "embed", embed_row, p, s->count);
    if (mine->end_layer > 0)
        run_phase(p, "RoPE angles", turn_row, p, s->count);
    for (int layer = 0; layer < mine->end_layer; layer++) {
        if (step_is_interrupted(s))
            return STAGE_INTERRUPTED;
        choose_live_rows(p, s->count,
                         s->from_taps                        ? NO_ROW
                         : layer == m->shape.layer_count - 1 ? ROWS_WITH_OUTPUT
                                                             : EVERY_ROW);
        pass_attention(p, layer);
        if (p->live.count)
            pass_feed_forward(p, layer);
        step_write_taps(s, layer, p->scratch.residual, (size_t)m->shape.hidden);
    }
    if (mine->head) {
        choose_live_rows(p, s->count, ROWS_WITH_LOGITS);
        activations normed = {p->scratch.normed, m->shape.hidden, m->output_norm, {&m->head}};
        projection head = {.weights = &m->head, .set = p->live, .out = s->logits, .compact = true};
        pass_prepare(p, &normed, p->live);
        pass_project(p, "head", &normed, &head, 1);
    }
    return STAGE_DONE;
}

host_experts *cpu_as_host(stage *cpu)
{
    return (host_experts *)cpu;
}

baton host_baton(host_experts *h)
{
    const scratch *s = &((cpu_stage *)h)->pass.scratch;
    return (baton){s->residual, s->normed, s->choices};
}

void host_route(host_experts *h, int layer, float *scores, int rows)
{
    pass p = ((cpu_stage *)h)->pass;
    p.scratch.router_scores = scores;
    choose_live_rows(&p, rows, EVERY_ROW);
    route_rows(&p, &p.model->layers[layer]);
}

void host_run_experts(host_experts *h, int layer, float *normed, int rows, float *sum)
{
    pass p = ((cpu_stage *)h)->pass;
    p.scratch.normed = normed;
    p.scratch.residual = sum;
    choose_live_rows(&p, rows, EVERY_ROW);
    pass_chosen_experts(&p, layer);
}

static bool cpu_copy(stage *self, const page_transfer *t, size_t offset, error *err)
{
    (void)err;
    const pass *p = &((cpu_stage *)self)->pass;
    kv_copy(&p->kv, t, offset, p->pool);
    return true;
}

static void cpu_close(stage *self)
{
    cpu_stage *cpu = (cpu_stage *)self;
    kv_close(&cpu->pass.kv);
    pages_free(cpu->scratch_memory, cpu->scratch_bytes);
    free(cpu);
}

static bool allocate(cpu_stage *cpu, const sequences *table, error *err)
{
    pass *p = &cpu->pass;
    const capacity *c = &table->capacity;
    if (!kv_open(&p->kv, table, cpu->share->end_layer, err))
        return false;
    cpu->scratch_bytes = footprint_scratch(&p->scratch, NULL, p->model, p->kernels, c);
    cpu->scratch_memory = pages_allocate(cpu->scratch_bytes, true);
    if (!cpu->scratch_memory)
        return fail(err, "not enough memory for %.1f GiB of scratch; lower -ub", in_gib(cpu->scratch_bytes));
    footprint_scratch(&p->scratch, cpu->scratch_memory, p->model, p->kernels, c);
    return true;
}

stage *cpu_open(const stage_setting *setting, error *err)
{
    cpu_stage *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        error_set(err, "not enough memory for a device");
        return NULL;
    }
    *cpu = (cpu_stage){.interface = {.run = cpu_run, .copy = cpu_copy, .close = cpu_close},
                       .share = &setting->plan->host,
                       .pass = {.model = setting->model,
                                .kernels = setting->kernels,
                                .pool = setting->pool,
                                .threads = setting->plan->capacity.threads,
                                .reads_ahead = setting->plan->residence == RESIDENCE_ON_DEMAND}};
    if (allocate(cpu, setting->sequences, err))
        return &cpu->interface;
    cpu_close(&cpu->interface);
    return NULL;
}
