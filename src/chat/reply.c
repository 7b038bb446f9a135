#include "chat/reply.h"

#include "base/numbers.h"
#include "base/shortage.h"

#define NOT_CLOSING (-1)

static bool is_thinking(const reply *r)
{
    return r->parser.state == IN_REASONING || r->parser.state == IN_DOUBT;
}

static bool has_no_answer(const reply *r)
{
    const parser *p = &r->parser;
    return p->state == IN_CONTENT && !p->has_text && !p->calls && !p->pending.size && !p->undecoded.size;
}

/* Uses the guard, if it is on and `due`. */
static bool steps_in(reply *r, reply_guard guard, bool due)
{
    due = due && (r->request->guards & guard);
    r->guards_used |= due ? guard : 0;
    return due;
}

static bool is_closing(const reply *r)
{
    return r->closed != NOT_CLOSING && r->closed < token_count(&r->closing);
}

static void close_thinking_if_due(reply *r)
{
    const generation *g = &r->generation;
    int spent = g->result.generated - 1, budget = r->request->thinking_budget;
    int left = g->max_tokens - spent - token_count(&r->closing);
    if (is_closing(r) || !is_thinking(r) || (r->parser.undecoded.size && left > 0))
        return;
    if (steps_in(r, GUARD_THINKING_BUDGET, budget != NO_LIMIT && spent >= budget) ||
        steps_in(r, GUARD_ANSWER_ROOM, left <= guard_answer_room(g->max_tokens)) ||
        steps_in(r, GUARD_THINKING_LOOP, r->in_loop))
        r->closed = 0;
}

static bool allows(void *context, int token)
{
    reply *r = context;
    if (r->owes_answer && has_no_answer(r) &&
        (vocabulary_ends_turn(r->vocabulary, token) ||
         span_trim(vocabulary_bytes(r->vocabulary, token)).size == 0))
        return false;
    return constraint_allows(&r->constraint, token);
}

/* Most draws are allowed, so the filter runs only after one that is not. */
static int draw(reply *r, const float *logits)
{
    int token = sampler_draw(&r->sampler, logits, NULL);
    bool gives_up = vocabulary_ends_turn(r->vocabulary, token) && !r->request->ignore_end;
    if (r->parser.state == IN_REASONING && (steps_in(r, GUARD_EMPTY_ANSWER, gives_up) || !allows(r, token))) {
        r->closed = token_count(&r->closing) - 1; /* it is done with thinking, and only the tag is missing */
        return NO_TOKEN;
    }
    r->owes_answer |= steps_in(r, GUARD_EMPTY_ANSWER, gives_up && has_no_answer(r));
    if (allows(r, token))
        return token;
    int allowed = sampler_draw(&r->sampler, logits, &(token_filter){allows, r});
    if (allowed != NO_TOKEN || r->request->rules.document != NO_SCHEMA)
        return allowed;
    constraint_give_up(&r->constraint); /* a tool's schema must never fail a request */
    return token;
}

static void report_token(reply *r, int token, bool drawn)
{
    int wanted = r->request->alternatives;
    token_odds odds = {.chosen = {token, 0}};
    if (r->own_logits)
        odds_of_logits(&odds, r->own_logits, r->sampler.vocabulary, token, wanted);
    else if (wanted != NO_ODDS && drawn)
        odds_of_draw(&odds, &r->sampler, token, wanted);
    if (r->listener.token)
        r->listener.token(r->listener.context, &odds);
}

static token_outcome take(reply *r, int token, bool drawn)
{
    report_token(r, token, drawn);
    if (vocabulary_ends_turn(r->vocabulary, token)) {
        r->passed_an_end = r->request->ignore_end;
        return r->passed_an_end ? TOKEN_GOES_ON : TOKEN_IS_LAST;
    }
    span bytes = vocabulary_bytes(r->vocabulary, token);
    buffer_append(&r->turn.tokens, &token, sizeof token);
    if (drawn) {
        constraint_take(&r->constraint, bytes);
    } else if (!is_closing(r)) {
        constraint_free(&r->constraint);
        constraint_init(&r->constraint, &r->request->rules, r->vocabulary, false);
    }
    r->reasoning_tokens += is_thinking(r);
    if (r->watch && is_thinking(r))
        r->in_loop |= loop_watch_add(r->watch, token, bytes);
    r->turn.spells_its_end = !parser_feed(&r->parser, bytes);
    return r->turn.spells_its_end ? TOKEN_IS_LAST : TOKEN_GOES_ON;
}

static token_outcome pick(generation *g, float *logits, const int *history, int length, int *token,
                          error *err)
{
    reply *r = (reply *)g;
    shortage_forget();
    if (r->own_logits)
        memcpy(r->own_logits, logits, (size_t)r->sampler.vocabulary * sizeof *logits);
    close_thinking_if_due(r);
    if (!is_closing(r)) {
        sampler_adjust(&r->sampler, logits, history, length);
        *token = draw(r, logits);
    }
    bool drawn = !is_closing(r);
    if (!drawn)
        *token = token_ids(&r->closing)[r->closed++];
    if (*token == NO_TOKEN)
        error_set(err, "the reply cannot go on in any way that fits its JSON schema");
    token_outcome outcome = *token == NO_TOKEN ? TOKEN_FAILED : take(r, *token, drawn);
    return no_shortage(err) ? outcome : TOKEN_FAILED;
}

static void progressed(generation *g)
{
    const reply_listener *l = &((reply *)g)->listener;
    if (l->progress)
        l->progress(l->context);
}

static void hear_part(void *context, reply_part part, span text)
{
    reply *r = context;
    transcript_add(&r->said, part, text);
    r->listener.part(r->listener.context, part, text);
}

/* Only a turn whose tokens are what the client saw, and no more. */
static void remember(reply *r)
{
    const request *asked = r->request;
    if (asked->reuse_prompt && !asked->raw && asked->conversation.ending == ENDING_NEW_TURN &&
        !r->parser.stopped_by.size && !r->passed_an_end && !r->turn.tokens.failed)
        memory_keep(r->memory, (finished_reply){asked->history, asked->system_text, r->serial, &r->said,
                                                &r->turn, !(r->guards_used & GUARD_THINKING_LOOP)});
}

static void ended(generation *g, const error *failure)
{
    reply *r = (reply *)g;
    bool stopped = g->result.end == END_STOPPED;
    r->turn.leaves_thinking_open = !stopped && is_thinking(r);
    if (failure)
        r->failure = *failure;
    shortage_forget();
    r->failed =
        failure || !parser_finish(&r->parser, stopped, &r->finish, &r->failure) || !no_shortage(&r->failure);
    if (!r->failed)
        remember(r);
    if (r->listener.ended)
        r->listener.ended(r->listener.context);
}

static void add_stop(parser_options *options, json_object *stop)
{
    if (json_text(stop).size)
        options->stops[options->stop_count++] = json_text(stop);
}

static bool prepare_parsing(reply *r, error *err)
{
    const request *asked = r->request;
    const conversation *c = &asked->conversation;
    r->parsing = (parser_options){.thinking = c->ends_thinking,
                                  .loose = !asked->raw && r->memory->format->loose,
                                  .continues = c->ending == ENDING_CONTINUED,
                                  .raw = asked->raw,
                                  .verbatim = asked->rules.document != NO_SCHEMA,
                                  .tools = c->tools};
    add_stop(&r->parsing, asked->stop);
    for (size_t i = 0; i < json_length(asked->stop); i++)
        add_stop(&r->parsing, json_at(asked->stop, i));
    parser_init(&r->parser, &r->parsing, (reply_sink){hear_part, r});
    constraint_init(&r->constraint, &asked->rules, r->vocabulary, c->ends_thinking);
    if (!r->parsing.continues || asked->rules.document == NO_SCHEMA)
        return true;
    return constraint_take(&r->constraint, buffer_span(&c->messages[c->count - 1].content)) ||
           fail(err, "the assistant message to continue does not fit the reply's JSON schema");
}

static bool prepare_closing(reply *r, reply_setting setting, error *err)
{
    buffer text = {0};
    buffer_puts(&text, setting.budget_message ? setting.budget_message : "");
    buffer_puts(&text, r->parsing.loose ? "\n</think>" : "</think>");
    bool ok = tokenizer_encode(setting.tokenizer,
                               &(tokenizer_input){.text = buffer_span(&text), .control_as_text = true},
                               &r->closing, err);
    buffer_free(&text);
    r->watch = r->request->ignore_end ? NULL : calloc(1, sizeof *r->watch);
    return ok && ((r->closing.size && (r->watch || r->request->ignore_end)) || out_of_memory(err));
}

bool reply_open(reply *r, const request *asked, int index, reply_setting setting, reply_listener listener,
                error *err)
{
    int length = token_count(&asked->tokens), room = setting.context - length;
    *r = (reply){
        .generation = {.prompt = {token_ids(&asked->tokens), length, token_ids(&asked->marks),
                                  token_count(&asked->marks)},
                       .max_tokens = asked->max_tokens == NO_LIMIT ? room : min_int(asked->max_tokens, room),
                       .wanted_slot = asked->slot,
                       .reuse = asked->reuse_prompt,
                       .tenant = asked->tenant,
                       .sampling = asked->sampling,
                       .pick = pick,
                       .progressed = progressed,
                       .ended = ended},
        .serial = random_entropy(),
        .guards_used = asked->guards_used,
        .request = asked,
        .vocabulary = tokenizer_vocabulary(setting.tokenizer),
        .memory = setting.memory,
        .listener = listener,
        .turn.opens_thinking = asked->conversation.ends_thinking,
        .closed = NOT_CLOSING};
    sampling own = asked->sampling;
    if (own.seed != SEED_RANDOM && index)
        own.seed = (int64_t)(mix_bits(mix_bits((uint64_t)own.seed) + (uint64_t)index) >> 1);
    if (asked->alternatives != NO_ODDS && !asked->odds_of_draw &&
        !(r->own_logits = calloc((size_t)r->vocabulary->size, sizeof(float))))
        return out_of_memory(err);
    return prepare_parsing(r, err) && (!r->parsing.thinking || prepare_closing(r, setting, err)) &&
           sampler_open(&r->sampler, &own, r->vocabulary->size, err) && no_shortage(err);
}

void reply_close(reply *r)
{
    sampler_close(&r->sampler);
    parser_free(&r->parser);
    constraint_free(&r->constraint);
    transcript_free(&r->said);
    buffer_free(&r->turn.tokens);
    buffer_free(&r->closing);
    free(r->own_logits);
    free(r->watch);
}

const char *finish_reason_name(finish_reason reason)
{
    return reason == FINISH_STOP ? "stop" : reason == FINISH_TOOL_CALLS ? "tool_calls" : "length";
}
