/* twins.h - the plain twins of the kernels, which define their answers.
 *
 * After a launch, its twin fetches what the kernel read, computes in f32 with no tiles or tricks, and
 * compares. So errors do not add up, and a wrong answer is laid to the kernel that gave it. Weights are
 * decoded from the host's copy, which checks arrange_weights along with whatever reads them.
 *
 * The twins run on the thread that orders the launches. They own their temporaries and the decoded weights,
 * and borrow the sample. Once the link has failed, every fetch or allocation gives NULL. So a twin makes
 * several in a row, and needs to test only the last. */
#pragma once

#include "device/cuda/check/sample.h"

typedef struct {
    launch_watcher watcher; /* first, so that the two pointers convert */
    sample *sample;         /* NULL while it is being opened */
    card_link *link;
    const char *kernel;            /* whose launch is being checked */
    int type;                      /* of the weights or pages under comparison; negative for none */
    float *decoded[TYPE_ID_LIMIT]; /* the sample's blocks as floats, made when first needed */
    const float *residual;         /* [rows][hidden], as it was before the launch */
    buffer temporaries;            /* pointers, freed after each launch */
    int launches[KERNEL_COUNT];    /* how often each kernel has run */
} twins;

/* Prepares `t->watcher` for sample_open. A wrong answer fails the link, with a message
 * that names the kernel. */
void twins_start(twins *t);
void twins_end(twins *t);

/* Memory that lasts until the next launch: zeroed, or with a copy of the card's. NULL only once
 * the link has failed. */
void *twin_memory(twins *t, size_t bytes);
const void *twin_fetch(twins *t, const void *on_card, size_t bytes);

#define FETCH(t, pointer, count) twin_fetch(t, pointer, (size_t)(count) * sizeof *(pointer))
#define FLOATS(t, count) ((float *)twin_memory(t, (size_t)(count) * sizeof(float)))

/* These two fail the link, saying that the kernel gives wrong `what`. `tolerance` is a share of the largest
 * expected magnitude. */
void twin_compare(twins *t, const char *what, const float *got, const float *expected, int count,
                  double tolerance);
void twin_require(twins *t, bool holds, const char *what);

/* Tolerances: for results that are rounded at most to halves, and for those that are rounded to bytes. */
#define TIGHT 1e-3
#define LOOSE 1e-2

/* The first `count` packed rows in one form, as floats [count][width], with their norm
 * completed if they have one. */
const float *twin_unpack(twins *t, const packed_rows *p, packed_form form, int count);

/* Compares every form of `p` with `expected`, [count][width]. `wanted` is [count], or NULL for all rows. */
void twin_packing(twins *t, const packed_rows *p, const float *expected, int count, const bool *wanted);

/* twin_products.c */
void twin_project(twins *t, const project_args *a);
void twin_route(twins *t, const route_args *a);
void twin_expand(twins *t, const expand_args *a);
void twin_contract(twins *t, const contract_args *a);
void twin_multiply(twins *t, const multiply_args *a);

/* twin_rows.c */
void twin_choose(twins *t, const choose_args *a);
void twin_batch(twins *t, const choose_args *a);
void twin_finish(twins *t, const finish_args *a);
void twin_publish(twins *t, const publish_args *a);

/* twin_attention.c */
void twin_store(twins *t, const store_args *a);
void twin_attend(twins *t, const attend_args_on_card *a);
void twin_merge(twins *t, const merge_args *a);

static inline int twin_rows(const twins *t)
{
    return t->sample->stage->form.rows;
}
