/* jobs.h - requests that need the engine, and the thread that runs them one after another.
 *
 * A job is made and freed on the network thread. Its `run` is called on the engine's thread, and writes bytes
 * that the network thread sends on. A client that goes away cancels its job. */
#pragma once

#include "chat/chat.h"

#include <event2/event.h>
#include <event2/http.h>

#define JSON_CONTENT_TYPE "application/json; charset=utf-8"
#define JOBS_MAX_WAITING 64

typedef struct jobs jobs;
typedef struct job job;

struct job {
    /* Set by the route. */
    struct evhttp_request *http;
    bool streamed;               /* server-sent events, rather than one JSON body at the end */
    buffer keep_alive;           /* an event to send when a stream has been silent */
    int (*run)(job *j, chat *c); /* returns the HTTP status, which a stream has no more use for */
    void (*destroy)(job *j);

    atomic_bool cancelled;

    /* Private. */
    jobs *owner;
    job *next;
    enum { JOB_WAITING, JOB_RUNNING, JOB_DONE } state;
    int status;
    buffer unsent;
    double last_sent;
};

/* Starts the engine's thread, which first loads the weights and then calls `loaded` on the network thread,
 * with NULL or the cause of a failure. */
jobs *jobs_open(struct event_base *loop, chat *c, void (*loaded)(void *context, const error *failure),
                void *context, error *err);

/* Interrupts the engine and drops every job. Accepts NULL. */
void jobs_close(jobs *q);

/* Takes ownership of the job, and sends `opening` at once if it is streamed. False if too many are waiting.
 */
bool jobs_submit(jobs *q, job *j, span opening);

/* For `run`. */
void job_write(job *j, span bytes);
