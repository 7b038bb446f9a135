/* jobs.c - the engine's loop, and a list of jobs under one lock.
 *
 * The engine's thread holds the lock except while it waits or works: it lets go to start a job, to run a
 * step, and to sleep or wake. So nobody else waits for the engine on the lock. A worker links its job into
 * the list and unlinks it; the engine's thread only changes the job's state and adds to its posts. */
#include "server/jobs.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/shortage.h"
#include "server/http.h"
#include "server/worker.h"

#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <stdlib.h>

/* How long a worker waits before it looks whether it is cancelled or the engine has stopped, neither of which
 * signals it, and lets its stream send a sign of life. */
#define POLL_SECONDS 0.05

typedef enum { ENGINE_LOADING, ENGINE_READY, ENGINE_FAILED } engine_state;

struct jobs {
    /* Fixed by jobs_open. */
    chat *chat;
    struct event *attention; /* runs `announce` on the network thread */
    jobs_listener listener;
    pthread_t thread;
    int sleep_seconds;

    engine_state announced;  /* the network thread's: what the listener was last told */
    atomic_bool is_sleeping; /* only the engine's thread writes it */

    pthread_mutex_t lock;     /* for the rest, and for each job's private part */
    pthread_cond_t submitted; /* the engine's thread waits on it for `has_news` or `closing` */
    job *first;               /* in order of arrival */
    int seats_taken;
    bool has_news; /* a job has come since the engine's thread last looked */
    bool closing;  /* jobs_stop has asked the engine's thread to end */
    bool stopped;  /* no job is running, and none ever will */
    /* The device is lost. Jobs that are done then wait until `stopped`, so that /health fails before any
     * client has its reply. */
    bool failing;
    engine_state state;
    error failure;           /* set once, with ENGINE_FAILED; whoever has seen that state needs no lock */
    scheduler_status status; /* a copy, since only the engine's thread may ask the scheduler */
};

/* Its timed waits use the clock of clock_seconds. */
static void init_condition(pthread_cond_t *condition)
{
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &steady);
    pthread_condattr_destroy(&steady);
}

/* Call it with the lock held. `deadline` is as clock_seconds counts, and it may return sooner. */
static void wait_until(jobs *q, pthread_cond_t *condition, double deadline)
{
    pthread_cond_timedwait(condition, &q->lock,
                           &(struct timespec){(time_t)deadline, (long)(1e9 * fmod(deadline, 1))});
}

/* The engine's thread. Every function from here to `work` is entered and left with the lock held. */

static bool has_waiting_job(const jobs *q)
{
    const job *j = q->first;
    while (j && j->state != JOB_WAITING)
        j = j->next;
    return j != NULL;
}

/* Offers a start to each waiting job, in order. The lock is let go meanwhile, so the list can change, and a
 * job that finishes at once can be freed. Hence it begins again from the head after each offer, and passes
 * over as many waiting jobs as have declined. */
static void start_jobs(jobs *q)
{
    int declined = 0, passed = 0;
    for (job *j = q->first; j;) {
        if (j->state == JOB_WAITING)
            passed++;
        if (j->state != JOB_WAITING || passed <= declined) {
            j = j->next;
            continue;
        }
        j->state = JOB_STARTED; /* so that a cancelled worker does not take it away during the call */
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

/* A slot is saved or restored in many small jobs. At one job for each step, another request's long prompt
 * would hold that up for minutes. So after a step, such jobs get as many `seconds` as the step took. Returns
 * whether any job came. */
static bool serve_lent_slots(jobs *q, double seconds)
{
    bool had_news = false;
    double end = clock_seconds() + seconds;
    while (scheduler_has_lent_slot(q->chat->scheduler) && !q->closing && clock_seconds() < end) {
        if (!q->has_news)
            wait_until(q, &q->submitted, end);
        had_news |= q->has_news;
        q->has_news = false;
        start_jobs(q);
    }
    return had_news;
}

/* Starts jobs, and runs one step. Returns whether there may be more to do without any news. */
static bool run_once(jobs *q)
{
    scheduler *s = q->chat->scheduler;
    start_jobs(q);
    pthread_mutex_unlock(&q->lock);
    scheduler_admit(s);
    pthread_mutex_lock(&q->lock);
    start_jobs(q); /* those that waited for a slot which a cancelled request has just left */
    scheduler_report(s, &q->status);
    pthread_mutex_unlock(&q->lock);
    double started = clock_seconds();
    bool stepped = scheduler_step(s);
    pthread_mutex_lock(&q->lock);
    scheduler_report(s, &q->status);
    bool had_news = serve_lent_slots(q, clock_seconds() - started);
    /* While a slot is lent, a job that has declined may be waiting for it, and the job that returns the slot
     * will come as news. */
    return stepped || had_news || (has_waiting_job(q) && !scheduler_has_lent_slot(s));
}

/* If any of the next three fails, the engine is of no more use. */

static bool fall_asleep(jobs *q, error *err)
{
    pthread_mutex_unlock(&q->lock);
    scheduler_empty_slots(q->chat->scheduler);
    bool ok = engine_sleep(q->chat->engine, err);
    malloc_trim(0);
    if (ok)
        log_info("sleeping: the model's memory is free until the next request");
    pthread_mutex_lock(&q->lock);
    scheduler_report(q->chat->scheduler, &q->status);
    q->is_sleeping = true;
    return ok;
}

static bool wake(jobs *q, error *err)
{
    q->is_sleeping = false;
    pthread_mutex_unlock(&q->lock);
    double started = clock_seconds();
    shortage_forget();
    bool ok = engine_wake(q->chat->engine, err) || fail(err, "cannot wake: %s", err->message);
    if (ok)
        log_info("awake, after %.1f s", clock_seconds() - started);
    pthread_mutex_lock(&q->lock);
    return ok;
}

/* Waits for a job, and falls asleep if none comes in time. A seat that is taken is a request on its way in or
 * out, so the server is then not idle. It may return with no news. */
static bool wait_for_news(jobs *q, error *err)
{
    if (q->sleep_seconds <= 0 || q->is_sleeping) {
        pthread_cond_wait(&q->submitted, &q->lock);
        return true;
    }
    double bedtime = clock_seconds() + q->sleep_seconds;
    while (!q->has_news && !q->closing && clock_seconds() < bedtime)
        wait_until(q, &q->submitted, bedtime);
    return q->has_news || q->closing || q->seats_taken || fall_asleep(q, err);
}

static void *work(void *argument)
{
    jobs *q = argument;
    error err;
    const device *d = engine_device(q->chat->engine);
    bool loaded = engine_load(q->chat->engine, &err); /* false after any failure to load, sleep or wake */
    bool busy = false;
    pthread_mutex_lock(&q->lock);
    q->state = ENGINE_READY;
    if (loaded)
        event_active(q->attention, 0, 0);
    /* With a lost device it goes on while it is busy, so that the steps fail and each reply
     * gets the cause. */
    while (loaded && !q->closing && (busy || !d->lost)) {
        if (!busy && !q->has_news) {
            loaded = wait_for_news(q, &err);
        } else if (q->is_sleeping) {
            loaded = wake(q, &err);
        } else {
            q->has_news = false;
            busy = run_once(q);
        }
    }
    if (!q->closing || !loaded) {
        pthread_mutex_unlock(&q->lock);
        scheduler_cancel_all(q->chat->scheduler); /* any that waited for a lent slot */
        pthread_mutex_lock(&q->lock);
        q->state = ENGINE_FAILED;
        q->failure = loaded ? d->cause_of_loss : err;
        q->stopped = true;
        event_active(q->attention, 0, 0); /* under the lock, so that it comes before any job's reply */
    }
    pthread_mutex_unlock(&q->lock);
    return NULL;
}

void job_post(job *j, span head, span rest)
{
    pthread_mutex_lock(&j->owner->lock);
    assert(j->state == JOB_STARTED);
    buffer_add(&j->posted, head);
    buffer_add(&j->posted, rest);
    pthread_cond_signal(&j->changed);
    pthread_mutex_unlock(&j->owner->lock);
}

void job_done(job *j)
{
    jobs *q = j->owner;
    pthread_mutex_lock(&q->lock);
    assert(j->state == JOB_STARTED);
    j->state = JOB_DONE;
    q->failing = engine_device(q->chat->engine)->lost;
    /* A client that asks for the metrics as soon as it has its reply must find that request counted. */
    scheduler_report(q->chat->scheduler, &q->status);
    pthread_cond_signal(&j->changed);
    pthread_mutex_unlock(&q->lock);
}

/* A worker's thread. */

bool jobs_take_seat(jobs *q, struct evhttp_request *http)
{
    pthread_mutex_lock(&q->lock);
    bool is_free = q->seats_taken < JOBS_MAX_WAITING + engine_plan(q->chat->engine)->capacity.sequences;
    if (is_free)
        q->seats_taken++;
    pthread_mutex_unlock(&q->lock);
    if (!is_free) {
        http_add_header(http, "Retry-After", "5");
        http_send_error(http, HTTP_SERVUNAVAIL, "too many requests are waiting for the model");
    }
    return is_free;
}

void jobs_leave_seat(jobs *q)
{
    pthread_mutex_lock(&q->lock);
    assert(q->seats_taken > 0);
    q->seats_taken--;
    pthread_mutex_unlock(&q->lock);
}

/* With the lock held: the pointer that leads to `j`, which is in the list. For NULL, the end of the list. */
static job **link_to(jobs *q, const job *j)
{
    job **link = &q->first;
    while (*link != j)
        link = &(*link)->next;
    return link;
}

/* With the lock held: whether the worker may take its job away. */
static bool is_over(const jobs *q, const job *j, const atomic_bool *cancelled)
{
    return (j->state == JOB_DONE && !q->failing) || q->stopped ||
           (j->state == JOB_WAITING && !j->outlives_client && atomic_load(cancelled));
}

/* With no lock held. It frees the posts. Those that ran out of memory are dropped whole, and the shortage is
 * noted again on this thread. */
static void pass_on(job *j, buffer posted)
{
    assert(j->receive || posted.size == 0);
    if (!j->receive)
        return;
    shortage_forget();
    if (posted.failed)
        shortage_note();
    j->receive(j, posted.failed ? span_of("") : buffer_span(&posted));
    buffer_free(&posted);
}

bool jobs_run(jobs *q, job *j, worker *caller)
{
    const atomic_bool *cancelled = worker_cancellation(caller);
    assert(j->start && j->state == JOB_WAITING && !j->next);
    init_condition(&j->changed);
    j->owner = q;
    worker_return_permit(caller);

    pthread_mutex_lock(&q->lock);
    assert(q->seats_taken > 0);
    *link_to(q, NULL) = j;
    q->has_news = true;
    pthread_cond_signal(&q->submitted);
    for (;;) {
        if (!j->posted.size && !is_over(q, j, cancelled))
            wait_until(q, &j->changed, clock_seconds() + POLL_SECONDS);
        /* The posts are taken and the end is seen under one hold of the lock, so the last post
         * is not missed. */
        buffer posted = j->posted;
        j->posted = (buffer){0};
        bool over = is_over(q, j, cancelled);
        if (over)
            *link_to(q, j) = j->next;
        pthread_mutex_unlock(&q->lock);
        pass_on(j, posted);
        if (over)
            break;
        pthread_mutex_lock(&q->lock);
    }
    assert(j->state != JOB_STARTED); /* or the engine would still point to it */
    pthread_cond_destroy(&j->changed);
    return j->state == JOB_DONE;
}

/* The network thread. */

/* Tells the listener of a change in the engine's state. */
static void announce(evutil_socket_t unused, short events, void *argument)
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
}

void jobs_status(jobs *q, tenant asker, scheduler_status *out)
{
    pthread_mutex_lock(&q->lock);
    *out = q->status;
    for (const job *j = q->first; j; j = j->next)
        if (j->state == JOB_WAITING)
            out->waiting++;
    pthread_mutex_unlock(&q->lock);
    int slot_count = engine_plan(q->chat->engine)->capacity.sequences;
    for (slot_status *one = out->slots; one < out->slots + slot_count; one++)
        if (!same_tenant(one->tenant, asker))
            *one = (slot_status){.busy = one->busy, .sampling = q->chat->defaults.sampling};
}

bool jobs_are_sleeping(const jobs *q)
{
    return q->is_sleeping;
}

void jobs_close(jobs *q)
{
    if (!q)
        return;
    assert(!q->first && q->seats_taken == 0);
    if (q->attention)
        event_free(q->attention);
    pthread_cond_destroy(&q->submitted);
    pthread_mutex_destroy(&q->lock);
    free(q);
}

jobs *jobs_open(struct event_base *loop, chat *c, int sleep_seconds, jobs_listener listener, error *err)
{
    jobs *q = calloc(1, sizeof *q);
    int cause = ENOMEM;
    if (q) {
        *q = (jobs){.chat = c,
                    .attention = evtimer_new(loop, announce, q),
                    .listener = listener,
                    .sleep_seconds = sleep_seconds};
        pthread_mutex_init(&q->lock, NULL);
        init_condition(&q->submitted);
        cause = q->attention ? pthread_create(&q->thread, NULL, work, q) : ENOMEM;
        if (cause == 0)
            return q;
        jobs_close(q);
    }
    error_set(err, "cannot start the engine's thread: %s", strerror(cause));
    return NULL;
}

void jobs_stop(jobs *q)
{
    if (!q)
        return;
    pthread_mutex_lock(&q->lock);
    q->closing = true;
    engine_interrupt(q->chat->engine);
    pthread_cond_signal(&q->submitted);
    pthread_mutex_unlock(&q->lock);
    pthread_join(q->thread, NULL);
    /* The scheduler is this thread's from here. Ending its generations ends every job that has started. */
    scheduler_cancel_all(q->chat->scheduler);
    event_del(q->attention);
    pthread_mutex_lock(&q->lock);
    q->stopped = true;
    pthread_mutex_unlock(&q->lock);
}
