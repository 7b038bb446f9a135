/* refill.c - refills go in batches. The engine's thread chooses a batch, the refilling thread copies it in
 * order, and the next is chosen once every copy has been noted in the cache. */
#include "device/gpu/refill.h"

#include "base/clock.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

/* Refills in a batch. It is small because their frames are out of use until they are copied. */
#define MOST_AT_ONCE 64
#define SECONDS_BETWEEN_REPORTS 300

struct refiller {
    expert_cache *cache; /* the refilling thread never touches it */
    const char *name;
    double reported; /* when the hit rate was last logged */
    refill_copier *copy;
    void *context;
    pthread_t thread;
    pthread_mutex_t lock; /* for the fields below */
    pthread_cond_t changed;
    refill queue[MOST_AT_ONCE];
    int count, begun, copied, noted; /* places in the queue: noted <= copied <= begun <= count */
    bool stopping, failed;
    error cause; /* written without the lock, so read only once `failed` is set */
};

static void *work(void *argument)
{
    refiller *r = argument;
    pthread_mutex_lock(&r->lock);
    while (!r->stopping && !r->failed) {
        if (r->begun == r->count) {
            pthread_cond_wait(&r->changed, &r->lock);
            continue;
        }
        refill next = r->queue[r->begun++];
        pthread_mutex_unlock(&r->lock);
        bool ok = r->copy(r->context, next, &r->cause);
        pthread_mutex_lock(&r->lock);
        if (ok)
            r->copied++;
        r->failed = !ok;
        pthread_cond_broadcast(&r->changed);
    }
    pthread_mutex_unlock(&r->lock);
    return NULL;
}

static void release(refiller *r)
{
    pthread_cond_destroy(&r->changed);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

refiller *refiller_start(expert_cache *cache, const char *name, refill_copier *copy, void *context,
                         error *err)
{
    refiller *r = malloc(sizeof *r);
    if (!r) {
        error_set(err, "not enough memory for the expert cache");
        return NULL;
    }
    *r = (refiller){
        .cache = cache, .name = name, .reported = clock_seconds(), .copy = copy, .context = context};
    pthread_mutex_init(&r->lock, NULL);
    pthread_cond_init(&r->changed, NULL);
    int cause = pthread_create(&r->thread, NULL, work, r);
    if (!cause)
        return r;
    release(r);
    error_set(err, "cannot start the expert cache's thread: %s", strerror(cause));
    return NULL;
}

void refiller_stop(refiller *r, bool abandon)
{
    if (!r)
        return;
    pthread_mutex_lock(&r->lock);
    r->stopping = true;
    pthread_cond_broadcast(&r->changed);
    pthread_mutex_unlock(&r->lock);
    if (abandon)
        return;
    pthread_join(r->thread, NULL);
    release(r);
}

/* Releases the lock, and fails if a copy has. */
static bool unlock_and_report(refiller *r, error *err)
{
    bool ok = !r->failed || fail(err, "refilling the expert cache: %s", r->cause.message);
    pthread_mutex_unlock(&r->lock);
    return ok;
}

static void note_copies(refiller *r)
{
    assert(r->noted <= r->copied && r->copied <= r->begun && r->begun <= r->count);
    for (; r->noted < r->copied; r->noted++)
        expert_cache_filled(r->cache, r->queue[r->noted]);
}

bool refiller_tend(refiller *r, error *err)
{
    if (!r)
        return true;
    if (clock_seconds() - r->reported > SECONDS_BETWEEN_REPORTS) {
        expert_cache_report(r->cache, r->name);
        r->reported = clock_seconds();
    }
    pthread_mutex_lock(&r->lock);
    note_copies(r);
    if (r->noted == r->count) {
        r->count = expert_cache_choose(r->cache, r->queue, MOST_AT_ONCE);
        r->begun = r->copied = r->noted = 0;
        if (r->count)
            pthread_cond_broadcast(&r->changed);
    }
    return unlock_and_report(r, err);
}

bool refiller_pause(refiller *r, error *err)
{
    pthread_mutex_lock(&r->lock);
    for (; r->count > r->begun; r->count--)
        expert_cache_abandon(r->cache, r->queue[r->count - 1]);
    while (r->copied < r->begun && !r->failed)
        pthread_cond_wait(&r->changed, &r->lock);
    note_copies(r);
    return unlock_and_report(r, err);
}
