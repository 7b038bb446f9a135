/* jobs.h - requests that need the engine, and the thread that owns it.
 *
 * A job is made and freed on the network thread. The engine's thread starts it, and posts it bytes, which it
 * gets back on the network thread. A client that goes away cancels its job. */
#pragma once

#include "server/service.h"

#include <event2/event.h>

#define JOBS_MAX_WAITING 64 /* besides one for each slot */

typedef struct job job;

struct job {
    /* Set by the route. */
    struct evhttp_request *http;
    bool (*start)(job *j, scheduler *s);  /* on the engine's thread; false to be asked again after a step */
    void (*receive)(job *j, span posted); /* also with nothing; after a shortage, bytes were lost */
    void (*finish)(job *j,
                   bool done); /* ends the HTTP reply and frees the job; not `done` if the server stops */

    atomic_bool cancelled;

    /* Private. */
    jobs *owner;
    job *next;
    enum { JOB_WAITING, JOB_STARTED, JOB_DONE } state;
    buffer posted;
};

typedef struct {
    void (*loaded)(void *context);
    void (*failed)(void *context,
                   const error *cause); /* loading did, or the device is lost; no job runs after that */
    void *context;
} jobs_listener;

/* Starts the engine's thread, which first loads the weights. The listener is called on the network thread. */
jobs *jobs_open(struct event_base *loop, chat *c, jobs_listener listener, error *err);

/* Interrupts the engine and finishes every job. Accepts NULL. */
void jobs_close(jobs *q);

bool jobs_are_full(const jobs *q);

/* Takes ownership of the job. */
void jobs_submit(jobs *q, job *j);

/* As of the last step. */
void jobs_status(jobs *q, scheduler_status *out);

/* For the engine's thread. The two spans arrive joined. After job_done, it must not touch the job. */
void job_post(job *j, span head, span rest);
void job_done(job *j);
