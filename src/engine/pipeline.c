#include "engine/pipeline.h"

#include "base/numbers.h"
#include "device/cpu/cpu.h"

#include <stdlib.h>

typedef struct {
    device interface; /* first, so that the two pointers convert */
    stage_setting setting;
    sequences sequences;
    stage *stages[1 + MAX_GPUS];
    size_t offsets[1 + MAX_GPUS][LAYER_KINDS]; /* of each stage's part in a copied page */
    int count;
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
        return fail(err, "%s", d->cause_of_loss.message);
    if (!sequences_extend(&p->sequences, s->rows, s->count, err))
        return false;
    stage_result result = STAGE_DONE;
    for (step rest = *s; rest.count && result == STAGE_DONE;) {
        step pass = next_pass(p, &rest);
        for (int i = 0; i < p->count && result == STAGE_DONE; i++)
            result = p->stages[i]->run(p->stages[i], &pass, &d->cause_of_loss);
    }
    if (result == STAGE_DONE)
        return true;
    for (int i = 0; i < s->count; i++)
        sequences_rewind(&p->sequences, s->rows[i].sequence, 0);
    d->lost = result != STAGE_INTERRUPTED;
    d->poisoned = result == STAGE_POISONED;
    return fail(err, "%s", d->lost ? d->cause_of_loss.message : "interrupted");
}

static int pipeline_rewind(device *d, int index, int length)
{
    return sequences_rewind(&((pipeline *)d)->sequences, index, length);
}

static void pipeline_resume(device *d, int index, int kept, int length)
{
    sequences_resume(&((pipeline *)d)->sequences, index, kept, length);
}

static bool pipeline_copy(device *d, const page_transfer *t)
{
    pipeline *p = (pipeline *)d;
    for (int i = 0; i < p->count && !d->lost; i++)
        d->lost = !p->stages[i]->copy(p->stages[i], t, p->offsets[i][t->kind], &d->cause_of_loss);
    return !d->lost;
}

static void pipeline_close(device *d)
{
    pipeline *p = (pipeline *)d;
    while (p->count--)
        p->stages[p->count]->close(p->stages[p->count]);
    sequences_close(&p->sequences);
    free(p);
}

static bool add_stage(pipeline *p, stage *s, const share *duties)
{
    if (!s)
        return false;
    const shape *model_shape = &p->setting.model->shape;
    size_t *bytes = p->interface.page_bytes;
    memcpy(p->offsets[p->count], bytes, sizeof p->offsets[0]);
    for (int layer = duties->first_layer; layer < duties->end_layer; layer++)
        bytes[model_shape->layers[layer].sliding ? WINDOW_LAYERS : GLOBAL_LAYERS] +=
            (size_t)(KV_PAGE * model_shape->kv_heads) * footprint_head_bytes(&p->setting.plan->capacity);
    p->stages[p->count++] = s;
    return true;
}

device *pipeline_open(const model *m, const kernels *k, const plan *made, pool *threads, gpu *const *gpus,
                      error *err)
{
    pipeline *p = malloc(sizeof *p);
    if (!p) {
        error_set(err, "not enough memory for a device");
        return NULL;
    }
    *p = (pipeline){.interface = {.sequences = &p->sequences,
                                  .run = pipeline_run,
                                  .rewind = pipeline_rewind,
                                  .resume = pipeline_resume,
                                  .copy = pipeline_copy,
                                  .close = pipeline_close},
                    .setting = {m, k, made, threads, &p->sequences}};
    bool ok = sequences_open(&p->sequences, &m->shape, &made->capacity, err) &&
              add_stage(p, cpu_open(&p->setting, err), &made->host);
    for (int g = 0; ok && g < made->gpu_count; g++)
        ok = !share_has_work(&made->gpus[g]) ||
             add_stage(p, gpu_open(gpus[g], &p->setting, g, p->stages[0], err), &made->gpus[g]);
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
