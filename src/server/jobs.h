/* jobs.h - requests that need the engine, and the thread that owns it.
 *
 * A worker's thread takes a seat, and then runs its job and waits. The engine's thread starts the job and
 * posts it bytes, which the waiting thread receives. Private to this folder. */
#pragma once

#include "server/service.h"

#include <event2/event.h>
#include <pthread.h>

#define JOBS_MAX_WAITING 64 /* besides one for each slot */

typedef struct job job;

struct job {
    /* Set by the route. */
    bool (*start)(job *j, scheduler *s); /* on the engine's thread; false to be asked again after a step */
    /* May be NULL. It is also called with nothing, at intervals. After a shortage, bytes were lost. */
    void (*receive)(job *j, span posted);
    bool outlives_client; /* it starts even if the request is cancelled */

    /* Private. */
    jobs *owner;
    job *next;
    enum { JOB_WAITING, JOB_STARTED, JOB_DONE } state;
    buffer posted;
    pthread_cond_t changed;
};

typedef struct {
    void (*loaded)(void *context);
    void (*failed)(void *context,
                   const error *cause); /* loading did, or the device is lost; no job runs after that */
    void *context;
} jobs_listener;

/* Starts the engine's thread, which first loads the weights. The listener is called on the network thread.
 * After `sleep_seconds` with no job, if that is above 0, the engine sleeps until the next. */
jobs *jobs_open(struct event_base *loop, chat *c, int sleep_seconds, jobs_listener listener, error *err);

/* Interrupts the engine and ends every job, those still to come too. Accepts NULL. */
void jobs_stop(jobs *q);

/* Once it is stopped, and no worker is left. Accepts NULL. */
void jobs_close(jobs *q);

/* A worker holds a seat from before it prepares a job until that is over. If there is none, this has prepared
 * the refusal. */
bool jobs_take_seat(jobs *q, struct evhttp_request *http);
void jobs_leave_seat(jobs *q);

/* Returns when the job is done; or with false, if the engine has stopped or the request was cancelled before
 * it started. Once it has started, it must watch for cancellation itself. */
bool jobs_run(jobs *q, job *j, worker *caller);

/* As of the last step. Of a slot that is not the asker's, it shows only whether it is busy. */
void jobs_status(jobs *q, tenant asker, scheduler_status *out);

/* True only once the engine's memory is free. */
bool jobs_are_sleeping(const jobs *q);

/* For the engine's thread. The two spans arrive joined. After job_done, it must not touch the job. */
void job_post(job *j, span head, span rest);
void job_done(job *j);
