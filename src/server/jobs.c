#include "server/jobs.h"

#include "base/clock.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Agents give up on a stream after a few minutes of silence, which a long prompt can take. */
#define KEEP_ALIVE_SECONDS 10
static const struct timeval POLL_INTERVAL = {0, 100000};

struct jobs {
    chat *chat;
    struct event *attention; /* runs `tend` on the network thread: when woken, and at intervals while busy */
    void (*loaded)(void *context, const error *failure); /* NULL once called */
    void *context;
    pthread_t thread;

    pthread_mutex_t lock; /* for the rest, and for each job's private part */
    pthread_cond_t submitted;
    job *first; /* in order of arrival; only the network thread links and unlinks */
    bool closing, load_ended, load_failed;
    error load_error;
};

/* The engine's thread. */

static job *next_job(jobs *q)
{
    job *j = NULL;
    pthread_mutex_lock(&q->lock);
    while (!q->closing) {
        for (j = q->first; j && j->state != JOB_WAITING;)
            j = j->next;
        if (j) {
            j->state = JOB_RUNNING;
            break;
        }
        pthread_cond_wait(&q->submitted, &q->lock);
    }
    pthread_mutex_unlock(&q->lock);
    return j;
}

static void unlock_and_wake(jobs *q)
{
    pthread_mutex_unlock(&q->lock);
    event_active(q->attention, 0, 0);
}

static void *work(void *argument)
{
    jobs *q = argument;
    bool loaded = engine_load(q->chat->engine, &q->load_error);
    pthread_mutex_lock(&q->lock);
    q->load_ended = true;
    q->load_failed = !loaded;
    unlock_and_wake(q);
    for (job *j = loaded ? next_job(q) : NULL; j; j = next_job(q)) {
        int status = j->run(j, q->chat);
        pthread_mutex_lock(&q->lock);
        j->status = status;
        j->state = JOB_DONE;
        unlock_and_wake(q);
    }
    return NULL;
}

void job_write(job *j, span bytes)
{
    pthread_mutex_lock(&j->owner->lock);
    buffer_add(&j->unsent, bytes);
    unlock_and_wake(j->owner);
}

/* The network thread. */

/* libevent stops reading once it has a request, so it would notice a hang-up only when a write fails. */
static bool client_is_gone(const job *j)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(j->http);
    if (!connection)
        return true;
    char byte;
    ssize_t got = recv(bufferevent_getfd(evhttp_connection_get_bufferevent(connection)), &byte, 1,
                       MSG_PEEK | MSG_DONTWAIT);
    return got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
}

static void send_events(job *j, span bytes)
{
    struct evbuffer *chunk = evbuffer_new();
    if (chunk && evbuffer_add(chunk, bytes.data, bytes.size) == 0)
        evhttp_send_reply_chunk(j->http, chunk);
    else
        atomic_store(&j->cancelled, true);
    if (chunk)
        evbuffer_free(chunk);
    j->last_sent = clock_seconds();
}

/* Ending the reply also frees a request whose connection has closed. */
static void finish(job *j)
{
    if (j->streamed) {
        evhttp_send_reply_end(j->http);
    } else {
        span body = buffer_span(&j->unsent);
        bool whole = j->state == JOB_DONE && !j->unsent.failed &&
                     evbuffer_add(evhttp_request_get_output_buffer(j->http), body.data, body.size) == 0;
        evhttp_add_header(evhttp_request_get_output_headers(j->http), "Content-Type", JSON_CONTENT_TYPE);
        evhttp_send_reply(j->http, whole ? j->status : HTTP_SERVUNAVAIL, NULL, NULL);
    }
    buffer_free(&j->unsent);
    j->destroy(j);
}

/* Returns whether the job is over. */
static bool tend_job(job *j)
{
    if (client_is_gone(j) || j->unsent.failed)
        atomic_store(&j->cancelled, true);
    if (j->streamed && j->unsent.size) {
        send_events(j, buffer_span(&j->unsent));
        buffer_truncate(&j->unsent, 0);
    } else if (j->streamed && j->state != JOB_DONE && clock_seconds() - j->last_sent > KEEP_ALIVE_SECONDS) {
        send_events(j, buffer_span(&j->keep_alive));
    }
    return j->state == JOB_DONE || (j->state == JOB_WAITING && atomic_load(&j->cancelled));
}

static void tend(evutil_socket_t unused, short events, void *argument)
{
    (void)unused;
    (void)events;
    jobs *q = argument;
    pthread_mutex_lock(&q->lock);
    if (q->load_ended && q->loaded) {
        q->loaded(q->context, q->load_failed ? &q->load_error : NULL);
        q->loaded = NULL;
    }
    for (job **link = &q->first; *link;) {
        job *j = *link;
        if (tend_job(j)) {
            *link = j->next;
            finish(j);
        } else {
            link = &j->next;
        }
    }
    if (q->first)
        event_add(q->attention, &POLL_INTERVAL);
    pthread_mutex_unlock(&q->lock);
}

bool jobs_submit(jobs *q, job *j, span opening)
{
    int count = 0;
    job **link = &q->first;
    for (; *link; link = &(*link)->next)
        count++;
    if (count > JOBS_MAX_WAITING) {
        j->destroy(j);
        return false;
    }
    j->owner = q;
    if (j->streamed) {
        struct evkeyvalq *headers = evhttp_request_get_output_headers(j->http);
        evhttp_add_header(headers, "Content-Type", "text/event-stream");
        evhttp_add_header(headers, "Cache-Control", "no-cache");
        evhttp_send_reply_start(j->http, HTTP_OK, NULL);
        send_events(j, opening);
    }
    pthread_mutex_lock(&q->lock);
    *link = j;
    pthread_cond_signal(&q->submitted);
    unlock_and_wake(q);
    return true;
}

static void release(jobs *q)
{
    if (q->attention)
        event_free(q->attention);
    pthread_cond_destroy(&q->submitted);
    pthread_mutex_destroy(&q->lock);
    free(q);
}

jobs *jobs_open(struct event_base *loop, chat *c, void (*loaded)(void *context, const error *failure),
                void *context, error *err)
{
    jobs *q = calloc(1, sizeof *q);
    int cause = ENOMEM;
    if (q) {
        *q = (jobs){.chat = c, .attention = evtimer_new(loop, tend, q), .loaded = loaded, .context = context};
        pthread_mutex_init(&q->lock, NULL);
        pthread_cond_init(&q->submitted, NULL);
        cause = q->attention ? pthread_create(&q->thread, NULL, work, q) : ENOMEM;
        if (cause == 0)
            return q;
        release(q);
    }
    error_set(err, "cannot start the engine's thread: %s", strerror(cause));
    return NULL;
}

void jobs_close(jobs *q)
{
    if (!q)
        return;
    pthread_mutex_lock(&q->lock);
    q->closing = true;
    atomic_store(&q->chat->engine->interrupt, true);
    pthread_cond_signal(&q->submitted);
    pthread_mutex_unlock(&q->lock);
    pthread_join(q->thread, NULL);
    while (q->first) {
        job *j = q->first;
        q->first = j->next;
        finish(j);
    }
    release(q);
}
