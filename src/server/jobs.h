/* jobs.h - requests that need the engine, and the thread that owns it.
 *
 * A worker's thread takes a seat, and then runs its job and waits. The engine's thread starts the job
 * and posts it bytes, which the waiting thread receives. The worker owns its job; the queue only
 * borrows it, for the length of jobs_run. Each group of functions below says which thread calls it.
 * Private to this folder. */
#pragma once

#include "server/service.h"

#include <event2/event.h>
#include <pthread.h>

#define JOBS_MAX_WAITING 64 /* seats, besides one for each slot */

typedef struct job job;

struct job {
    /* The route sets these three, and zeroes the rest. */

    /* Called on the engine's thread, between steps and with no lock held. It returns false to be asked again
     * later. After true, job_done must follow, either within this call or in a later step. */
    bool (*start)(job *j, scheduler *s);
    /* Called on the worker's thread with whole posts, joined in order, and at intervals with nothing. If it
     * finds a shortage noted, some posts were lost. May be NULL. */
    void (*receive)(job *j, span posted);
    bool outlives_client; /* it starts even if the request is cancelled */

    /* Private. `owner` is fixed, and its lock covers the others. */
    jobs *owner;
    job *next;
    enum { JOB_WAITING, JOB_STARTED, JOB_DONE } state;
    buffer posted;          /* not yet received */
    pthread_cond_t changed; /* the worker waits on it for a post, or for the end */
};

typedef struct {
    void (*loaded)(void *context);
    /* Loading, sleeping or waking has failed, or the device is lost. No job runs after that. */
    void (*failed)(void *context, const error *cause);
    void *context;
} jobs_listener;

/* For the network thread. */

/* Starts the engine's thread, which first loads the weights. The listener is called on the network thread.
 * After `sleep_seconds` with no job, if that is above 0, the engine sleeps until the next. */
jobs *jobs_open(struct event_base *loop, chat *c, int sleep_seconds, jobs_listener listener, error *err);

/* Interrupts the engine, waits for its thread, and ends every job, those still to come too. Accepts NULL. */
void jobs_stop(jobs *q);

/* Call it after jobs_stop, once no worker is left. Accepts NULL. */
void jobs_close(jobs *q);

/* The scheduler's status as of the last step; it never waits for the engine. Of a slot that is not the
 * asker's, it shows only whether it is busy. */
void jobs_status(jobs *q, tenant asker, scheduler_status *out);

/* True only once the engine's memory is free. */
bool jobs_are_sleeping(const jobs *q);

/* For a worker's thread. */

/* A worker holds a seat from before it prepares a job until that is over. If there is none, this returns
 * false and has prepared the refusal. */
bool jobs_take_seat(jobs *q, struct evhttp_request *http);
void jobs_leave_seat(jobs *q);

/* Queues the job, and returns true once it is done. Returns false if the engine has stopped, or the request
 * was cancelled, before the job started. A job that has started must watch for cancellation itself. */
bool jobs_run(jobs *q, job *j, worker *caller);

/* For whoever drives the scheduler: the engine's thread, or jobs_stop once that has ended. */

/* Copies the two spans, which arrive joined. */
void job_post(job *j, span head, span rest);

/* The worker may free the job at once, so the caller must not touch it again. */
void job_done(job *j);
