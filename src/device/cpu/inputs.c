/* inputs.c - what a pass starts from: each row's residual, its RoPE angles, and which rows matter.
 *
 * It borrows the pass. A task here is one row. */
#include "device/cpu/phase.h"

#include <assert.h>

static void embed_row(void *context, int row, int thread)
{
    (void)thread;
    const pass *p = context;
    const model *m = p->model;
    const step_row *r = &p->step->rows[row];
    decode_row(float_row(p->scratch.residual, row, m->shape.hidden), m->embedding.type,
               matrix_row(&m->embedding, (size_t)r->token), m->shape.hidden);
}

static void find_row_angles(void *context, int row, int thread)
{
    (void)thread;
    const pass *p = context;
    int position = p->step->rows[row].position;
    rope_angles_at(&p->scratch.global_angles[row], &p->model->global_rope, position);
    rope_angles_at(&p->scratch.sliding_angles[row], &p->model->sliding_rope, position);
}

/* Norms each of a row's taps into `wide`, as [rows][taps][hidden]. */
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

/* What a draft model has in place of an embedding, for the tokens that the target has seen:
 *
 *     x = rms(fusion (each tap's rms(tap, tap_norm), end to end), fused_norm) */
static void fuse_taps(pass *p)
{
    const model *m = p->model;
    activations taps = {
        .values = p->scratch.wide, .width = m->encoder.fusion.cols, .readers = {&m->encoder.fusion}};
    projection fusion = {.weights = &m->encoder.fusion, .set = all_rows(p), .out = p->scratch.residual};
    run_phase(p, "norm taps", norm_taps, p, p->step->count);
    pass_prepare(p, &taps, all_rows(p));
    pass_project(p, "fuse taps", &taps, &fusion, 1);

    /* With no readers, preparing only norms the residual in place. */
    activations fused = {
        .values = p->scratch.residual, .width = m->shape.hidden, .norm = m->encoder.fused_norm};
    pass_prepare(p, &fused, all_rows(p));
}

void pass_embed(pass *p)
{
    if (p->step->from_taps)
        fuse_taps(p);
    else
        run_phase(p, "embed", embed_row, p, p->step->count);
}

void pass_find_angles(pass *p)
{
    run_phase(p, "RoPE angles", find_row_angles, p, p->step->count);
}

static bool is_live(const pass *p, int row, liveness which)
{
    switch (which) {
    case EVERY_ROW: return true;
    case ROWS_WITH_OUTPUT: return p->step->rows[row].wants_logits || p->step->rows[row].taps;
    case ROWS_WITH_LOGITS: return p->step->rows[row].wants_logits;
    default: return false;
    }
}

void pass_choose_live_rows(pass *p, int count, liveness which)
{
    assert(count <= p->kv.capacity.step_rows);
    p->live = (row_set){p->scratch.live, 0};
    for (int row = 0; row < count; row++)
        if (is_live(p, row, which))
            p->scratch.live[p->live.count++] = row;
}
