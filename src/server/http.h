/* http.h - reading requests, and preparing whole replies. Private to this folder.
 *
 * The http_send functions only put the reply into the request, so the thread of a worker may use them. The
 * network thread delivers it once the handler has returned. */
#pragma once

#include "base/json.h"

#include <event2/http.h>

#define HTTP_UNAUTHORIZED 401
#define HTTP_FORBIDDEN 403
#define HTTP_UNSUPPORTED_MEDIA 415
#define HTTP_UPGRADE_REQUIRED 426

/* The reason phrase of the 413s that we deliver. By it body_limit.c tells them from libevent's own. */
#define HTTP_TOO_LARGE_PHRASE "Decoded Content Too Large"

/* These borrow from the request, and are followed by a NUL. They are empty if there is none. */
span http_header(struct evhttp_request *http, const char *name);
span http_path(struct evhttp_request *http);

typedef struct {
    char text[32]; /* ours are all short words */
} query_value;

/* The first value of the key `name` in the query, unescaped and cut to fit. Empty if there is none. */
query_value http_query(struct evhttp_request *http, const char *name);

/* Sends the prepared reply, on the network thread. The request is then libevent's to free. */
void http_deliver(struct evhttp_request *http);

void http_add_header(struct evhttp_request *http, const char *name, const char *value);

/* Copies the body. `content_type` may be NULL. */
void http_send(struct evhttp_request *http, int status, const char *content_type, span body);

/* Sends JSON that is already written, and frees the text. If this thread has noted a shortage, this and those
 * below send a 500 instead, whatever the status. */
void http_send_written(struct evhttp_request *http, int status, buffer *text);

/* These take ownership of `body` and `value`. The second sends a 200 with {key: value}. */
void http_send_json(struct evhttp_request *http, int status, json_object *body);
void http_send_field(struct evhttp_request *http, const char *key, json_object *value);

/* Anthropic's form on its routes, and elsewhere llama-server's: {"error": {"code", "message", "type"}}. */
json_object *http_error_body(struct evhttp_request *http, int status, const char *cause);
void http_send_error(struct evhttp_request *http, int status, const char *cause);
