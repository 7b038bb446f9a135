/* exchange.h - one generating request, from its body to its last byte, in any protocol.
 *
 * A protocol reads the body into a request, and turns the replies' blocks into its own JSON. All of that runs
 * on the worker's thread, as does every function here. An exchange owns its choices and borrows the rest, and
 * lives only within exchange_begin. Private to this folder. */
#pragma once

#include "server/http.h"
#include "server/jobs.h"
#include "server/worker.h"

#define MAX_CHOICES 16

typedef struct exchange exchange;

/* One of the replies that a request asks for: there are "n" for each prompt. */
typedef struct {
    /* Fixed before the job starts, so both threads read them. */
    exchange *exchange;
    int index;
    request own_request;    /* used only by the first choice of each prompt */
    const request *request; /* that first choice's */

    /* Until `ended`, it is the engine's thread's, and the worker may read only its serial and its name. */
    reply reply;

    /* The worker's. The first three are its own copies of what the engine's thread has posted. */
    transcript said;
    buffer logprobs; /* a token_logprobs for each token, if the request wants logprobs or token ids */
    generation_result so_far;
    int logprobs_sent; /* how many of those have been reported */
    file_path stem;    /* for chat_show_reply */
    bool has_slot;     /* or has had one */
    bool has_begun;    /* its stream has had the chunk that opens it */
    bool ended;        /* its last post has been received */
} choice;

typedef struct {
    const char *id_prefix;
    bool raw;          /* it has "prompt" instead of "messages" */
    bool has_choices;  /* it takes "n" */
    bool names_events; /* each event has an "event:" line, with its type */

    request_reader *read; /* unless it is raw */

    /* For a prompt that does not fit. It takes ownership of the usual error body, and returns the body of the
     * 400, or NULL if it has opened a stream and put the failure there. Without this function, the usual body
     * gets llama-server's fields. */
    json_object *(*overflow)(exchange *x, json_object *usual);

    /* The body of a reply that is not streamed, once every choice has ended well. */
    json_object *(*whole)(exchange *x);

    /* For streams; they call exchange_send. Any but `keep_alive` and `block_grows` may be NULL. A block is
     * always the last of its choice, and the pointer is valid only during the call. */
    void (*open)(exchange *x);
    void (*keep_alive)(exchange *x);          /* after a silence; clients want a real event, not a comment */
    void (*progress)(exchange *x, choice *c); /* through the prompt, if the request asks for it */
    void (*block_begins)(exchange *x, choice *c, const block *b);
    void (*block_grows)(exchange *x, choice *c, const block *b, span text); /* by `text` */
    void (*block_ends)(exchange *x, choice *c, const block *b);
    void (*choice_ends)(exchange *x, choice *c);     /* unless it failed or was cancelled */
    void (*close)(exchange *x);                      /* once every choice has ended well */
    void (*failure)(exchange *x, const char *cause); /* NULL for an event with the usual error body */
} protocol;

struct exchange {
    job job; /* first, so that the two pointers convert */

    /* Fixed before the job starts. */
    const service *service;
    struct evhttp_request *http;
    const protocol *protocol;
    json_object *body; /* as the client sent it */
    char id[32];
    span model;      /* the name that the client asked for, or else ours */
    int64_t created; /* Unix time */
    bool streamed, with_progress, with_tokens, with_timings, with_usage;
    int choice_count;
    choice *choices; /* [prompts][n] */

    int running; /* the engine's thread's: choices that have not ended */

    /* The worker's. */
    bool lacked_memory;
    int events_sent;
    buffer unsent;    /* events that have not been handed to the network thread */
    double last_sent; /* as clock_seconds counts; 0 until a stream is open */
};

/* Runs the request, and returns when its reply, or its refusal, is complete. */
void exchange_begin(const service *s, struct evhttp_request *http, json_object *body, const protocol *p);

/* Prepares the request without running it. On failure it has prepared the error as the reply; otherwise
 * free the request. */
bool exchange_inspect(const service *s, struct evhttp_request *http, json_object *body, const protocol *p,
                      request *out);

/* Replies with {"input_tokens"}. */
void exchange_count_tokens(const service *s, struct evhttp_request *http, json_object *body,
                           const protocol *p);

/* Sends the headers and the protocol's first events. A protocol calls it only to stream an overflow. */
void exchange_open_stream(exchange *x);

/* Adds a server-sent event to the stream, and takes ownership of it. */
void exchange_send(exchange *x, json_object *event);

/* An object with this "type". */
json_object *typed_object(const char *type);
