/* request.h - one turn to generate: the conversation, how to sample, and when to stop. */
#pragma once

#include "chat/conversation.h"
#include "chat/parser.h"
#include "engine/generate.h"

/* For what a request leaves out. */
typedef struct {
    sampling sampling;
    int max_tokens;
    bool thinking, preserve_thinking;
} request_defaults;

#define REQUEST_DEFAULTS                                                                                     \
    ((request_defaults){.sampling = SAMPLING_DEFAULTS, .max_tokens = NO_LIMIT, .thinking = true})

typedef struct {
    conversation conversation;
    sampling sampling;
    int max_tokens;
    json_object *stop; /* NULL, a string, or an array of at most PARSER_MAX_STOPS */
    bool ignore_end;   /* go on past the end of the turn, as benchmarks ask */
    bool reuse_prompt;
    buffer tokens; /* the prompt, once the chat has prepared it */
} request;

/* Reads a Chat Completions body, and keeps references to parts of it. json-c counts those without atomics, so
 * one thread must do both this and request_free. Free the request after a failure too. */
bool request_read(request *r, json_object *body, const request_defaults *defaults, error *err);
void request_free(request *r);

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
