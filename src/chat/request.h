/* request.h - one turn to generate: the conversation, how to sample, and when to stop.
 *
 * Every protocol fills this same struct, through a reader of its own (readers/readers.h). It owns its
 * buffers, and holds a reference to the body. The request's thread builds and frees it; in between, its
 * replies only read it, on the engine's thread. */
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
    int max_tokens, thinking_budget; /* in tokens, or NO_LIMIT */
    const char *budget_message;      /* ends reasoning that a guard cuts short; may be NULL */
    const char *schema;              /* JSON, for a request that asks for no JSON itself; may be NULL */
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
    bool may_continue;   /* if the last message is the assistant's, the reply goes on from it */
    bool asks_to_think;  /* the client asked for thinking, rather than leaving that to the server */
    bool skips_thinking; /* this reply does not think, though the history renders as if thinking were on */
    bool wants_summary;  /* the reply is a summary, which stands for the conversation from then on */
    reply_demands demands;
    reply_rules rules; /* made from the demands */
    sampling sampling;
    buffer biases, breakers;         /* the arrays that `sampling` borrows */
    json_object *server_schema;      /* the default schema, which `demands` borrows; may be NULL */
    int max_tokens, thinking_budget; /* in tokens, or NO_LIMIT */
    int slot;                        /* or ANY_SLOT */
    json_object *stop;               /* NULL, a string, or an array of at most PARSER_MAX_STOPS */
    bool ignore_end;                 /* go on past the end of the turn, as benchmarks ask */
    bool reuse_prompt;     /* it uses the prompt cache and the memory of replies, and adds to them */
    int alternatives;      /* how many of the likeliest tokens to report beside each, or NO_LOGPROBS */
    bool logprobs_of_draw; /* probabilities are those after the samplers, rather than the model's own */
    guard_set guards;      /* those that are on */
    reasoning_place reasoning_place;

    /* Once the chat has prepared it. */
    prompt prompt;
    buffer tokens, marks; /* ints; see prompt_tokenize */
    tenant tenant;
    memory_names names;
    guard_set guards_used; /* those that have shaped the prompt */
} request;

/* Fills in what its protocol says, over the defaults. `body` is an object. */
typedef bool request_reader(request *r, json_object *body, error *err);

/* The sampling fields and llama-server's additions are read here, since all protocols take them. It keeps
 * references to the body. json-c counts those without atomics, so one thread must do both this and
 * request_free. Free the request after a failure too. */
bool request_read(request *r, json_object *body, request_reader *read_protocol,
                  const request_defaults *defaults, const tokenizer *t, error *err);
void request_free(request *r);

/* For a reader whose client has turned thinking on or off, which overrides the server's default. */
void request_set_thinking(request *r, bool on);

/* As --reasoning-format spells it. */
bool reasoning_place_named(span name, reasoning_place *out, error *err);

/* Reads enable_thinking and preserve_thinking from an object of template variables. */
bool request_read_template_variables(json_object *variables, bool *thinking, bool *preserve, error *err);

/* The lowest and highest values of the sampling settings, which the command line's options share. */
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
