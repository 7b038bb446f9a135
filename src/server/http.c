/* http.c - a prepared reply lies in the request's own output headers, output buffer and status, which
 * libevent does not look at until it is delivered. */
#include "server/http.h"

#include "base/shortage.h"

#include <assert.h>
#include <event2/buffer.h>
#include <event2/http_struct.h> /* the status has no setter that does not also send */
#include <stdio.h>
#include <stdlib.h>

/* It has the fields of every protocol's errors, and takes no memory to make. */
static const char OUT_OF_MEMORY[] = "{\"type\": \"error\", \"error\": {\"code\": 500, \"message\": \"not "
                                    "enough memory\", \"type\": \"server_error\"}}";

span http_header(struct evhttp_request *http, const char *name)
{
    const char *value = evhttp_find_header(evhttp_request_get_input_headers(http), name);
    return span_of(value ? value : "");
}

span http_path(struct evhttp_request *http)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(http);
    const char *path = uri ? evhttp_uri_get_path(uri) : NULL;
    return span_of(path ? path : "");
}

/* evhttp_parse_query_str refuses a whole query for one key that has no value, and its lenient variant is not
 * in libevent 2.1. */
query_value http_query(struct evhttp_request *http, const char *name)
{
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(http));
    query_value value = {""};
    for (span rest = span_of(query ? query : ""); rest.size;) {
        span pair = span_take_until(&rest, '&');
        span key = span_take_until(&pair, '=');
        if (!span_is(key, name))
            continue;
        char escaped[3 * sizeof value.text]; /* %XX for each byte */
        snprintf(escaped, sizeof escaped, "%.*s", SPAN_ARGS(pair));
        char *plain = evhttp_uridecode(escaped, true, NULL);
        if (plain)
            snprintf(value.text, sizeof value.text, "%s", plain);
        else
            shortage_note();
        free(plain);
        break;
    }
    return value;
}

void http_add_header(struct evhttp_request *http, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(http), name, value);
}

void http_send(struct evhttp_request *http, int status, const char *content_type, span body)
{
    if (content_type)
        http_add_header(http, "Content-Type", content_type);
    if (evhttp_request_get_command(http) == EVHTTP_REQ_HEAD) /* libevent would send the body anyway */
        body.size = 0;
    bool whole = evbuffer_add(evhttp_request_get_output_buffer(http), body.data, body.size) == 0;
    http->response_code = whole ? status : HTTP_INTERNAL;
}

void http_deliver(struct evhttp_request *http)
{
    assert(http->response_code != 0);
    evhttp_send_reply(http, http->response_code,
                      http->response_code == HTTP_ENTITYTOOLARGE ? HTTP_TOO_LARGE_PHRASE : NULL, NULL);
}

void http_send_written(struct evhttp_request *http, int status, buffer *text)
{
    bool whole = no_shortage(NULL);
    http_send(http, whole ? status : HTTP_INTERNAL, "application/json; charset=utf-8",
              whole ? buffer_span(text) : span_of(OUT_OF_MEMORY));
    buffer_free(text);
}

void http_send_json(struct evhttp_request *http, int status, json_object *body)
{
    buffer text = {0};
    if (!body)
        shortage_note();
    json_write(&text, body);
    json_object_put(body);
    http_send_written(http, status, &text);
}

void http_send_field(struct evhttp_request *http, const char *key, json_object *value)
{
    json_object *body = json_new_object();
    json_put(body, key, value);
    http_send_json(http, HTTP_OK, body);
}

static const char *error_type(int status, bool anthropic)
{
    switch (status) {
    case HTTP_UNAUTHORIZED: return "authentication_error";
    case HTTP_FORBIDDEN: return "permission_error";
    case HTTP_NOTFOUND: return "not_found_error";
    case HTTP_ENTITYTOOLARGE: return "request_too_large";
    case HTTP_INTERNAL: return anthropic ? "api_error" : "server_error";
    case HTTP_NOTIMPLEMENTED: return "not_supported_error";
    case HTTP_SERVUNAVAIL: return anthropic ? "overloaded_error" : "unavailable_error";
    default: return "invalid_request_error";
    }
}

json_object *http_error_body(struct evhttp_request *http, int status, const char *cause)
{
    bool anthropic = span_contains(http_path(http), "/messages");
    json_object *body = json_new_object();
    if (anthropic)
        json_put_string(body, "type", "error");
    json_object *detail = json_put_object(body, "error");
    if (!anthropic)
        json_put_integer(detail, "code", status);
    json_put_string(detail, "message", cause);
    json_put_string(detail, "type", error_type(status, anthropic));
    return body;
}

void http_send_error(struct evhttp_request *http, int status, const char *cause)
{
    http_send_json(http, status, http_error_body(http, status, cause));
}
