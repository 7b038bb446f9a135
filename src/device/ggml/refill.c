/* The thread that copies experts into a GPU's cache. No step waits for it: until a copy is done, its expert
 * is a miss. */
#include "device/ggml/guard.h"
#include "device/ggml/state.h"

#include <pthread.h>
#include <stdlib.h>

/* Their slots are out of use until they are copied. */
#define MOST_AT_ONCE 64

struct refiller {
    gpu_stage *stage;
    pthread_t thread;
    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t asked;
    refill queue[MOST_AT_ONCE];
    int count, copied, noted;
    bool stopping, failed, aborted;
    error cause;
};

typedef struct {
    const gpu_stage *stage;
    refill what;
} copying;

static void copy_matrix(const copying *c, tensor *slots, matrix stack)
{
    span bytes = {(const char *)matrix_expert(stack, c->what.expert).data, matrix_bytes(&stack)};
    ggml_backend_tensor_set(slots, bytes.data, (size_t)c->what.slot * bytes.size, bytes.size);
    if (c->stage->setting.plan->residence ==
        RESIDENCE_ON_DEMAND) /* the experts that are missed need the room */
        gguf_release(c->stage->setting.model->file, bytes, true);
}

static bool copy_expert(void *context, error *err)
{
    (void)err;
    const copying *c = context;
    const feed_forward *from = &c->stage->setting.model->layers[c->what.layer].experts;
    gpu_network to = c->stage->layers[c->what.layer].experts;
    copy_matrix(c, to.gate, from->gate);
    copy_matrix(c, to.up, from->up);
    copy_matrix(c, to.down, from->down);
    return true;
}

static void *work(void *argument)
{
    refiller *r = argument;
    pthread_mutex_lock(&r->lock);
    while (!r->stopping && !r->failed) {
        if (r->copied == r->count) {
            pthread_cond_wait(&r->asked, &r->lock);
            continue;
        }
        copying next = {r->stage, r->queue[r->copied]};
        pthread_mutex_unlock(&r->lock);
        bool ok = guard("refilling the expert cache", copy_expert, &next, &r->aborted, &r->cause);
        pthread_mutex_lock(&r->lock);
        r->copied += ok;
        r->failed = !ok;
    }
    pthread_mutex_unlock(&r->lock);
    return NULL;
}

static void release(refiller *r)
{
    pthread_cond_destroy(&r->asked);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

bool refiller_start(gpu_stage *g, error *err)
{
    refiller *r = calloc(1, sizeof *r);
    if (!r)
        return fail(err, "not enough memory for the expert cache");
    r->stage = g;
    pthread_mutex_init(&r->lock, NULL);
    pthread_cond_init(&r->asked, NULL);
    int cause = pthread_create(&r->thread, NULL, work, r);
    if (cause) {
        release(r);
        return fail(err, "cannot start the expert cache's thread: %s", strerror(cause));
    }
    g->refiller = r;
    return true;
}

void refiller_stop(gpu_stage *g)
{
    refiller *r = g->refiller;
    if (!r)
        return;
    pthread_mutex_lock(&r->lock);
    r->stopping = true;
    pthread_cond_signal(&r->asked);
    pthread_mutex_unlock(&r->lock);
    if (g->aborted) /* it may be waiting for a lock that ggml will never let go */
        return;
    pthread_join(r->thread, NULL);
    g->aborted = r->aborted;
    release(r);
}

bool refiller_tend(gpu_stage *g, error *err)
{
    refiller *r = g->refiller;
    if (!r)
        return true;
    pthread_mutex_lock(&r->lock);
    for (; r->noted < r->copied; r->noted++)
        expert_cache_filled(&g->experts, r->queue[r->noted]);
    if (r->noted == r->count) {
        r->count = expert_cache_choose(&g->experts, r->queue, MOST_AT_ONCE);
        r->copied = r->noted = 0;
        if (r->count)
            pthread_cond_signal(&r->asked);
    }
    bool ok = !r->failed || fail(err, "%s", r->cause.message);
    pthread_mutex_unlock(&r->lock);
    return ok;
}
