#include "server/jobs.h"

#include "base/shortage.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

static const struct timeval POLL_INTERVAL = {0, 50000};

typedef enum { ENGINE_LOADING, ENGINE_READY, ENGINE_FAILED } engine_state;

struct jobs {
    chat *chat;
    struct event *attention; /* runs `tend` on the network thread: when woken, and at intervals while busy */
    jobs_listener listener;
    engine_state announced;
    pthread_t thread;

    pthread_mutex_t lock; /* for the rest, and for each job's private part */
    pthread_cond_t submitted;
    job *first; /* in order of arrival; only the network thread links and unlinks */
    bool closing, has_news;
    bool failing; /* replies wait for the engine to stop, so that /health is red before a client hears why */
    engine_state state;
    error failure;
    scheduler_status status;
};

/* The engine's thread. */

static void unlock_and_wake(jobs *q)
{
    pthread_mutex_unlock(&q->lock);
    event_active(q->attention, 0, 0);
}

static bool has_waiting_job(const jobs *q)
{
    const job *j = q->first;
    while (j && j->state != JOB_WAITING)
        j = j->next;
    return j != NULL;
}

/* Unlocks while a job starts, and the list can change meanwhile; so it counts those that have declined. */
static void start_jobs(jobs *q)
{
    int declined = 0, passed = 0;
    for (job *j = q->first; j;) {
        if (j->state != JOB_WAITING || passed++ < declined) {
            j = j->next;
            continue;
        }
        j->state = JOB_STARTED;
        pthread_mutex_unlock(&q->lock);
        shortage_forget();
        bool started = j->start(j, q->chat->scheduler);
        pthread_mutex_lock(&q->lock);
        if (!started) {
            j->state = JOB_WAITING;
            declined++;
        }
        j = q->first;
        passed = 0;
    }
}

/* With the lock held, which it lets go of while it works. Returns whether there may be more to do. */
static bool take_turn(jobs *q)
{
    scheduler *s = q->chat->scheduler;
    start_jobs(q);
    pthread_mutex_unlock(&q->lock);
    scheduler_admit(s);
    pthread_mutex_lock(&q->lock);
    start_jobs(q); /* those that waited for a slot which a cancelled request has just left */
    scheduler_report(s, &q->status);
    pthread_mutex_unlock(&q->lock);
    bool stepped = scheduler_step(s);
    pthread_mutex_lock(&q->lock);
    scheduler_report(s, &q->status);
    return stepped || has_waiting_job(q);
}

static void *work(void *argument)
{
    jobs *q = argument;
    error err;
    const device *d = q->chat->engine->device;
    bool loaded = engine_load(q->chat->engine, &err), busy = false;
    pthread_mutex_lock(&q->lock);
    q->state = ENGINE_READY;
    if (loaded)
        event_active(q->attention, 0, 0);
    while (loaded && !q->closing && (busy || !d->lost)) {
        if (!busy && !q->has_news) {
            pthread_cond_wait(&q->submitted, &q->lock);
            continue;
        }
        q->has_news = false;
        busy = take_turn(q);
    }
    if (!q->closing || !loaded) {
        q->state = ENGINE_FAILED;
        q->failure = loaded ? d->cause_of_loss : err;
    }
    unlock_and_wake(q);
    return NULL;
}

void job_post(job *j, span head, span rest)
{
    pthread_mutex_lock(&j->owner->lock);
    buffer_add(&j->posted, head);
    buffer_add(&j->posted, rest);
    unlock_and_wake(j->owner);
}

void job_done(job *j)
{
    jobs *q = j->owner;
    pthread_mutex_lock(&q->lock);
    j->state = JOB_DONE;
    q->failing = q->chat->engine->device->lost;
    scheduler_report(q->chat->scheduler,
                     &q->status); /* so that a client finds its own request in the metrics */
    unlock_and_wake(q);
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

/* Returns whether the job is over, and then it is gone. */
static bool tend_job(jobs *q, job **link, bool engine_stopped)
{
    job *j = *link;
    if (client_is_gone(j))
        atomic_store(&j->cancelled, true);
    pthread_mutex_lock(&q->lock);
    buffer posted = j->posted;
    bool done = j->state == JOB_DONE, over = (done && !q->failing) || engine_stopped ||
                                             (j->state == JOB_WAITING && atomic_load(&j->cancelled));
    j->posted = (buffer){0};
    if (over)
        *link = j->next;
    pthread_mutex_unlock(&q->lock);
    shortage_forget();
    if (posted.failed)
        shortage_note();
    j->receive(j, posted.failed ? span_of("") : buffer_span(&posted));
    buffer_free(&posted);
    if (over)
        j->finish(j, done);
    return over;
}

static void tend_all(jobs *q, bool engine_stopped)
{
    for (job **link = &q->first; *link;)
        if (!tend_job(q, link, engine_stopped))
            link = &(*link)->next;
}

static void tend(evutil_socket_t unused, short events, void *argument)
{
    (void)unused;
    (void)events;
    jobs *q = argument;
    pthread_mutex_lock(&q->lock);
    engine_state state = q->state;
    pthread_mutex_unlock(&q->lock);
    if (state != q->announced && state == ENGINE_READY)
        q->listener.loaded(q->listener.context);
    else if (state != q->announced)
        q->listener.failed(q->listener.context, &q->failure);
    q->announced = state;
    tend_all(q, state == ENGINE_FAILED);
    if (q->first)
        event_add(q->attention, &POLL_INTERVAL);
}

bool jobs_are_full(const jobs *q)
{
    int count = 0;
    for (const job *j = q->first; j; j = j->next)
        count++;
    return count >= JOBS_MAX_WAITING + q->chat->engine->plan.capacity.sequences;
}

void jobs_submit(jobs *q, job *j)
{
    job **link = &q->first;
    while (*link)
        link = &(*link)->next;
    j->owner = q;
    pthread_mutex_lock(&q->lock);
    *link = j;
    q->has_news = true;
    pthread_cond_signal(&q->submitted);
    unlock_and_wake(q);
}

void jobs_status(jobs *q, scheduler_status *out)
{
    pthread_mutex_lock(&q->lock);
    *out = q->status;
    for (const job *j = q->first; j; j = j->next)
        out->waiting += j->state == JOB_WAITING;
    pthread_mutex_unlock(&q->lock);
}

static void release(jobs *q)
{
    if (q->attention)
        event_free(q->attention);
    pthread_cond_destroy(&q->submitted);
    pthread_mutex_destroy(&q->lock);
    free(q);
}

jobs *jobs_open(struct event_base *loop, chat *c, jobs_listener listener, error *err)
{
    jobs *q = calloc(1, sizeof *q);
    int cause = ENOMEM;
    if (q) {
        *q = (jobs){.chat = c, .attention = evtimer_new(loop, tend, q), .listener = listener};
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
    scheduler_cancel_all(q->chat->scheduler);
    tend_all(q, true);
    release(q);
}
