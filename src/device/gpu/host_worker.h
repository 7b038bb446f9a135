/* host_worker.h - the thread that computes the host's experts for a GPU's stage.
 *
 * The stage's own thread only watches it. So if the worker stops, say on a disk that no longer answers, the
 * step still ends, with an error. A job must therefore touch nothing that its caller owns. */
#pragma once

#include "base/error.h"

typedef struct host_worker host_worker;

host_worker *host_worker_start(error *err);

/* Accepts NULL. A worker that is still busy is left behind. */
void host_worker_stop(host_worker *w);

/* Returns at once. The last job must have ended. */
void host_worker_begin(host_worker *w, void (*job)(void *context), void *context);

/* True as soon as the job has ended; false after `seconds`. */
bool host_worker_wait(host_worker *w, double seconds);

/* How long a GPU or a worker may stay silent in a step of `rows` before it counts as lost. */
double gpu_patience_seconds(int rows);

/* How long a wait has lasted, not counting times for which the whole process was stopped. */
typedef struct {
    double last, seconds;
} vigil;

/* Call it often. A vigil starts as zeros. */
double vigil_seconds(vigil *v);
