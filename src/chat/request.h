/* request.h - one turn to generate: the conversation, how to sample, and when to stop.
 *
 * Every protocol fills this same struct, through a reader of its own (readers/readers.h). */
#pragma once

#include "base/digest.h"
#include "chat/constraint/rules.h"
#include "chat/guards.h"
#include "chat/memory.h"
#include "chat/parser.h"
#include "chat/render.h"
#include "engine/generation.h"
#include "engine/sampler.h"

/* Where a reply's reasoning goes in Chat Completions. */
typedef enum { REASONING_APART, REASONING_IN_CONTENT, REASONING_IN_BOTH } reasoning_place;

/* For what a request leaves out. */
typedef struct {
    sampling sampling;
    int max_tokens, thinking_budget;
    const char *budget_message; /* said as reasoning is cut short; may be NULL */
    const char *schema;         /* JSON, for a request that asks for no JSON itself; may be NULL */
    bool thinking, preserve_thinking, continue_assistant, reuse_prompt, ignore_end;
    guard_set guards;
    reasoning_place reasoning_place;
} request_defaults;

#define REQUEST_DEFAULTS                                                                                     \
    ((request_defaults){.sampling = SAMPLING_DEFAULTS,                                                       \
                        .max_tokens = NO_LIMIT,                                                              \
                        .thinking_budget = NO_LIMIT,                                                         \
                        .thinking = true,                                                                    \
                        .continue_assistant = true,                                                          \
                        .reuse_prompt = true,                                                                \
                        .guards = ALL_GUARDS})

#define NO_LOGPROBS (-1)

typedef struct {
    json_object *body; /* a reference, since the rest borrows from it */
    bool raw;          /* text to continue, with no conversation */
    conversation conversation;
    bool is_closed;      /* no turn is opened for the reply */
    bool may_continue;   /* a last message that is the assistant's */
    bool asks_to_think;  /* rather than leaving that to the server */
    bool skips_thinking; /* in this reply only: the history is rendered as the conversation says */
    bool wants_summary;  /* the reply is one, and stands for the conversation from then on */
    reply_demands demands;
    reply_rules rules; /* made from those */
    sampling sampling;
    buffer biases, breakers;    /* that the sampling borrows */
    json_object *server_schema; /* that the demands borrow; may be NULL */
    int max_tokens, thinking_budget, slot;
    json_object *stop; /* NULL, a string, or an array of at most PARSER_MAX_STOPS */
    bool ignore_end;   /* go on past the end of the turn, as benchmarks ask */
    bool reuse_prompt;
    bool leaves_no_trace;  /* the client itself has turned that off */
    int alternatives;      /* to report for each token, or NO_LOGPROBS */
    bool logprobs_of_draw; /* after the samplers, rather than the model's own */
    guard_set guards;
    reasoning_place reasoning_place;

    /* Once the chat has prepared it. */
    prompt prompt;
    buffer tokens, marks;
    tenant tenant;
    memory_names names;
    guard_set guards_used;
} request;

/* Fills in what its protocol says, over the defaults. `body` is an object. */
typedef bool request_reader(request *r, json_object *body, error *err);

/* The sampling fields and llama-server's additions are read here, since all protocols take them. It keeps
 * references to the body. json-c counts those without atomics, so one thread must do both this and
 * request_free. Free the request after a failure too. */
bool request_read(request *r, json_object *body, request_reader *read_protocol,
                  const request_defaults *defaults, const tokenizer *t, error *err);
void request_free(request *r);

/* For a reader: the client has chosen. */
void request_set_thinking(request *r, bool on);

/* As --reasoning-format spells it. */
bool reasoning_place_named(span name, reasoning_place *out, error *err);

/* Reads enable_thinking and preserve_thinking from an object of template variables. */
bool request_read_template_variables(json_object *variables, bool *thinking, bool *preserve, error *err);

#define TEMPERATURE_LIMITS                                                                                   \
    {                                                                                                        \
        0, 100                                                                                               \
    }
#define SHARE_LIMITS                                                                                         \
    {                                                                                                        \
        0, 1                                                                                                 \
    }
#define REPEAT_PENALTY_LIMITS                                                                                \
    {                                                                                                        \
        0.01, 100                                                                                            \
    }
#define PENALTY_LIMITS                                                                                       \
    {                                                                                                        \
        -100, 100                                                                                            \
    }
