#include "engine/pipeline.h"

#include "base/numbers.h"
#include "device/cpu/cpu.h"

#include <stdlib.h>

typedef struct {
    device interface; /* first, so that the two pointers convert */
    stage_setting setting;
    sequences sequences;
    stage *stages[1 + MAX_GPUS];
    int count;
    error cause_of_loss;
} pipeline;

/* Takes as many rows off the front of `rest` as every stage can run at once. */
static step next_pass(const pipeline *p, step *rest)
{
    step pass = *rest;
    for (int i = 0; i < p->count; i++)
        if (p->stages[i]->rows_in_pass)
            pass.count = p->stages[i]->rows_in_pass(p->stages[i], &pass);
    for (int row = 0; row < pass.count; row++)
        if (pass.rows[row].wants_logits)
            rest->logits += p->setting.model->shape.vocabulary;
    rest->rows += pass.count;
    rest->count -= pass.count;
    return pass;
}

static bool pipeline_run(device *d, const step *s, error *err)
{
    pipeline *p = (pipeline *)d;
    if (d->lost)
        return fail(err, "%s", p->cause_of_loss.message);
    if (!sequences_extend(&p->sequences, s->rows, s->count, err))
        return false;
    stage_result result = STAGE_DONE;
    for (step rest = *s; rest.count && result == STAGE_DONE;) {
        step pass = next_pass(p, &rest);
        for (int i = 0; i < p->count && result == STAGE_DONE; i++)
            result = p->stages[i]->run(p->stages[i], &pass, &p->cause_of_loss);
    }
    if (result == STAGE_DONE)
        return true;
    for (int i = 0; i < s->count; i++)
        sequences_rewind(&p->sequences, s->rows[i].sequence, 0);
    d->lost = result == STAGE_LOST;
    return fail(err, "%s", d->lost ? p->cause_of_loss.message : "interrupted");
}

static int pipeline_rewind(device *d, int index, int length)
{
    return sequences_rewind(&((pipeline *)d)->sequences, index, length);
}

static void pipeline_close(device *d)
{
    pipeline *p = (pipeline *)d;
    while (p->count--)
        p->stages[p->count]->close(p->stages[p->count]);
    sequences_close(&p->sequences);
    free(p);
}

static bool add_stage(pipeline *p, stage *s)
{
    if (s)
        p->stages[p->count++] = s;
    return s != NULL;
}

device *pipeline_open(const model *m, const kernels *k, const plan *made, pool *threads, gpu *const *gpus,
                      error *err)
{
    pipeline *p = malloc(sizeof *p);
    if (!p) {
        error_set(err, "not enough memory for a device");
        return NULL;
    }
    *p = (pipeline){.interface = {pipeline_run, pipeline_rewind, pipeline_close},
                    .setting = {m, k, made, threads, &p->sequences}};
    bool ok = sequences_open(&p->sequences, &m->shape, &made->capacity, err) &&
              add_stage(p, cpu_open(&p->setting, err));
    for (int g = 0; ok && g < made->gpu_count; g++)
        ok = !share_has_work(&made->gpus[g]) ||
             add_stage(p, gpu_open(gpus[g], &p->setting, g, p->stages[0], err));
    if (ok)
        return &p->interface;
    pipeline_close(&p->interface);
    return NULL;
}

bool pipeline_upload(device *d, error *err)
{
    pipeline *p = (pipeline *)d;
    const plan *made = p->setting.plan;
    upload_progress shown = {.shown = progress_start("copying weights to the GPU")};
    for (int g = 0; g < made->gpu_count; g++)
        shown.total += made->gpus[g].weight_bytes + made->gpus[g].cache_bytes;
    bool ok = true;
    for (int i = 0; ok && i < p->count; i++)
        ok = !p->stages[i]->upload || p->stages[i]->upload(p->stages[i], &shown, err);
    progress_end(&shown.shown);
    return ok;
}
