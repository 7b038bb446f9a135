/* client.h - asking any OpenAI-compatible server. */
#pragma once

#include "base/files.h"
#include "base/json.h"

typedef struct {
    const char *url;         /* with or without /v1 */
    const char *key, *model; /* these may be NULL */
} endpoint;

/* `route` is from the server's root, such as /v1/models. */
file_path client_url(const endpoint *e, const char *route);

/* The caller owns *reply, which is NULL after a failure. *status is 0 if nothing answered. */
bool client_get(const endpoint *e, const char *route, json_object **reply, long *status, error *err);

/* Adds what the server says of itself to the record, and gives its first model's id to "model" there unless
 * the endpoint names one. Fails if it does not answer. With `hash`, it also hashes the weights if they are on
 * this machine. */
bool client_introduce(const endpoint *e, json_object *record, bool hash, error *err);

/* *status is 0 if nothing answered. */
bool client_chat(const endpoint *e, json_object *body, json_object **reply, long *status, error *err);

typedef struct {
    double first_seconds, last_seconds; /* until the first and the last text */
    int prompt_tokens, cached_tokens, completion_tokens;
} timed_reply;

bool client_time(const endpoint *e, json_object *body, timed_reply *out, error *err);
