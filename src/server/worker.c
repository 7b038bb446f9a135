/* worker.c - the two halves of a POST: its own thread, and the network thread that sends for it.
 *
 * libevent's HTTP objects have no locks. So the worker's thread never touches the connection. It changes its
 * state or adds to `unsent` under the worker's lock, and then activates an event; `tend` runs on the network
 * thread and sends what is ready. The request outlives a client that hangs up, because libevent keeps it
 * until its reply has been ended. */
#include "server/worker.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "server/body_coding.h"
#include "server/body_limit.h"
#include "server/http.h"

#include <assert.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/queue.h>
#include <sys/socket.h>

#define LARGE_BYTES MIB
#define LARGE_BODIES_AT_ONCE 2

/* How often the network thread looks whether the client is still there. */
static const struct timeval POLL_INTERVAL = {0, 50000};

/* A worker goes through these in order. The reply need not wait while a large body is freed. */
typedef enum {
    WORKER_WORKING,
    WORKER_REPLIED,  /* the reply is complete, and the thread has let go of the request */
    WORKER_FINISHED, /* the thread is about to return, so joining it does not stall the network */
} worker_state;

struct worker {
    /* Fixed before the thread starts. */
    service service;
    struct evhttp_request *http; /* neither thread may use it once the reply has ended */
    route_handler *handle;
    bool needs_body;
    struct event *attention; /* runs `tend`: when woken, and at intervals */

    atomic_bool cancelled; /* any thread's */
    bool has_permit;       /* the worker's thread's */

    /* The network thread's. */
    pthread_t thread;
    LIST_ENTRY(worker) others;
    bool head_is_sent, reply_has_ended;

    /* The lock covers the rest. Only the worker's thread writes `streams` and `streamed_bytes`, so it may
     * read them without. */
    pthread_mutex_t lock;
    worker_state state;
    bool streams;
    size_t streamed_bytes;   /* in all */
    struct evbuffer *unsent; /* of a stream */
};

/* Workers' threads use `permits`. The rest is the network thread's. */
struct workers {
    struct event_base *loop;
    const server_options *options;
    sem_t permits; /* for large bodies */
    LIST_HEAD(, worker) running;
    int count;
};

/* The worker's thread. */

/* The worker is still there after the unlock, since it is freed only once this thread has been joined. */
static void unlock_and_wake(worker *w)
{
    pthread_mutex_unlock(&w->lock);
    event_active(w->attention, 0, 0);
}

static void reach(worker *w, worker_state state)
{
    pthread_mutex_lock(&w->lock);
    assert(state > w->state);
    w->state = state;
    unlock_and_wake(w);
}

atomic_bool *worker_cancellation(worker *w)
{
    return &w->cancelled;
}

static void wait_for_permit(worker *w)
{
    assert(!w->has_permit);
    while (sem_wait(&w->service.workers->permits) != 0)
        assert(errno == EINTR);
    w->has_permit = true;
}

void worker_return_permit(worker *w)
{
    if (w->has_permit)
        sem_post(&w->service.workers->permits);
    w->has_permit = false;
}

void worker_open_stream(worker *w)
{
    pthread_mutex_lock(&w->lock);
    assert(!w->streams && w->state == WORKER_WORKING);
    w->streams = true;
    unlock_and_wake(w);
}

bool worker_stream(worker *w, span bytes)
{
    pthread_mutex_lock(&w->lock);
    assert(w->streams);
    bool added = evbuffer_add(w->unsent, bytes.data, bytes.size) == 0;
    w->streamed_bytes += bytes.size;
    unlock_and_wake(w);
    return added;
}

static int lack_of_memory(error *err)
{
    error_set(err, "not enough memory");
    return HTTP_INTERNAL;
}

/* This, decode_body and read_body return HTTP_OK, or the status of the refusal. */
static int take_permit_if_large(worker *w, size_t size, error *err)
{
    if (size < LARGE_BYTES || w->has_permit)
        return HTTP_OK;
    wait_for_permit(w);
    if (!atomic_load(&w->cancelled))
        return HTTP_OK;
    error_set(err, "the request was cancelled before its turn");
    return HTTP_SERVUNAVAIL;
}

/* Replaces *text with what it decodes to, in *storage, which the caller frees. A small body can stand for a
 * large one, so it is first tried in a little room, and gets the full room only with a permit. */
static int decode_body(worker *w, body_coding coding, span *text, char **storage, error *err)
{
    static const size_t ROOMS[] = {LARGE_BYTES, MAX_BODY_MIB * MIB};
    for (int i = w->has_permit ? 1 : 0; i < COUNT_OF(ROOMS); i++) {
        size_t size;
        free(*storage);
        *storage = NULL;
        if (i > 0 && take_permit_if_large(w, ROOMS[i], err) != HTTP_OK)
            return HTTP_SERVUNAVAIL;
        /* The spare byte tells a body that fills the room exactly from one that is larger. */
        *storage = malloc(ROOMS[i] + 1);
        if (!*storage)
            return lack_of_memory(err);
        body_outcome outcome = body_decode(coding, *text, *storage, ROOMS[i] + 1, &size, err);
        if (outcome == BODY_DAMAGED)
            return HTTP_BADREQUEST;
        if (outcome == BODY_DECODED && size <= ROOMS[i]) {
            *text = (span){*storage, size};
            return HTTP_OK;
        }
    }
    error_set(err, "once decoded, the body is larger than the limit of %d MiB", MAX_BODY_MIB);
    return HTTP_ENTITYTOOLARGE;
}

static bool parse_body(const worker *w, span text, json_object **body, error *err)
{
    if (text.size == 0 && w->needs_body)
        return fail(err, "the request has no body; send a JSON object");
    return json_parse(text.size ? span_skip_bom(text) : span_of("{}"), body, err) &&
           (json_object_is_type(*body, json_type_object) || fail(err, "the request must be a JSON object"));
}

/* The caller owns *body, after a failure too. */
static int read_body(worker *w, json_object **body, error *err)
{
    struct evbuffer *input = evhttp_request_get_input_buffer(w->http);
    size_t received = evbuffer_get_length(input);
    span coding_name = http_header(w->http, "Content-Encoding");
    body_coding coding = received ? body_coding_named(coding_name) : CODING_NONE;
    if (coding == CODING_UNKNOWN) {
        http_add_header(w->http, "Accept-Encoding", BODY_CODINGS);
        error_set(err, "the Content-Encoding '%.*s' is not one of " BODY_CODINGS, SPAN_ARGS(coding_name));
        return HTTP_UNSUPPORTED_MEDIA;
    }
    if (take_permit_if_large(w, received, err) != HTTP_OK)
        return HTTP_SERVUNAVAIL;
    span text = {(const char *)evbuffer_pullup(input, -1), received};
    if (text.size && !text.data)
        return lack_of_memory(err);
    char *decoded = NULL;
    int status = coding == CODING_NONE ? HTTP_OK : decode_body(w, coding, &text, &decoded, err);
    if (status == HTTP_OK && !parse_body(w, text, body, err))
        status = HTTP_BADREQUEST;
    free(decoded);
    evbuffer_drain(input, received);
    return status;
}

static void *work(void *argument)
{
    worker *w = argument;
    json_object *body = NULL;
    error err;
    size_t received = evbuffer_get_length(evhttp_request_get_input_buffer(w->http));
    int status = read_body(w, &body, &err);
    if (w->has_permit) /* it was large once decoded, whatever its size as sent */
        received = max_size(received, LARGE_BYTES);
    if (status == HTTP_OK)
        w->handle(&w->service, w->http, body);
    else
        http_send_error(w->http, status, err.message);
    size_t sent =
        w->streams ? w->streamed_bytes : evbuffer_get_length(evhttp_request_get_output_buffer(w->http));
    reach(w, WORKER_REPLIED);
    json_object_put(body);
    if (received + sent >= LARGE_BYTES) /* or each of malloc's arenas would keep its peak for good */
        malloc_trim(0);
    worker_return_permit(w);
    reach(w, WORKER_FINISHED);
    return NULL;
}

/* The network thread. */

/* NULL once libevent has closed the connection. */
static struct bufferevent *socket_of(const worker *w)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(w->http);
    return connection ? evhttp_connection_get_bufferevent(connection) : NULL;
}

/* libevent stops reading once it has a request, so it would notice a hang-up only when a write fails. */
static bool client_is_gone(const worker *w)
{
    if (!socket_of(w))
        return true;
    char byte;
    ssize_t got = recv(bufferevent_getfd(socket_of(w)), &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    return got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
}

/* A client that waits for its reply is silent, which must not count as being idle. */
static void watch_for_silence(const worker *w, bool on)
{
    struct timeval limit = {w->service.options->idle_seconds, 0};
    if (socket_of(w))
        bufferevent_set_timeouts(socket_of(w), on ? &limit : NULL, &limit);
}

/* Call it with the lock held. libevent moves a buffer's chains to the socket's and copies nothing, so this is
 * quick for a reply of any size. Ending the reply also frees a request whose connection has closed. */
static void send_what_is_ready(worker *w)
{
    assert(!w->reply_has_ended);
    if (w->streams) {
        if (!w->head_is_sent)
            evhttp_send_reply_start(w->http, HTTP_OK, NULL);
        w->head_is_sent = true;
        evhttp_send_reply_chunk(w->http, w->unsent);
    }
    if (w->state == WORKER_WORKING)
        return;
    watch_for_silence(w, true);
    if (w->streams)
        evhttp_send_reply_end(w->http);
    else
        http_deliver(w->http);
    w->reply_has_ended = true;
}

/* Sends what is ready, and returns the worker's state as of then. */
static worker_state catch_up(worker *w)
{
    pthread_mutex_lock(&w->lock);
    if (!w->reply_has_ended)
        send_what_is_ready(w);
    worker_state state = w->state;
    pthread_mutex_unlock(&w->lock);
    return state;
}

static void release(worker *w)
{
    if (w->attention)
        event_free(w->attention);
    if (w->unsent)
        evbuffer_free(w->unsent);
    pthread_mutex_destroy(&w->lock);
    free(w);
}

/* Waits for the thread, sends the last of its reply and frees the worker. */
static void retire(worker *w)
{
    pthread_join(w->thread, NULL);
    catch_up(w);
    assert(w->reply_has_ended);
    LIST_REMOVE(w, others);
    w->service.workers->count--;
    release(w);
}

static void tend(evutil_socket_t unused, short events, void *argument)
{
    (void)unused;
    (void)events;
    worker *w = argument;
    if (!w->reply_has_ended && client_is_gone(w))
        atomic_store(&w->cancelled, true);
    if (catch_up(w) == WORKER_FINISHED)
        retire(w);
}

bool worker_start(const service *s, struct evhttp_request *http, route_handler *handle, bool needs_body)
{
    workers *all = s->workers;
    /* A worker outlives a client that hangs up, so the limit on connections does not bound them. Twice that
     * leaves room for those that have replied and are tidying up. */
    if (all->count >= 2 * all->options->max_connections) {
        http_send_error(http, HTTP_SERVUNAVAIL, "too many requests are under way; see --max-connections");
        return false;
    }
    worker *w = calloc(1, sizeof *w);
    if (w) {
        *w = (worker){.service = *s,
                      .http = http,
                      .handle = handle,
                      .needs_body = needs_body,
                      .attention = event_new(all->loop, -1, EV_PERSIST, tend, w),
                      .unsent = evbuffer_new()};
        w->service.worker = w;
        pthread_mutex_init(&w->lock, NULL);
        if (w->attention && w->unsent && event_add(w->attention, &POLL_INTERVAL) == 0 &&
            pthread_create(&w->thread, NULL, work, w) == 0) {
            watch_for_silence(w, false);
            LIST_INSERT_HEAD(&all->running, w, others);
            all->count++;
            return true;
        }
        release(w);
    }
    http_send_error(http, HTTP_INTERNAL, "not enough memory to start a thread for the request");
    return false;
}

/* Requests come and go on many threads, which share glibc's arenas. */
static void tune_malloc(void)
{
    /* With fast bins, the millions of pieces of a freed body are all merged at some later call, with the
     * arena locked against whichever thread needs it next. */
    mallopt(M_MXFAST, 0);
    /* Left to itself, each arena comes to keep up to 64 MiB at its top, where malloc_trim does not reach. */
    mallopt(M_TRIM_THRESHOLD, (int)(MIB / 4));
    /* Setting that stops glibc from raising this threshold by itself. At its greatest value, the memory of
     * the prompt cache's pages is reused rather than mapped anew. */
    mallopt(M_MMAP_THRESHOLD, (int)(32 * MIB));
}

workers *workers_open(struct event_base *loop, const server_options *options)
{
    workers *all = calloc(1, sizeof *all);
    if (!all)
        return NULL;
    all->loop = loop;
    all->options = options;
    sem_init(&all->permits, 0, LARGE_BODIES_AT_ONCE);
    tune_malloc();
    return all;
}

void workers_close(workers *all)
{
    if (!all)
        return;
    /* All are cancelled first, so that none prepares a large body while another is waited for. */
    for (worker *w = LIST_FIRST(&all->running); w; w = LIST_NEXT(w, others))
        atomic_store(&w->cancelled, true);
    for (worker *w = LIST_FIRST(&all->running), *next; w; w = next) {
        next = LIST_NEXT(w, others);
        retire(w);
    }
    assert(all->count == 0);
    sem_destroy(&all->permits);
    free(all);
}
