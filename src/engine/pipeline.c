/* pipeline.c - running a step through the stages, and copying pages to and from them.
 *
 * A step is cut into passes that every stage can take whole. Usually each pass goes through all the stages
 * before the next begins. With several GPUs, a long step's passes instead follow one another through them, so
 * that they all work at once.
 *
 * A copied page has all layers of one kind in order, so each stage fills one contiguous part of it. */
#include "engine/pipeline.h"

#include "base/numbers.h"
#include "base/virtual_memory.h"
#include "device/cpu/cpu.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

typedef struct {
    device interface; /* first, so that the two pointers convert */
    stage_setting setting;
    sequences sequences;
    stage *stages[1 + MAX_GPUS];               /* [count]; the first is the CPU's */
    size_t offsets[1 + MAX_GPUS][LAYER_KINDS]; /* of each stage's part in a copied page */
    size_t page_bytes[LAYER_KINDS];            /* of the stages that are open */
    const gpu *gpus;
    /* Held to change `count` and `earlier`, and to read them on another thread. */
    pthread_mutex_t counting;
    int count;
    expert_counts earlier; /* of the stages that have been closed */
} pipeline;

/* With several cards, a long step is cut into this many passes, which follow each other through them. */
#define OVERLAPPED_PASSES 4
#define LEAST_OVERLAPPED_ROWS 32

/* Takes up to `most` rows off the front of `rest`, as many as every stage can run at once. */
static step next_pass(const pipeline *p, step *rest, int most)
{
    step pass = *rest;
    pass.count = min_int(pass.count, most);
    for (int i = 0; i < p->count; i++)
        if (p->stages[i]->rows_in_pass)
            pass.count = p->stages[i]->rows_in_pass(p->stages[i], &pass);
    assert(pass.count > 0 && pass.count <= rest->count);
    for (int row = 0; row < pass.count; row++)
        if (pass.rows[row].wants_logits)
            rest->logits += p->setting.model->shape.vocabulary;
    rest->rows += pass.count;
    rest->count -= pass.count;
    return pass;
}

static stage_result run_serially(pipeline *p, step rest, error *err)
{
    stage_result result = STAGE_DONE;
    while (rest.count && result == STAGE_DONE) {
        step pass = next_pass(p, &rest, rest.count);
        for (int i = 0; i < p->count && result == STAGE_DONE; i++)
            result = p->stages[i]->run(p->stages[i], &pass, err);
    }
    return result;
}

/* In each round every pass moves on by one stage. The foremost moves first, so one set of stage buffers
 * serves them all: a stage's `end` leaves its rows there, and the next stage's `start` takes them at once.
 *
 * After a failure nothing more is started, but the stages that are under way are still ended. The worst
 * result stands, which relies on the order of stage_result. */
static stage_result run_overlapped(pipeline *p, step rest, int pass_rows, error *err)
{
    step passes[1 + MAX_GPUS] = {0}; /* what each stage has started */
    stage_result worst = STAGE_DONE;
    for (int under_way = 0; under_way || (rest.count && worst == STAGE_DONE);) {
        under_way = 0;
        for (int i = p->count - 1; i >= 0; i--) {
            stage *s = p->stages[i];
            error cause;
            if (i == 0 && rest.count && worst == STAGE_DONE)
                passes[0] = next_pass(p, &rest, pass_rows);
            if (!passes[i].count)
                continue;
            stage_result result = i == 0 ? s->run(s, &passes[0], &cause) : s->end(s, &cause);
            if (result > worst && result > STAGE_INTERRUPTED)
                *err = cause;
            worst = result > worst ? result : worst;
            if (worst == STAGE_DONE && i + 1 < p->count) {
                passes[i + 1] = passes[i];
                p->stages[i + 1]->start(p->stages[i + 1], &passes[i + 1]);
                under_way++;
            }
            passes[i].count = 0;
        }
    }
    return worst;
}

/* The rows of a pass, if the step is worth overlapping; else 0. That takes at least two GPUs which can run in
 * the background, and no experts in RAM, since streamed ones would cross the bus once for each pass. */
static int overlapped_rows(const pipeline *p, const step *s)
{
    int least = max_int(p->setting.plan->capacity.step_rows / OVERLAPPED_PASSES, LEAST_OVERLAPPED_ROWS);
    bool can = p->count > 2 && s->count >= 2 * least && !plan_is_hybrid(p->setting.plan);
    for (int i = 1; can && i < p->count; i++)
        can = p->stages[i]->start != NULL;
    return can ? divide_up(s->count, s->count / least) : 0;
}

static bool pipeline_run(device *d, const step *s, error *err)
{
    pipeline *p = (pipeline *)d;
    if (d->lost)
        return fail(err, "%s", d->cause_of_loss.message);
    if (!sequences_extend(&p->sequences, s->rows, s->count, err))
        return false;
    int pass_rows = overlapped_rows(p, s);
    stage_result result = pass_rows ? run_overlapped(p, *s, pass_rows, &d->cause_of_loss)
                                    : run_serially(p, *s, &d->cause_of_loss);
    if (result == STAGE_DONE)
        return true;
    /* Some layers have stored the step's keys and values, and others have not. */
    for (int i = 0; i < s->count; i++)
        sequences_rewind(&p->sequences, s->rows[i].sequence, 0);
    d->lost = result != STAGE_INTERRUPTED;
    d->poisoned = result == STAGE_POISONED;
    d->stuck = result == STAGE_STUCK;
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

#define POPULATED_BYTES (MIB / 4) /* by one task */

typedef struct {
    uint8_t *const *pages; /* [count][page_bytes] */
    size_t page_bytes;
    int parts; /* tasks for each page */
} populating;

static void populate_part(void *context, int task, int thread)
{
    (void)thread;
    const populating *p = context;
    size_t at = (size_t)(task % p->parts) * POPULATED_BYTES;
    virtual_populate(p->pages[task / p->parts] + at, min_size(POPULATED_BYTES, p->page_bytes - at));
}

/* Pages are copied out into fresh memory. Its faults take far longer than the copy, and no step runs
 * meanwhile, so the whole pool takes them first. */
static void populate_pages(const pipeline *p, const page_transfer *t)
{
    size_t bytes = p->interface.page_bytes[t->kind];
    populating work = {t->pages, bytes, (int)(round_up(bytes, POPULATED_BYTES) / POPULATED_BYTES)};
    pool_run(p->setting.pool, populate_part, &work, t->count * work.parts);
}

static bool pipeline_copy(device *d, const page_transfer *t)
{
    pipeline *p = (pipeline *)d;
    if (!t->to_device)
        populate_pages(p, t);
    for (int i = 0; i < p->count && !d->lost; i++)
        d->lost = !p->stages[i]->copy(p->stages[i], t, p->offsets[i][t->kind], &d->cause_of_loss);
    return !d->lost;
}

static void add_counts(expert_counts *total, const expert_counts *more)
{
    if (!more)
        return;
    total->hits += more->hits;
    total->misses += more->misses;
    total->refills += more->refills;
}

static void pipeline_count_experts(const device *d, expert_counts *total)
{
    pipeline *p = (pipeline *)d;
    pthread_mutex_lock(&p->counting);
    add_counts(total, &p->earlier);
    for (int i = 0; i < p->count; i++)
        add_counts(total, p->stages[i]->experts);
    pthread_mutex_unlock(&p->counting);
}

void pipeline_close_stages(device *d)
{
    pipeline *p = (pipeline *)d;
    while (p->count) {
        pthread_mutex_lock(&p->counting);
        stage *last = p->stages[--p->count];
        add_counts(&p->earlier, last->experts);
        pthread_mutex_unlock(&p->counting);
        last->close(last);
    }
    memset(p->page_bytes, 0, sizeof p->page_bytes);
}

static void pipeline_close(device *d)
{
    pipeline *p = (pipeline *)d;
    pipeline_close_stages(d);
    sequences_close(&p->sequences);
    pthread_mutex_destroy(&p->counting);
    free(p);
}

/* Takes over `s`, and gives it the next part of a copied page. False if `s` is NULL because it did not
 * open. */
static bool add_stage(pipeline *p, stage *s, const share *duties)
{
    if (!s)
        return false;
    assert(p->count < COUNT_OF(p->stages));
    const shape *model_shape = &p->setting.model->shape;
    size_t *bytes = p->page_bytes;
    memcpy(p->offsets[p->count], bytes, sizeof p->offsets[0]);
    for (int layer = duties->first_layer; layer < duties->end_layer; layer++)
        bytes[model_shape->layers[layer].sliding ? WINDOW_LAYERS : GLOBAL_LAYERS] +=
            (size_t)(KV_PAGE * model_shape->kv_heads) * footprint_head_bytes(&p->setting.plan->capacity);
    pthread_mutex_lock(&p->counting);
    p->stages[p->count++] = s;
    pthread_mutex_unlock(&p->counting);
    return true;
}

bool pipeline_open_stages(device *d, error *err)
{
    pipeline *p = (pipeline *)d;
    const plan *made = p->setting.plan;
    assert(p->count == 0 && p->sequences.tokens == 0);
    bool ok = add_stage(p, cpu_open(&p->setting, err), &made->host);
    for (int g = 0; ok && g < made->gpu_count; g++)
        if (share_has_work(&made->gpus[g])) {
            const gpu *card = &p->gpus[g];
            stage *opened = card->backend->open(card->handle, &p->setting, g, cpu_as_host(p->stages[0]), err);
            ok = add_stage(p, opened, &made->gpus[g]);
        }
    return ok;
}

device *pipeline_open(const model *m, const kernels *k, const plan *made, pool *threads, const gpu *gpus,
                      float *usage, error *err)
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
                                  .count_experts = pipeline_count_experts,
                                  .close = pipeline_close},
                    .setting = {m, k, made, threads, &p->sequences},
                    .gpus = gpus};
    p->setting.usage = usage;
    pthread_mutex_init(&p->counting, NULL);
    bool ok = sequences_open(&p->sequences, &m->shape, &made->capacity, err);
    for (int g = 0; g < made->gpu_count; g++)
        if (made->gpus[g].lent_bytes > 0)
            p->sequences.is_packed = true;
    if (ok && pipeline_open_stages(&p->interface, err)) {
        memcpy(p->interface.page_bytes, p->page_bytes, sizeof p->page_bytes);
        return &p->interface;
    }
    pipeline_close(&p->interface);
    return NULL;
}

bool pipeline_upload(device *d, error *err)
{
    pipeline *p = (pipeline *)d;
    const plan *made = p->setting.plan;
    upload_progress shown = {.shown = progress_start("copying weights to the GPU")};
    for (int g = 0; g < made->gpu_count; g++)
        shown.total += made->gpus[g].weight_bytes + made->gpus[g].cache_bytes + made->gpus[g].lent_bytes;
    bool ok = true;
    for (int i = 0; ok && i < p->count; i++)
        ok = !p->stages[i]->upload || p->stages[i]->upload(p->stages[i], &shown, err);
    progress_end(&shown.shown);
    return ok;
}

void pipeline_settle(device *d)
{
    pipeline *p = (pipeline *)d;
    for (int i = 0; i < p->count; i++)
        if (p->stages[i]->settle)
            p->stages[i]->settle(p->stages[i]);
}
