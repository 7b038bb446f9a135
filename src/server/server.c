/* server.c - starting, running and stopping, all on the network thread.
 *
 * It listens before the weights are loaded, so that a client hears "Loading model" instead of being
 * refused a connection. */
#include "server/server.h"

#include "base/files.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "server/body_limit.h"
#include "server/http.h"
#include "server/jobs.h"
#include "server/listener.h"
#include "server/routes.h"
#include "server/worker.h"

#include <event2/bufferevent.h>
#include <event2/thread.h>
#include <signal.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define MAX_HEADER_BYTES 65536

/* After the device or the model's file is lost, clients and health checks have this long to hear why. */
static const struct timeval LAST_WORDS = {2, 0};
/* At the end, the loop runs for this long so that the last replies can leave. */
static const struct timeval DRAINING = {0, 50000};

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM};

typedef struct {
    service service; /* each request starts from a copy of it */
    access_rules access;
    buffer chat_template; /* a copy, since the file cannot be read while the engine wakes */
    struct event_base *loop;
    struct evhttp *http;
    struct event *signals[COUNT_OF(STOP_SIGNALS)];
    listening_address address;
    const char *unavailable; /* why routes answer 503; NULL while the engine can serve */
    bool failed;
    int first_connection; /* the lowest descriptor that was free once the model had loaded */
    error *err;           /* server_run's; it gets the cause of a failure */
} server;

/* libevent does not count connections, but the system gives each the lowest descriptor that is free. */
static bool is_one_too_many(const server *s, struct evhttp_request *http)
{
    int descriptor =
        bufferevent_getfd(evhttp_connection_get_bufferevent(evhttp_request_get_connection(http)));
    return !s->unavailable && descriptor >= s->first_connection + s->service.options->max_connections;
}

static void on_signal(evutil_socket_t number, short events, void *loop)
{
    (void)number;
    (void)events;
    event_base_loopbreak(loop);
}

/* If the model never loaded the loop ends at once, and otherwise after LAST_WORDS. */
static void on_failed(void *context, const error *cause)
{
    server *s = context;
    if (s->failed)
        return;
    *s->err = *cause;
    s->failed = true;
    event_base_loopexit(s->loop, s->unavailable ? NULL : &LAST_WORDS);
    s->unavailable = s->err->message;
}

/* libevent calls this with each request, once it has the whole body. */
static void dispatch(struct evhttp_request *http, void *argument)
{
    server *s = argument;
    error err;
    /* An idle engine would not notice that its file has changed. */
    if (!s->unavailable && !scheduler_check_files(s->service.chat->scheduler, &err))
        on_failed(s, &err);
    if (is_one_too_many(s, http)) {
        shortage_forget();
        http_add_header(http, "Connection", "close");
        http_send_error(http, HTTP_SERVUNAVAIL, "too many connections are open; see --max-connections");
        http_deliver(http);
    } else {
        routes_dispatch(&s->service, &s->access, http, s->unavailable);
    }
}

static void on_loaded(void *context)
{
    server *s = context;
    /* Until now a signal ends the process at once, which is right while it has nothing to lose. */
    for (int i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        s->signals[i] = evsignal_new(s->loop, STOP_SIGNALS[i], on_signal, s->loop);
        if (s->signals[i])
            event_add(s->signals[i], NULL);
    }
    s->unavailable = NULL;
    s->first_connection = dup(STDERR_FILENO);
    close(s->first_connection);
    log_info("ready: listening on %s%.*s", s->address.url, SPAN_ARGS(s->service.options->prefix));
}

/* Whatever its result, server_run frees what it has made. */
static bool start(server *s, const server_options *options, error *err)
{
    struct rlimit files;
    buffer_add(&s->chat_template,
               gguf_string(engine_file(s->service.chat->engine), "tokenizer.chat_template"));
    s->service.chat_template = buffer_span(&s->chat_template);
    if (!access_load(&s->access, options, err) || !no_shortage(err) ||
        (options->slot_folder && !folder_create(options->slot_folder, 0700, err)))
        return false;
    /* Each connection takes a descriptor, and the usual soft limit is too low for --max-connections. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGPIPE, SIG_IGN);
    /* Other threads wake the loop with event_active, for which libevent needs its locks. */
    s->loop = evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    s->http = s->loop ? evhttp_new(s->loop) : NULL;
    s->service.workers = s->http ? workers_open(s->loop, options) : NULL;
    if (!s->service.workers)
        return fail(err, "cannot start the HTTP server: out of memory or file descriptors");
    evhttp_set_gencb(s->http, dispatch, s);
    evhttp_set_allowed_methods(s->http, UINT16_MAX); /* so that the refusal is ours, in JSON */
    body_limit_enforce(s->http);
    evhttp_set_max_headers_size(s->http, MAX_HEADER_BYTES);
    evhttp_set_timeout(s->http, options->idle_seconds);
    if (!listener_attach(s->loop, s->http, options->host, options->port, &s->address, err))
        return false;
    if (s->address.exposed_url[0] && !s->access.has_keys)
        log_warning("anyone who can reach %s can use the model; set --api-key", s->address.exposed_url);
    s->service.jobs = jobs_open(s->loop, s->service.chat, options->sleep_seconds,
                                (jobs_listener){on_loaded, on_failed, s}, err);
    return s->service.jobs != NULL;
}

bool server_run(chat *c, const server_options *options, error *err)
{
    span id = options->alias ? (span){options->alias, strcspn(options->alias, ",")}
                             : span_of(engine_file(c->engine)->path);
    server s = {.service = {.chat = c, .options = options, .model_id = id, .started = time(NULL)},
                .unavailable = "Loading model",
                .err = err};
    bool ok = start(&s, options, err) &&
              (event_base_dispatch(s.loop) == 0 || fail(err, "the network loop failed")) && !s.failed;

    /* The order matters: workers may be waiting for the engine, their last replies need the loop, and they
     * use the jobs until they end. */
    s.unavailable = "the server is stopping";
    jobs_stop(s.service.jobs);
    workers_close(s.service.workers);
    if (s.service.jobs && event_base_loopexit(s.loop, &DRAINING) == 0)
        event_base_dispatch(s.loop);
    jobs_close(s.service.jobs);
    shortage_forget(); /* a request's shortage was answered there, and is not the command's failure */
    access_free(&s.access);
    buffer_free(&s.chat_template);
    for (int i = 0; i < COUNT_OF(STOP_SIGNALS); i++)
        if (s.signals[i])
            event_free(s.signals[i]);
    if (s.http)
        evhttp_free(s.http);
    if (s.loop) {
        body_limit_stop(s.loop);
        event_base_free(s.loop);
    }
    return ok;
}
