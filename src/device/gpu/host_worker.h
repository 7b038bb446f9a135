/* host_worker.h - the thread that computes the host's experts for a GPU's stage, and how long to wait for
 * one.
 *
 * The stage owns it, and calls these functions on the engine's thread, which only watches the work. So if the
 * worker stops, say on a disk that no longer answers, the step still ends, with an error. The worker may wake
 * later, so it must touch nothing that the step's caller owns. */
#pragma once

#include "base/error.h"

typedef struct host_worker host_worker;

host_worker *host_worker_start(error *err);

/* Accepts NULL. A worker that is still busy is left running, and is never freed. */
void host_worker_stop(host_worker *w);

/* Has the worker call `job`, and returns at once. Its last call must have ended. */
void host_worker_begin(host_worker *w, void (*job)(void *context), void *context);

/* True as soon as the job has ended; false after `seconds`. */
bool host_worker_wait(host_worker *w, double seconds);

/* How long a GPU or a worker may stay silent in a step of `rows` before it counts as lost. LAGOON_GPU_TIMEOUT
 * replaces the default. */
double gpu_patience_seconds(int rows);

/* How long a wait has lasted, not counting times for which the whole process was stopped. */
typedef struct {
    double last, seconds; /* the clock at the last call, and the total so far */
} vigil;

/* Returns the total. Call it often: a gap counts for at most a second. A vigil starts as zeros. */
double vigil_seconds(vigil *v);
