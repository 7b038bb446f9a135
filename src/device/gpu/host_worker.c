/* host_worker.c - one thread and a mailbox for one call. A single condition variable signals both its start
 * and its end. */
#include "device/gpu/host_worker.h"

#include "base/clock.h"

#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Seconds, for steps of up to PATIENCE_ROWS, and in proportion for longer ones. By arithmetic, that many rows
 * at the end of S's longest context take a slow card about 40 seconds. */
#define DEFAULT_PATIENCE 120
#define PATIENCE_ROWS 2048

struct host_worker {
    pthread_t thread;
    pthread_mutex_t lock; /* for the fields below */
    pthread_cond_t changed;
    void (*job)(void *context); /* NULL while idle */
    void *context;
    bool stopping;
};

double gpu_patience_seconds(int rows)
{
    const char *text = getenv("LAGOON_GPU_TIMEOUT");
    double seconds = text ? strtod(text, NULL) : 0;
    return (seconds > 0 ? seconds : DEFAULT_PATIENCE) * fmax((double)rows / PATIENCE_ROWS, 1);
}

double vigil_seconds(vigil *v)
{
    double now = clock_seconds();
    v->seconds += v->last > 0 ? fmin(now - v->last, 1) : 0;
    v->last = now;
    return v->seconds;
}

static void *work(void *argument)
{
    host_worker *w = argument;
    pthread_mutex_lock(&w->lock);
    while (!w->stopping) {
        if (!w->job) {
            pthread_cond_wait(&w->changed, &w->lock);
            continue;
        }
        pthread_mutex_unlock(&w->lock);
        w->job(w->context);
        pthread_mutex_lock(&w->lock);
        w->job = NULL;
        pthread_cond_broadcast(&w->changed);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

static void release(host_worker *w)
{
    pthread_cond_destroy(&w->changed);
    pthread_mutex_destroy(&w->lock);
    free(w);
}

host_worker *host_worker_start(error *err)
{
    host_worker *w = calloc(1, sizeof *w);
    if (!w) {
        error_set(err, "not enough memory for a device");
        return NULL;
    }
    pthread_mutex_init(&w->lock, NULL);
    pthread_cond_init(&w->changed, NULL);
    int cause = pthread_create(&w->thread, NULL, work, w);
    if (!cause)
        return w;
    release(w);
    error_set(err, "cannot start a thread for the experts in RAM: %s", strerror(cause));
    return NULL;
}

void host_worker_stop(host_worker *w)
{
    if (!w)
        return;
    pthread_mutex_lock(&w->lock);
    bool is_busy = w->job != NULL;
    w->stopping = true;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
    if (is_busy)
        return;
    pthread_join(w->thread, NULL);
    release(w);
}

void host_worker_begin(host_worker *w, void (*job)(void *context), void *context)
{
    pthread_mutex_lock(&w->lock);
    assert(!w->job);
    w->job = job;
    w->context = context;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
}

bool host_worker_wait(host_worker *w, double seconds)
{
    double whole, fraction = modf(clock_seconds() + seconds, &whole);
    struct timespec deadline = {(time_t)whole, (long)(fraction * 1e9)};
    pthread_mutex_lock(&w->lock);
    while (w->job && pthread_cond_clockwait(&w->changed, &w->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    bool has_ended = !w->job;
    pthread_mutex_unlock(&w->lock);
    return has_ended;
}
