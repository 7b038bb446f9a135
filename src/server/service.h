/* service.h - what routes share. Private to this folder, and only for the network thread. */
#pragma once

#include "server/server.h"

#include <event2/http.h>

typedef struct jobs jobs;

typedef struct {
    chat *chat;
    const server_options *options;
    jobs *jobs;
    span model_id;
    int64_t started; /* Unix time */
} service;

/* `body` is a JSON object for POST routes and NULL for the others. A route always ends in a reply or a job.
 */
typedef void route_handler(const service *s, struct evhttp_request *http, json_object *body);

route_handler route_chat_completions, route_chat_input_tokens, route_apply_template;
route_handler route_responses, route_responses_input_tokens;
route_handler route_messages, route_messages_count_tokens;
route_handler route_completion, route_completions;
route_handler route_page, route_status;
route_handler route_tokenize, route_detokenize;
route_handler route_health, route_models, route_props, route_slots, route_slot_action, route_metrics;
