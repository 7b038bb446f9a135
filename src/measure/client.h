/* client.h - asking any OpenAI-compatible server, for `eval`, `bench --url` and `launch`.
 *
 * It keeps no state and borrows its arguments. Each call blocks the command's thread until the reply has
 * ended. */
#pragma once

#include "base/files.h"
#include "base/json.h"

typedef struct {
    const char *url;         /* with or without /v1 */
    const char *key, *model; /* these may be NULL */
} endpoint;

/* `route` starts at the server's root, as /v1/models does. */
file_path client_url(const endpoint *e, const char *route);

/* The caller owns *reply, which is NULL after a failure. *status is 0 if nothing answered. */
bool client_get(const endpoint *e, const char *route, json_object **reply, long *status, error *err);

/* Adds what the server says of itself to the record, and sets "model" there: the endpoint's, or else the
 * server's first. Fails if the server does not answer. With `hash`, it also hashes the weights if they are on
 * this machine. */
bool client_introduce(const endpoint *e, json_object *record, bool hash, error *err);

/* One whole Chat Completions reply. *reply and *status are as for client_get. */
bool client_chat(const endpoint *e, json_object *body, json_object **reply, long *status, error *err);

typedef struct {
    double first_seconds, last_seconds; /* from sending the request to the first and the last text */
    int prompt_tokens, cached_tokens, completion_tokens; /* as the server counts them */
} timed_reply;

/* Streams a chat completion, and times it. It adds "stream" and "stream_options" to `body`. */
bool client_time(const endpoint *e, json_object *body, timed_reply *out, error *err);
