/* pool.c - work stealing, with one atomic word for each thread.
 *
 * That word is the thread's backlog. The dealer, which is the thread that starts a run, stores every backlog;
 * its owner then claims tasks from the front, and thieves take the back half, both by compare-and-swap. The
 * lock serves only to put idle threads to sleep and to wake them. */
#include "base/pool.h"

#include "base/clock.h"
#include "base/machine.h"
#include "base/numbers.h"

#include <assert.h>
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
/* A thread claims at most a third of its backlog at once, so one that is three times slower than the rest
 * still ends in time. */
#define CLAIMED_PART 3

/* Tasks that are dealt to a thread and not begun. As one word, they change hands in one atomic step. */
typedef struct {
    int first, end;
    int longest; /* the most that may be claimed at once */
} backlog;

/* From its low end, the word has 24 bits of `first`, 24 of `end` and 16 of `longest`. */
#define TASK_BITS 24
#define TASK_MASK ((1 << TASK_BITS) - 1)

static uint64_t to_word(backlog b)
{
    return (uint64_t)b.longest << 2 * TASK_BITS | (uint64_t)b.end << TASK_BITS | (uint64_t)b.first;
}

static backlog from_word(uint64_t word)
{
    return (backlog){(int)(word & TASK_MASK), (int)(word >> TASK_BITS & TASK_MASK),
                     (int)(word >> 2 * TASK_BITS)};
}

/* One of the pool's threads, on a cache line of its own. */
typedef struct {
    alignas(64) _Atomic uint64_t backlog;
    pool *owner;
    int index;
} member;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the counters have cache lines of their own */
struct pool {
    /* A thread reads `run` and `context` only while it holds tasks that it has not counted as done, and they
     * cannot change until it has. So a run waits for its tasks and never for a thread that has none. */
    pool_range_task *run;
    void *context;
    int threads;
    alignas(64) atomic_int unfinished; /* tasks; a thread subtracts its own when it finds no more */
    alignas(64) atomic_bool closing;
    alignas(64) atomic_int sleepers; /* threads that wait on `wake`, or are about to */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int started;
    pthread_t handles[POOL_MAX_THREADS]; /* [started], of the members after the first */
    member members[POOL_MAX_THREADS];    /* the first is whichever thread starts a run */
};

/* One round of a busy wait. */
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

/* Takes tasks off the front of the member's own backlog. */
static bool claim(member *self, task_range *out)
{
    uint64_t seen = atomic_load(&self->backlog);
    for (backlog own = from_word(seen); own.first < own.end; own = from_word(seen)) {
        int first = own.first;
        own.first += min_int(divide_up(own.end - own.first, CLAIMED_PART), own.longest);
        *out = (task_range){first, own.first, own.first < own.end};
        if (atomic_compare_exchange_weak(&self->backlog, &seen, to_word(own)))
            return true;
    }
    return false;
}

/* Makes the back half of another's backlog this member's own. The next threads are tried first, since they
 * are the likeliest to share a cache with it. */
static bool steal(member *self)
{
    pool *p = self->owner;
    for (int distance = 1; distance < p->threads; distance++) {
        member *victim = &p->members[(self->index + distance) % p->threads];
        uint64_t seen = atomic_load(&victim->backlog);
        for (backlog left = from_word(seen); left.first < left.end; left = from_word(seen)) {
            backlog taken = left;
            left.end = left.first + (left.end - left.first) / 2;
            taken.first = left.end;
            if (atomic_compare_exchange_weak(&victim->backlog, &seen, to_word(left))) {
                atomic_store(&self->backlog, to_word(taken));
                return true;
            }
        }
    }
    return false;
}

/* Runs the member's tasks, and then what it can steal. Only the dealer and those that have had tasks of
 * their own may steal. Any other could be between two runs, and would overwrite the backlog that is being
 * dealt to it. */
static void drain(member *self)
{
    pool *p = self->owner;
    int done = 0;
    do {
        task_range range;
        while (claim(self, &range)) {
            p->run(p->context, range, self->index);
            done += range.end - range.first;
        }
    } while ((done || self->index == 0) && steal(self));
    if (done)
        atomic_fetch_sub(&p->unfinished, done);
}

static bool is_wanted(member *self)
{
    backlog own = from_word(atomic_load(&self->backlog));
    return own.first < own.end || atomic_load(&self->owner->closing);
}

/* Spins, and then sleeps. It may return with nothing to do. */
static void wait_for_work(member *self)
{
    pool *p = self->owner;
    double deadline = clock_seconds() + SPIN_SECONDS;
    for (unsigned spins = 1; spins % SPINS_PER_YIELD || clock_seconds() < deadline; spins++) {
        if (is_wanted(self))
            return;
        relax(spins);
    }
    /* It counts itself before it looks again, and the dealer deals before it reads the count. So at least one
     * of the two sees the other, and no wake-up is lost. */
    pthread_mutex_lock(&p->lock);
    atomic_fetch_add(&p->sleepers, 1);
    if (!is_wanted(self))
        pthread_cond_wait(&p->wake, &p->lock);
    atomic_fetch_sub(&p->sleepers, 1);
    pthread_mutex_unlock(&p->lock);
}

static void *work(void *argument)
{
    member *self = argument;
    while (!atomic_load(&self->owner->closing)) {
        wait_for_work(self);
        drain(self);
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
    assert(threads >= 1 && threads <= POOL_MAX_THREADS);
    pool *p = aligned_alloc(alignof(pool), sizeof *p);
    if (!p) {
        error_set(err, "not enough memory for a thread pool");
        return NULL;
    }
    memset(p, 0, sizeof *p);
    p->threads = threads;
    for (int i = 0; i < threads; i++)
        p->members[i] = (member){.owner = p, .index = i};
    pthread_mutex_init(&p->lock, NULL);
    pthread_cond_init(&p->wake, NULL);

    sigset_t all, before; /* signals belong to the program's own threads */
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* blocked, a fault in a mapped file would kill us without its handler */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = 0;
    while (cause == 0 && p->started < threads - 1) {
        cause = pthread_create(&p->handles[p->started], NULL, work, &p->members[p->started + 1]);
        if (cause == 0)
            p->started++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause == 0) {
        machine_pin_threads(p->handles, p->started);
        return p;
    }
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
        pthread_join(p->handles[i], NULL);
    pthread_cond_destroy(&p->wake);
    pthread_mutex_destroy(&p->lock);
    free(p);
}

void pool_run_ranges(pool *p, pool_range_task *run, void *context, int tasks, int longest)
{
    assert(tasks <= TASK_MASK && longest >= 1 && longest <= UINT16_MAX);
    if (tasks <= 1 || p->threads == 1) {
        for (int first = 0; first < tasks; first += longest)
            run(context, (task_range){first, min_int(first + longest, tasks), first + longest < tasks}, 0);
        return;
    }
    p->run = run;
    p->context = context;
    atomic_store_explicit(&p->unfinished, tasks, memory_order_relaxed);
    int dealt = 0, sharers = min_int(p->threads, tasks);
    /* Release stores need no fence between them, so their cache misses overlap. */
    for (int i = 0; i < sharers; i++) {
        backlog share = {dealt, (int)((int64_t)tasks * (i + 1) / sharers), longest};
        atomic_store_explicit(&p->members[i].backlog, to_word(share), memory_order_release);
        dealt = share.end;
    }
    /* Adding 0 makes this read a write too, so a thread that counts itself later is sure to
     * see its backlog. */
    if (atomic_fetch_add(&p->sleepers, 0) > 0)
        wake_all(p);
    drain(&p->members[0]);
    for (unsigned spins = 1; atomic_load(&p->unfinished) > 0; spins++) {
        relax(spins);
        /* Tasks are in no backlog for a moment while they are stolen, so the dealer may have missed some. */
        if (spins % SPINS_PER_YIELD == 0)
            drain(&p->members[0]);
    }
}

typedef struct {
    pool_task *run;
    void *context;
} single_tasks;

static void run_single(void *context, task_range range, int thread)
{
    const single_tasks *job = context;
    job->run(job->context, range.first, thread);
}

void pool_run(pool *p, pool_task *run, void *context, int tasks)
{
    pool_run_ranges(p, run_single, &(single_tasks){run, context}, tasks, 1);
}
