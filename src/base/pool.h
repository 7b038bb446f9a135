/* pool.h - threads that share out numbered tasks.
 *
 * One thread at a time calls pool_run, and works too. Tasks are claimed in order as threads come free, so a
 * result must not depend on which thread ran a task. Idle threads spin briefly and then sleep. */
#pragma once

#include "base/error.h"

#define POOL_MAX_THREADS 512

typedef struct pool pool;

/* `thread` is below the pool's thread count, and indexes per-thread scratch. */
typedef void pool_task(void *context, int task, int thread);

pool *pool_open(int threads, error *err);
void pool_close(pool *p); /* accepts NULL */

/* Returns when every task is done. */
void pool_run(pool *p, pool_task *run, void *context, int tasks);
