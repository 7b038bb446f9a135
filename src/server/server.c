#include "server/server.h"

#include "base/log.h"
#include "base/numbers.h"
#include "server/http.h"
#include "server/listener.h"

#include <event2/buffer.h>
#include <event2/thread.h>
#include <signal.h>
#include <time.h>

#define MAX_BODY_BYTES (16 * MIB) /* a million tokens of code are about 4 MiB */
#define MAX_HEADER_BYTES 65536
#define IDLE_SECONDS 3600

static const struct {
    const char *path; /* also served under /v1 */
    bool post;
    route_handler *handle;
} ROUTES[] = {
    {"/health", false, route_health},
    {"/models", false, route_models},
    {"/chat/completions", true, route_chat_completions},
    {"/tokenize", true, route_tokenize},
    {"/detokenize", true, route_detokenize},
    {"/apply-template", true, route_apply_template},
};

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM};

typedef struct {
    service service;
    struct event_base *loop;
    struct evhttp *http;
    struct event *signals[COUNT_OF(STOP_SIGNALS)];
    listening_address address;
    bool ready, failed;
    error *err;
} server;

static void handle_post(const server *s, struct evhttp_request *http, route_handler *handle)
{
    struct evbuffer *input = evhttp_request_get_input_buffer(http);
    span text = {(const char *)evbuffer_pullup(input, -1), evbuffer_get_length(input)};
    json_object *body = NULL;
    error err;
    if (!text.data)
        http_send_error(http, HTTP_BADREQUEST, "the request has no body; send a JSON object");
    else if (!json_parse(span_skip_bom(text), &body, &err))
        http_send_error(http, HTTP_BADREQUEST, err.message);
    else if (!json_object_is_type(body, json_type_object))
        http_send_error(http, HTTP_BADREQUEST, "the request must be a JSON object");
    else
        handle(&s->service, http, body);
    json_object_put(body);
}

static int find_route(const char *path)
{
    span name = span_of(path);
    if (span_starts_with(name, span_of("/v1/")))
        name = span_from(name, strlen("/v1"));
    if (name.size > 1 && name.data[name.size - 1] == '/')
        name.size--;
    for (int i = 0; i < COUNT_OF(ROUTES); i++)
        if (span_is(name, ROUTES[i].path))
            return i;
    return -1;
}

static void dispatch(struct evhttp_request *http, void *argument)
{
    const server *s = argument;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(http));
    int route = find_route(path ? path : "");
    enum evhttp_cmd_type method = evhttp_request_get_command(http);
    error err;
    if (route < 0) {
        error_set(&err, "there is no route %.100s; chat requests go to /v1/chat/completions",
                  path ? path : "");
        http_send_error(http, HTTP_NOTFOUND, err.message);
    } else if (!(method & (ROUTES[route].post ? EVHTTP_REQ_POST : EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))) {
        const char *allowed = ROUTES[route].post ? "POST" : "GET";
        error_set(&err, "%s takes %s requests", ROUTES[route].path, allowed);
        evhttp_add_header(evhttp_request_get_output_headers(http), "Allow", allowed);
        http_send_error(http, HTTP_BADMETHOD, err.message);
    } else if (!s->ready) {
        http_send_error(http, HTTP_SERVUNAVAIL, "Loading model");
    } else if (ROUTES[route].post) {
        handle_post(s, http, ROUTES[route].handle);
    } else {
        ROUTES[route].handle(&s->service, http, NULL);
    }
}

static void on_signal(evutil_socket_t number, short events, void *loop)
{
    (void)number;
    (void)events;
    event_base_loopbreak(loop);
}

static void on_loaded(void *context, const error *failure)
{
    server *s = context;
    if (failure) {
        *s->err = *failure;
        s->failed = true;
        event_base_loopbreak(s->loop);
        return;
    }
    /* Until now a signal ends the process at once, which is right while it has nothing to lose. */
    for (int i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        s->signals[i] = evsignal_new(s->loop, STOP_SIGNALS[i], on_signal, s->loop);
        if (s->signals[i])
            event_add(s->signals[i], NULL);
    }
    s->ready = true;
    log_info("ready: listening on %s", s->address.url);
}

static bool start(server *s, const server_options *options, error *err)
{
    signal(SIGPIPE, SIG_IGN);
    s->loop = evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    s->http = s->loop ? evhttp_new(s->loop) : NULL;
    if (!s->http)
        return fail(err, "cannot start the HTTP server: out of memory or file descriptors");
    evhttp_set_gencb(s->http, dispatch, s);
    evhttp_set_allowed_methods(s->http, UINT16_MAX); /* so that the refusal is ours, in JSON */
    evhttp_set_max_body_size(s->http, MAX_BODY_BYTES);
    evhttp_set_max_headers_size(s->http, MAX_HEADER_BYTES);
    evhttp_set_flags(s->http,
                     EVHTTP_SERVER_LINGERING_CLOSE); /* or a client still sending never sees the 413 */
    evhttp_set_timeout(s->http, IDLE_SECONDS);
    if (!listener_attach(s->loop, s->http, options->host, options->port, &s->address, err))
        return false;
    if (!s->address.loopback)
        log_warning("anyone who can reach %s can use the model; there is no authentication", s->address.url);
    s->service.jobs = jobs_open(s->loop, s->service.chat, on_loaded, s, err);
    return s->service.jobs != NULL;
}

bool server_run(chat *c, const server_options *options, error *err)
{
    span id = options->alias ? (span){options->alias, strcspn(options->alias, ",")}
                             : span_of(c->engine->file->path);
    server s = {.service = {.chat = c, .model_id = id, .started = time(NULL)}, .err = err};
    bool ok = start(&s, options, err) &&
              (event_base_dispatch(s.loop) == 0 || fail(err, "the network loop failed")) && !s.failed;
    jobs_close(s.service.jobs);
    for (int i = 0; i < COUNT_OF(STOP_SIGNALS); i++)
        if (s.signals[i])
            event_free(s.signals[i]);
    if (s.http)
        evhttp_free(s.http);
    if (s.loop)
        event_base_free(s.loop);
    return ok;
}
