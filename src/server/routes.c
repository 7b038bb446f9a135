/* routes.c - the table of routes, and the order in which a request is checked: its source, its path, its
 * method, its key, and whether the engine can serve. */
#include "server/routes.h"

#include "base/files.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "server/http.h"
#include "server/worker.h"

#include <strings.h>

typedef enum { GET, POST, POST_MAYBE_EMPTY } route_method;

typedef struct {
    const char *path; /* also served under /v1; one that ends with a slash has a name or a number after it */
    route_handler *handle;
    route_method method;
    bool is_public; /* it needs no key */
} route;

static const route ROUTES[] = {
    {"/health", route_health, GET, true},
    {"/status", route_status, GET},
    {"/models", route_models, GET},
    {"/models/", route_model, GET},
    {"/props", route_props, GET},
    {"/metrics", route_metrics, GET},
    {"/slots", route_slots, GET},
    {"/slots/", route_slot_action, POST_MAYBE_EMPTY},
    {"/chat/completions", route_chat_completions, POST},
    {"/chat/completions/input_tokens", route_chat_input_tokens, POST},
    {"/responses", route_responses, POST},
    {"/responses/input_tokens", route_responses_input_tokens, POST},
    {"/messages", route_messages, POST},
    {"/messages/count_tokens", route_messages_count_tokens, POST},
    {"/completion", route_completion, POST},
    {"/completions", route_completion, POST},
    {"/v1/completions", route_completions, POST},
    {"/tokenize", route_tokenize, POST},
    {"/detokenize", route_detokenize, POST},
    {"/apply-template", route_apply_template, POST},
};

static const route WEB_PAGE = {"/", route_web_page, GET, true};

static const route *route_named(span path)
{
    for (const route *r = ROUTES; r < ROUTES + COUNT_OF(ROUTES); r++)
        if (span_is(path, r->path) ||
            (span_ends_with(span_of(r->path), span_of("/")) && span_starts_with(path, span_of(r->path))))
            return r;
    return NULL;
}

/* A name with a dot, directly under the root, is one of the web page's files. Otherwise the path is tried as
 * it is before it is tried without /v1, since /v1/completions and /completions are different routes. */
static const route *find_route(span path)
{
    if (span_is(path, "/") || (span_contains(path, ".") && !span_contains(span_from(path, 1), "/")))
        return &WEB_PAGE;
    if (path.size > 1 && path.data[path.size - 1] == '/')
        path.size--;
    const route *r = route_named(path);
    if (!r && span_starts_with(path, span_of("/v1/")))
        r = route_named(span_from(path, strlen("/v1")));
    return r;
}

/* Also sets the service's path to what follows the prefix. */
static const route *find_route_after_prefix(service *s, span path)
{
    span prefix = s->options->prefix;
    if (!span_starts_with(path, prefix))
        return NULL;
    s->path = span_from(path, prefix.size);
    return span_starts_with(s->path, span_of("/")) ? find_route(s->path) : NULL;
}

static void refuse_path(const service *s, struct evhttp_request *http)
{
    span path = http_path(http), prefix = s->options->prefix;
    error err;
    if (prefix.size && span_equal(path, prefix)) { /* the page's links are relative, so it needs the slash */
        http_add_header(http, "Location", path_format("%s/", path.data).text);
        http_send(http, HTTP_MOVETEMP, NULL, span_of(""));
        return;
    }
    error_set(&err, "there is no route %.*s; chat requests go to %.*s/v1/chat/completions", SPAN_ARGS(path),
              SPAN_ARGS(prefix));
    http_send_error(http, HTTP_NOTFOUND, err.message);
}

/* Codex tries a WebSocket first, and only after a 426 does it turn to HTTP without retrying. */
static void refuse_method(const route *r, struct evhttp_request *http)
{
    const char *allowed = r->method == GET ? "GET" : "POST";
    bool wants_websocket = strcasecmp(http_header(http, "Upgrade").data, "websocket") == 0;
    error err;
    error_set(&err, "%s takes %s requests%s", r->path, allowed, wants_websocket ? ", and no WebSocket" : "");
    http_add_header(http, "Allow", allowed);
    http_send_error(http, wants_websocket ? HTTP_UPGRADE_REQUIRED : HTTP_BADMETHOD, err.message);
}

static bool takes_method(const route *r, enum evhttp_cmd_type method)
{
    if (r->method == GET)
        return method == EVHTTP_REQ_GET || method == EVHTTP_REQ_HEAD;
    return method == EVHTTP_REQ_POST;
}

/* Returns whether a worker has taken the request. Otherwise its reply is prepared. */
static bool answer(service *s, const access_rules *rules, struct evhttp_request *http,
                   const char *unavailable)
{
    const route *r = find_route_after_prefix(s, http_path(http));
    enum evhttp_cmd_type method = evhttp_request_get_command(http);
    if (!access_admits_source(rules, http))
        return false;
    if (!r) {
        refuse_path(s, http);
    } else if (method == EVHTTP_REQ_OPTIONS) { /* a browser's preflight, which has no key */
        http_send(http, HTTP_NOCONTENT, NULL, span_of(""));
    } else if (!takes_method(r, method)) {
        refuse_method(r, http);
    } else if (!r->is_public && !access_admits_key(rules, http, &s->client)) {
        return false;
    } else if (unavailable && r != &WEB_PAGE) {
        http_send_error(http, HTTP_SERVUNAVAIL, unavailable);
    } else if (r->method == GET) {
        r->handle(s, http, NULL);
    } else {
        return worker_start(s, http, r->handle, r->method == POST);
    }
    return false;
}

void routes_dispatch(const service *s, const access_rules *rules, struct evhttp_request *http,
                     const char *unavailable)
{
    service own = *s;
    shortage_forget();
    if (!answer(&own, rules, http, unavailable))
        http_deliver(http);
}
