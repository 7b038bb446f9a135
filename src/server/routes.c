#include "server/routes.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "server/http.h"
#include "server/worker.h"

typedef enum { GET, POST, POST_MAYBE_EMPTY } route_method;

typedef struct {
    const char *path; /* also served under /v1; one that ends with a slash has a number after it */
    route_handler *handle;
    route_method method;
    bool is_public;
} route;

static const route ROUTES[] = {
    {"/health", route_health, GET, true},
    {"/status", route_status, GET},
    {"/models", route_models, GET},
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

static const route PAGE = {"/", route_page, GET, true};

static const route *route_named(span path)
{
    for (const route *r = ROUTES; r < ROUTES + COUNT_OF(ROUTES); r++)
        if (span_is(path, r->path) ||
            (r->method == POST_MAYBE_EMPTY && span_starts_with(path, span_of(r->path))))
            return r;
    return NULL;
}

static const route *find_route(span path)
{
    if (span_is(path, "/") || (span_contains(path, ".") && !span_contains(span_from(path, 1), "/")))
        return &PAGE;
    if (path.size > 1 && path.data[path.size - 1] == '/')
        path.size--;
    const route *r = route_named(path);
    return r || !span_starts_with(path, span_of("/v1/")) ? r : route_named(span_from(path, strlen("/v1")));
}

/* Returns whether a worker has taken the request. Otherwise its reply is prepared. */
static bool answer(service *s, const access_rules *rules, struct evhttp_request *http,
                   const char *unavailable)
{
    const route *r = find_route(http_path(http));
    enum evhttp_cmd_type method = evhttp_request_get_command(http);
    error err;
    if (!access_admits_source(rules, http))
        return false;
    if (!r) {
        error_set(&err, "there is no route %.*s; chat requests go to /v1/chat/completions",
                  SPAN_ARGS(http_path(http)));
        http_send_error(http, HTTP_NOTFOUND, err.message);
    } else if (method == EVHTTP_REQ_OPTIONS) { /* a browser's preflight, which has no key */
        http_send(http, HTTP_NOCONTENT, NULL, span_of(""));
    } else if (!(method & (r->method == GET ? EVHTTP_REQ_GET | EVHTTP_REQ_HEAD : EVHTTP_REQ_POST))) {
        const char *allowed = r->method == GET ? "GET" : "POST";
        error_set(&err, "%s takes %s requests", r->path, allowed);
        http_add_header(http, "Allow", allowed);
        http_send_error(http, HTTP_BADMETHOD, err.message);
    } else if (!r->is_public && !access_admits_key(rules, http, &s->client)) {
        return false;
    } else if (unavailable && r != &PAGE) {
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
