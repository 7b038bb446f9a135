/* http.h - what routes share. Private to this folder, and only for the network thread. */
#pragma once

#include "server/jobs.h"

typedef struct {
    chat *chat;
    jobs *jobs;
    span model_id;
    int64_t started; /* Unix time */
} service;

/* `body` is a JSON object for POST routes and NULL for the others. A route always ends in a reply or a job.
 */
typedef void route_handler(const service *s, struct evhttp_request *http, json_object *body);

route_handler route_health, route_models, route_tokenize, route_detokenize, route_apply_template;
route_handler route_chat_completions;

/* Takes ownership of `body`. */
void http_send_json(struct evhttp_request *http, int status, json_object *body);

/* llama-server's form: {"error": {"code", "message", "type"}}. */
json_object *http_error_body(int status, const char *cause);
void http_send_error(struct evhttp_request *http, int status, const char *cause);
