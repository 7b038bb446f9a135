#include "base/pool.h"

#include "base/clock.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Longer than the gap between two decode steps, so that no step pays for a wake-up. */
#define SPIN_SECONDS 2e-3
/* Yielding lets a preempted thread finish its task when there are more threads than cores. */
#define SPINS_PER_YIELD 256

typedef struct {
    pool *owner;
    pthread_t handle;
    int index;
} worker;

struct pool { /* NOLINT(clang-analyzer-optin.performance.Padding): the counters have cache lines of their own
               */
    /* A thread reads the job only while it holds a task, and the job cannot change until that task is done.
     * So a run waits for its tasks and never for a thread that has none. */
    alignas(64) atomic_int unclaimed; /* can dip below zero */
    pool_task *run;
    void *context;
    int tasks;
    alignas(64) atomic_int unfinished;
    alignas(64) atomic_int sleepers;
    atomic_bool closing;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int started;
    worker workers[POOL_MAX_THREADS];
};

static void relax(unsigned spins)
{
    if (spins % SPINS_PER_YIELD == 0)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void drain(pool *p, int thread)
{
    while (atomic_load(&p->unclaimed) > 0) {
        int left = atomic_fetch_sub(&p->unclaimed, 1);
        if (left <= 0)
            return;
        p->run(p->context, p->tasks - left, thread);
        atomic_fetch_sub(&p->unfinished, 1);
    }
}

static bool is_wanted(pool *p)
{
    return atomic_load(&p->unclaimed) > 0 || atomic_load(&p->closing);
}

static void wait_for_work(pool *p)
{
    double deadline = clock_seconds() + SPIN_SECONDS;
    for (unsigned spins = 1; spins % SPINS_PER_YIELD || clock_seconds() < deadline; spins++) {
        if (is_wanted(p))
            return;
        relax(spins);
    }
    pthread_mutex_lock(&p->lock);
    atomic_fetch_add(&p->sleepers, 1);
    if (!is_wanted(p))
        pthread_cond_wait(&p->wake, &p->lock);
    atomic_fetch_sub(&p->sleepers, 1);
    pthread_mutex_unlock(&p->lock);
}

static void *work(void *argument)
{
    worker *self = argument;
    while (!atomic_load(&self->owner->closing)) {
        wait_for_work(self->owner);
        drain(self->owner, self->index);
    }
    return NULL;
}

static void wake_all(pool *p)
{
    pthread_mutex_lock(&p->lock);
    pthread_cond_broadcast(&p->wake);
    pthread_mutex_unlock(&p->lock);
}

pool *pool_open(int threads, error *err)
{
    pool *p = aligned_alloc(alignof(pool), sizeof *p);
    if (!p) {
        error_set(err, "not enough memory for a thread pool");
        return NULL;
    }
    memset(p, 0, sizeof *p);
    pthread_mutex_init(&p->lock, NULL);
    pthread_cond_init(&p->wake, NULL);

    sigset_t all, before; /* signals belong to the program's own threads */
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* blocked, a fault in a mapped file would kill us without its handler */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = 0;
    while (cause == 0 && p->started < threads - 1) {
        worker *w = &p->workers[p->started];
        *w = (worker){.owner = p, .index = p->started + 1};
        cause = pthread_create(&w->handle, NULL, work, w);
        p->started += cause == 0;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause == 0)
        return p;
    error_set(err, "cannot start %d threads: %s", threads, strerror(cause));
    pool_close(p);
    return NULL;
}

void pool_close(pool *p)
{
    if (!p)
        return;
    atomic_store(&p->closing, true);
    wake_all(p);
    for (int i = 0; i < p->started; i++)
        pthread_join(p->workers[i].handle, NULL);
    pthread_cond_destroy(&p->wake);
    pthread_mutex_destroy(&p->lock);
    free(p);
}

void pool_run(pool *p, pool_task *run, void *context, int tasks)
{
    if (tasks <= 1 || p->started == 0) {
        for (int task = 0; task < tasks; task++)
            run(context, task, 0);
        return;
    }
    p->run = run;
    p->context = context;
    p->tasks = tasks;
    atomic_store(&p->unfinished, tasks);
    atomic_store(&p->unclaimed, tasks);
    if (atomic_load(&p->sleepers))
        wake_all(p);
    drain(p, 0);
    for (unsigned spins = 1; atomic_load(&p->unfinished) > 0; spins++)
        relax(spins);
}
