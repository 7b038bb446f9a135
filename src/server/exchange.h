/* exchange.h - one generating request, from its body to its last byte, in any protocol.
 *
 * A protocol reads the body into a request, and turns the replies' blocks into its own JSON. All of that
 * runs on the worker's thread. Private to this folder. */
#pragma once

#include "server/http.h"
#include "server/jobs.h"
#include "server/worker.h"

#define MAX_CHOICES 16

typedef struct exchange exchange;

typedef struct {
    exchange *exchange;
    int index;
    request own_request; /* unused where choices share a prompt */
    const request *request;
    reply reply; /* the engine's thread has all but its serial, until the choice has ended */
    transcript said;
    buffer logprobs; /* a token_logprobs for each token, if the request wants any */
    int logprobs_sent;
    generation_result so_far;
    file_path stem; /* for chat_show_reply */
    bool has_slot;  /* or has had one */
    bool has_begun; /* its stream has had the chunk that opens it */
    bool ended;
} choice;

typedef struct {
    const char *id_prefix;
    bool raw;          /* it has "prompt" instead of "messages" */
    bool has_choices;  /* it takes "n" */
    bool names_events; /* each has an "event:" line, with its type */

    request_reader *read; /* unless it is raw */
    /* NULL for the usual 400. Returns the body of one, or NULL after it has streamed the failure. */
    json_object *(*overflow)(exchange *x, json_object *usual);

    json_object *(*whole)(exchange *x);

    /* For streams. Any but `keep_alive` may be NULL. */
    void (*open)(exchange *x);
    void (*keep_alive)(exchange *x);
    void (*progress)(exchange *x, choice *c);
    void (*block_begins)(exchange *x, choice *c, const block *b);
    void (*block_grows)(exchange *x, choice *c, const block *b, span text);
    void (*block_ends)(exchange *x, choice *c, const block *b);
    void (*choice_ends)(exchange *x, choice *c);
    void (*close)(exchange *x);
    void (*failure)(exchange *x, const char *cause); /* NULL for an event with the usual error body */
} protocol;

struct exchange {
    job job; /* first, so that the two pointers convert */
    const service *service;
    struct evhttp_request *http;
    const protocol *protocol;
    json_object *body; /* as the client sent it */
    char id[32];
    span model;
    int64_t created;
    bool streamed, with_progress, with_tokens, with_timings, with_usage;
    bool lacked_memory;
    int choice_count;
    choice *choices;
    int running; /* the engine's thread's */
    int events_sent;
    buffer unsent;
    double last_sent;
};

/* Returns when the reply is complete. */
void exchange_begin(const service *s, struct evhttp_request *http, json_object *body, const protocol *p);

/* Prepares the request without running it. On failure it has sent the error; otherwise free the request. */
bool exchange_inspect(const service *s, struct evhttp_request *http, json_object *body, const protocol *p,
                      request *out);

/* Replies with {"input_tokens"}. */
void exchange_count_tokens(const service *s, struct evhttp_request *http, json_object *body,
                           const protocol *p);

/* For a protocol that has to stream an overflow. */
void exchange_open_stream(exchange *x);

/* Takes ownership of the event. */
void exchange_send(exchange *x, json_object *event);

/* An object with this "type". */
json_object *typed_object(const char *type);
