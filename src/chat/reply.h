/* reply.h - one answer as it is generated: sampling within the request's rules, the guards, and parsing.
 *
 * It owns its sampler, parser and constraint, and borrows the request and the setting. Open it on any thread
 * and give its generation to the scheduler. From then until the listener's `ended`, it belongs to the
 * engine's thread. It must not move. */
#pragma once

#include "chat/constraint/constraint.h"
#include "chat/memory.h"
#include "chat/repetition.h"
#include "chat/request.h"
#include "chat/thinking_loop.h"

/* These are called on the engine's thread. All but `part` may be NULL. */
typedef struct {
    void (*part)(void *context, reply_part part, span text);
    /* Comes before the token's text. Unless logprobs were asked for, only the chosen token is filled in. */
    void (*token)(void *context, const token_logprobs *logprobs);
    void (*progress)(void *context); /* more of the prompt has been evaluated */
    void (*ended)(void *context);
    void *context;
} reply_listener;

/* What all of a chat's replies share. */
typedef struct {
    const tokenizer *tokenizer;
    const token_order *token_order;
    const reply_memory *memory;
    const char *budget_message; /* ends reasoning that a guard cuts short; may be NULL */
    int context;                /* the most tokens that a prompt and its reply can have together */
} reply_setting;

typedef struct {
    generation generation; /* first, so that the two pointers convert */
    uint64_t serial;       /* random; the ids of its calls are made from it */

    /* Once it has ended. */
    bool failed;
    error failure;
    finish_reason finish;
    guard_set guards_used;
    int reasoning_tokens;
    buffer picked; /* ints: every token that followed the prompt, those that a guard forced too */
    parser parser; /* for its `stopped_by` */

    /* Private. */
    const request *request;
    const tokenizer *tokenizer;
    const vocabulary *vocabulary;
    const reply_memory *memory;
    reply_listener listener;
    parser_options parsing;
    sampler sampler;
    constraint constraint;
    transcript said;     /* what the listener has been told */
    transcript withheld; /* in a tool loop: the calls, and what follows, until the turn has ended */
    exact_turn turn;     /* for memory_keep */
    float *own_logits;   /* [vocabulary] before biases and penalties; NULL unless logprobs need them */
    loop_watch *watch;   /* of the reasoning; NULL if there is none, or if `repetition` is NULL */
    repetition_watch *repetition; /* NULL if no guard needs it */
    buffer closing; /* ints: the tokens that a guard ends the reasoning with; the last is </think> */
    buffer aside;   /* ints: tokens that tell the model that its call was not run, unseen by the client */
    const buffer *forced; /* one of those two while it takes the place of draws, or NULL */
    int forced_at;        /* the index of its next token */
    bool in_loop;         /* the reasoning has been found to repeat itself */
    bool owes_answer;     /* neither white space nor an end may be drawn until the answer has text */
    bool owes_words;      /* the model has had the aside, and may not spell a call's tags */
    bool withheld_calls;  /* calls were left out for repeating a tool loop */
    bool passed_an_end;   /* it has gone on after the end of its turn, as ignore_eos asks */
    bool is_cut;          /* a guard has ended it */
} reply;

/* The request's prompt must leave room for a reply (chat_fits). Replies to one request differ by their
 * `index`, which varies the seed. Close it after a failure too. */
bool reply_open(reply *r, const request *asked, int index, reply_setting setting, reply_listener listener,
                error *err);
void reply_close(reply *r);

/* As Chat Completions spells it. */
const char *finish_reason_name(finish_reason reason);
