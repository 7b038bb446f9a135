/* reply.h - one answer as it is generated: sampling within the request's rules, the guards, and parsing.
 *
 * Open it on any thread and give its generation to the scheduler. From then until the listener's `ended`, it
 * belongs to the scheduler's thread. It must not move. */
#pragma once

#include "chat/constraint/constraint.h"
#include "chat/memory.h"
#include "chat/repetition.h"
#include "chat/request.h"
#include "chat/thinking_loop.h"

/* All but `part` may be NULL. */
typedef struct {
    void (*part)(void *context, reply_part part, span text);
    void (*token)(
        void *context,
        const token_logprobs *logprobs); /* before its text; only the token, unless logprobs were asked for */
    void (*progress)(void *context);     /* through the prompt */
    void (*ended)(void *context);
    void *context;
} reply_listener;

typedef struct {
    const tokenizer *tokenizer;
    const token_order *token_order;
    const reply_memory *memory;
    const char *budget_message;
    int context;
} reply_setting;

typedef struct {
    generation generation; /* first, so that the two pointers convert */
    uint64_t serial;

    /* Once it has ended. */
    bool failed;
    error failure;
    finish_reason finish;
    guard_set guards_used;
    int reasoning_tokens;
    buffer picked; /* every token that followed the prompt, those that a guard gave the model too */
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
    transcript said;
    transcript withheld; /* in a tool loop: the calls, and what follows, until the turn has ended */
    exact_turn turn;
    float *own_logits;
    loop_watch *watch;
    repetition_watch *repetition;
    buffer closing;       /* the tokens that end the reasoning for it */
    buffer aside;         /* those that tell it that its call was not made; the client never sees them */
    const buffer *forced; /* one of those two while it is being given, or NULL */
    int forced_at;
    bool in_loop, owes_answer, owes_words, withheld_calls, passed_an_end;
    bool is_cut; /* by a guard */
} reply;

/* Borrows the request. Replies to one request differ by their `index`. Close it after a failure too. */
bool reply_open(reply *r, const request *asked, int index, reply_setting setting, reply_listener listener,
                error *err);
void reply_close(reply *r);

/* As Chat Completions spells it. */
const char *finish_reason_name(finish_reason reason);
