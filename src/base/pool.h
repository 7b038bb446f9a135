/* pool.h - threads that share out numbered tasks.
 *
 * Each thread is dealt one range of the tasks, in order, and works through it from the front. So neighbouring
 * tasks, which read neighbouring memory, stay on one core, and no counter is shared. A thread that runs out
 * steals the back half of another's range, so a slow or preempted core holds up only what it has begun.
 *
 * One thread at a time starts a run, and works too. A result must not depend on which thread ran a task. Idle
 * threads spin briefly and then sleep. The pool owns its threads, and borrows a run's context. */
#pragma once

#include "base/error.h"

#define POOL_MAX_THREADS 512

typedef struct pool pool;

/* `threads` counts the one that starts the runs, and is from 1 to POOL_MAX_THREADS. A pool with a thread for
 * every core pins the others; see machine_pin_threads. */
pool *pool_open(int threads, error *err);
void pool_close(pool *p); /* accepts NULL */

/* `thread` is below the pool's thread count, and indexes per-thread scratch. */
typedef void pool_task(void *context, int task, int thread);

/* Runs tasks 0 to tasks - 1, and returns when all are done and the caller can see what they wrote. A task
 * must not start a run on the same pool. */
void pool_run(pool *p, pool_task *run, void *context, int tasks);

typedef struct {
    int first, end; /* `end` is not included */
    bool goes_on;   /* this thread will probably run task `end` next, so its data is worth prefetching */
} task_range;

typedef void pool_range_task(void *context, task_range range, int thread);

/* For tasks of equal cost that are quicker together. Ranges have at most `longest` tasks, and shrink towards
 * the end of the run, so that the threads finish together. */
void pool_run_ranges(pool *p, pool_range_task *run, void *context, int tasks, int longest);
