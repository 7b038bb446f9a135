/* check.c - runs a few steps of a sample model, while twins.h compares every launch. The twins wait after
 * each launch, which could hide a fault of ordering, so the last token is then run again without them. */
#include "device/cuda/check/check.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "device/cuda/check/rating.h"
#include "device/cuda/check/twins.h"

#define VOCABULARY 48

/* About the smallest model and steps that have two pages, two tiles of queries, a window that cuts a page,
 * and experts in RAM. */
static const sample_sizes SIZES = {.hidden = 256,
                                   .kv_heads = 1,
                                   .heads = {2, 2},
                                   .window = 48,
                                   .width = 256,
                                   .experts = 4,
                                   .used = 2,
                                   .vocabulary = VOCABULARY,
                                   .context = 128,
                                   .step_rows = 66,
                                   .cached = 2};
/* Rows in each step: a prompt, a draft and a token. */
static const int STEPS[] = {66, 10, 1};

/* Runs the last token three more times: launch by launch, then as a new graph, and then as that graph once
 * more. Each must give the very logits that it gave under the twins. */
static bool check_graphs(sample *s, error *err)
{
    float first[VOCABULARY];
    memcpy(first, s->logits, sizeof first);
    s->stage->link.watcher = NULL;
    for (int round = 0; round < 3; round++) {
        sequences_rewind(&s->sequences, 0, s->sequences.all[0].length - 1);
        if (!sample_step(s, 1, err))
            return false;
        for (int i = 0; i < COUNT_OF(first); i++)
            if (s->logits[i] != first[i])
                return fail(err, "%s: a token's kernels give another answer %s", s->stage->link.card->name,
                            round ? "in a graph" : "when nothing waits between them");
    }
    return true;
}

/* Checks a sample with a layer for each of `count` weight types. Adds how often each kernel ran to
 * `launches`, which is [KERNEL_COUNT]. */
static bool check_types(card *c, const tensor_type *types, int count, const tensor_type *kv_types,
                        int *launches, error *err)
{
    twins t;
    twins_start(&t);
    t.sample = sample_open(c, &SIZES, types, count, kv_types, &t.watcher, err);
    bool ok = t.sample != NULL;
    if (ok) /* as a real model's router and output matrix are, for every decoded token */
        t.sample->stage->always_splits = true;
    for (int i = 0; ok && i < COUNT_OF(STEPS); i++)
        ok = sample_step(t.sample, STEPS[i], err);
    ok = ok && check_graphs(t.sample, err);
    for (int k = 0; k < KERNEL_COUNT; k++)
        launches[k] += t.launches[k];
    sample_close(t.sample);
    twins_end(&t);
    return ok;
}

/* Sets has[type] for the type of every matrix that a card could multiply. */
static void mark_types(const model *m, bool *has)
{
    has[m->head.type] = true;
    for (const layer_weights *w = m->layers; w < m->layers + m->shape.layer_count; w++) {
        const matrix *all[] = {&w->query,       &w->key,        &w->value,        &w->output,
                               &w->gate,        &w->router,     &w->common.gate,  &w->common.up,
                               &w->common.down, &w->experts.up, &w->experts.gate, &w->experts.down};
        for (int i = 0; i < COUNT_OF(all); i++)
            if (all[i]->rows > 0)
                has[all[i]->type] = true;
    }
}

bool check_for_models(void *handle, const model *const *models, int count, const tensor_type *kv_types,
                      error *err)
{
    const card *c = handle;
    bool has[TYPE_ID_LIMIT] = {0};
    tensor_type types[TYPE_ID_LIMIT];
    int type_count = 0, launches[KERNEL_COUNT] = {0};
    double started = clock_seconds();
    for (int i = 0; i < count; i++)
        mark_types(models[i], has);
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++) {
        if (has[type] && !card_reads_type(type))
            return fail(err, "%s: no kernel reads %s", c->name, type_find(type)->name);
        if (has[type])
            types[type_count++] = type;
    }
    if (!check_types(handle, types, type_count, kv_types, launches, err))
        return false;
    log_info("%s: the kernels passed their self-check in %.2f s", c->name, clock_seconds() - started);
    return true;
}

/* Types go two at a time, which gives a layer of each kind. Over the first nine such pairs, the keys and the
 * values go through every combination of KV types. Returns how many pairs failed. */
static int check_every_type(card *c, int *launches, FILE *to)
{
    static const tensor_type KV_TYPES[] = {TYPE_F16, TYPE_Q8_0, TYPE_Q4_0};
    tensor_type types[TYPE_ID_LIMIT];
    int count = 0, failures = 0;
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
        if (card_reads_type(type))
            types[count++] = type;
    for (int i = 0; i < count; i += 2) {
        tensor_type pair[] = {types[i], types[(i + 1) % count]};
        tensor_type kv_types[] = {KV_TYPES[i / 2 % 3], KV_TYPES[(i / 2 + i / 6) % 3]};
        error cause;
        bool ok = check_types(c, pair, 2, kv_types, launches, &cause);
        fprintf(to, "  weights %-7s and %-7s KV %4s/%-4s  %s%s\n", type_find(pair[0])->name,
                type_find(pair[1])->name, type_find(kv_types[0])->name, type_find(kv_types[1])->name,
                ok ? "right" : "WRONG: ", ok ? "" : cause.message);
        fflush(to);
        if (!ok)
            failures++;
    }
    return failures;
}

bool check_and_report(void *handle, FILE *to, error *err)
{
    card *c = handle;
    int launches[KERNEL_COUNT] = {0}, distinct = 0, total = 0;
    fprintf(to, "sm_%d, %d multiprocessors%s, a driver for CUDA %d.%d\n", c->architecture, c->multiprocessors,
            c->is_integrated ? ", unified memory" : "", driver.version / 1000, driver.version % 1000 / 10);
    fprintf(to, "Answers, against plain twins:\n");
    if (check_every_type(c, launches, to) > 0)
        return fail(err, "%s gives wrong answers", c->name);
    for (int k = 0; k < KERNEL_COUNT; k++) {
        if (launches[k] > 0)
            distinct++;
        total += launches[k];
    }
    fprintf(to, "  That was %d launches of %d kernels.\n", total, distinct);
    return rate_kernels(c, to, err);
}
