/* http.h - reading requests, and sending whole replies. Private to this folder, and only for the network
 * thread. */
#pragma once

#include "chat/json.h"

#include <event2/http.h>

#define HTTP_UNAUTHORIZED 401
#define HTTP_FORBIDDEN 403

/* Empty if it is absent. */
span http_header(struct evhttp_request *http, const char *name);
span http_path(struct evhttp_request *http);
span http_query(struct evhttp_request *http, const char *name); /* not unescaped */

void http_add_header(struct evhttp_request *http, const char *name, const char *value);

void http_send(struct evhttp_request *http, int status, const char *content_type, span body);

/* These take ownership of `body` and `value`. */
void http_send_json(struct evhttp_request *http, int status, json_object *body);
void http_send_field(struct evhttp_request *http, const char *key, json_object *value);

/* Anthropic's form on its routes, and elsewhere llama-server's: {"error": {"code", "message", "type"}}. */
json_object *http_error_body(struct evhttp_request *http, int status, const char *cause);
void http_send_error(struct evhttp_request *http, int status, const char *cause);
