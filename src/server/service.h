/* service.h - what routes share. Private to this folder.
 *
 * Each request has its own copy, which borrows everything. The first group of fields is the same for all, and
 * is fixed before the first request. */
#pragma once

#include "server/client.h"
#include "server/server.h"

#include <event2/http.h>

typedef struct jobs jobs;
typedef struct workers workers;
typedef struct worker worker;

typedef struct {
    chat *chat; /* only the engine's thread drives its scheduler; see jobs.h */
    const server_options *options;
    jobs *jobs;
    workers *workers;
    span model_id, chat_template;
    int64_t started; /* Unix time */

    span path;      /* after --api-prefix; it ends with a NUL, and is not unescaped */
    client *client; /* who asks; NULL on a public route */
    worker *worker; /* NULL unless it is a POST */
} service;

/* A POST's handler runs on the worker's thread (worker.h), and borrows `body`, which is a JSON object. Any
 * other runs on the network thread with no body, so its work must be small and fixed. Either prepares a reply
 * (http.h) or opens a stream before it returns. */
typedef void route_handler(const service *s, struct evhttp_request *http, json_object *body);

route_handler route_chat_completions, route_chat_input_tokens, route_apply_template;
route_handler route_responses, route_responses_input_tokens;
route_handler route_messages, route_messages_count_tokens;
route_handler route_completion, route_completions;
route_handler route_web_page, route_status;
route_handler route_tokenize, route_detokenize;
route_handler route_health, route_models, route_model, route_props, route_slots, route_slot_action,
    route_metrics;
