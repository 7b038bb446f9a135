/* picking.c - one token of a reply, from the logits to the parser.
 *
 *   close_thinking_if_due   a guard may begin to force the tokens that close the reasoning
 *   draw                    unless tokens are forced, the sampler draws one that is allowed
 *   outlasts_turn           if that would end the turn, a guard may make the model go on instead
 *   take                    the token goes to the listener, the constraint, the parser and the watches */
#include "chat/picking.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/tool_loop.h"

#include <assert.h>

#define LEAST_WORDS 16 /* tokens; an aside is not given unless it leaves this many for the answer */

static bool is_thinking(const reply *r)
{
    return parser_is_thinking(&r->parser);
}

/* Returns whether the guard is both on and `due`, and if so notes it as used. */
static bool steps_in(reply *r, reply_guard guard, bool due)
{
    if (!due || !(r->request->guards & guard))
        return false;
    r->guards_used |= guard;
    return true;
}

/* The next tokens are these, from the index `first` on, in place of draws. */
static void force(reply *r, const buffer *tokens, int first)
{
    assert(first >= 0 && first < token_count(tokens));
    r->forced = tokens;
    r->forced_at = first;
}

/* For a model that is done with thinking, and has only left out the tag. */
static void force_think_tag(reply *r)
{
    force(r, &r->closing, token_count(&r->closing) - 1);
}

static void close_thinking_if_due(reply *r)
{
    const generation *g = &r->generation;
    int spent = g->result.generated - 1; /* `generated` already counts the token that is being picked */
    int budget = r->request->thinking_budget;
    int left = g->max_tokens - spent - token_count(&r->closing);
    /* While there is room, it does not break into a character, or follow a tag whose meaning is
     * not settled. */
    if (r->forced || !is_thinking(r) || (parser_is_undecided(&r->parser) && left > 0))
        return;
    if (steps_in(r, GUARD_THINKING_BUDGET, budget != NO_LIMIT && spent >= budget) ||
        steps_in(r, GUARD_ANSWER_ROOM, left <= guard_answer_room(g->max_tokens)) ||
        steps_in(r, GUARD_THINKING_LOOP, r->in_loop))
        force(r, &r->closing, 0);
}

/* What the client hears. */

static void tell(reply *r, reply_part part, span text)
{
    if (text.size == 0)
        return;
    transcript_add(&r->said, part, text);
    r->listener.part(r->listener.context, part, text);
}

void picking_hear(void *context, reply_part part, span text)
{
    reply *r = context;
    if (r->request->rules.repeated.size && (part == REPLY_CALL || transcript_length(&r->withheld)))
        transcript_add(&r->withheld, part, text);
    else
        tell(r, part, text);
}

bool picking_release_calls(reply *r)
{
    bool repeats = r->withheld.calls > 0;
    for (int i = 0; i < transcript_length(&r->withheld); i++) {
        const block *b = transcript_at(&r->withheld, i);
        if (b->kind == REPLY_CALL)
            repeats = repeats &&
                      tool_loop_has_call(&r->request->rules, buffer_span(&b->name), buffer_span(&b->text));
    }
    for (int i = 0; i < transcript_length(&r->withheld); i++) {
        const block *b = transcript_at(&r->withheld, i);
        if (b->kind != REPLY_CALL) {
            tell(r, b->kind, buffer_span(&b->text));
        } else if (!repeats) {
            tell(r, REPLY_CALL, buffer_span(&b->name));
            tell(r, REPLY_ARGUMENTS, buffer_span(&b->text));
        }
    }
    transcript_free(&r->withheld);
    r->withheld = (transcript){0};
    r->withheld_calls |= repeats;
    return repeats;
}

/* The end of the model's turn, which a guard may not accept. */

static void resume_answer(reply *r)
{
    parser_resume(&r->parser);
    constraint_restart(&r->constraint);
}

/* The model has ended its turn with a call that we do not return. It gets a result that says so, as it would
 * from an agent, and a new turn, in which it cannot call. To the client that is all one reply. False if there
 * is no room or no memory for it. */
static bool ask_for_words(reply *r, const char *reason, bool has_text, error *err)
{
    const char *gap = r->parsing.loose ? "\n" : "";
    buffer text = {0};
    buffer_printf(&text,
                  "%s\n<tool_response>%s[Not run: %s. Answer the user in words.]%s</tool_response>\n" TAG_TURN
                  "%s" TAG_END_THINK,
                  r->parser.end == ENDED_BY_TAG ? "" : TAG_END_TURN, gap, reason, gap, gap);
    bool ok = tokenizer_encode(r->tokenizer, &(tokenizer_input){.text = buffer_span(&text)}, &r->aside, err);
    buffer_free(&text);
    const generation *g = &r->generation;
    if (!ok || !r->aside.size || g->max_tokens - g->result.generated < token_count(&r->aside) + LEAST_WORDS)
        return false;
    tell(r, REPLY_CONTENT, span_of(has_text ? "\n\n" : ""));
    force(r, &r->aside, 0);
    r->owes_words = r->owes_answer = true;
    resume_answer(r);
    return true;
}

/* For when the model ends its turn. Finishes the parser, and returns whether a guard makes the reply go on
 * all the same: because its calls only repeat a tool loop, or because it has no answer. */
static bool outlasts_turn(reply *r, error *err)
{
    const parser *p = &r->parser;
    bool is_whole = parser_finish(&r->parser, true) != FINISH_LENGTH;
    bool repeats = picking_release_calls(r);
    bool has_text = !is_thinking(r) && p->has_text;
    if (!is_whole || r->said.calls || r->owes_words || p->end == ENDED_BY_STOP)
        return false;
    if (repeats)
        return ask_for_words(r, "this call has given the same result many times", has_text, err);
    if (p->end != ENDED_BY_MODEL && !p->dropped_calls)
        return false;
    if (!steps_in(r, GUARD_EMPTY_ANSWER, !has_text))
        return false;
    if (p->dropped_calls)
        return ask_for_words(r, "this tool cannot be called now", false, err);
    if (is_thinking(r)) {
        force_think_tag(r);
    } else {
        r->owes_answer = true;
        resume_answer(r);
    }
    return true;
}

/* Drawing. */

/* Whether these bytes have the start of one of a call's tags, or complete one that the reply ends with. */
static bool spells_call_tag(const reply *r, span bytes)
{
    static const char *const STARTS[] = {"<tool_call", "</tool_call", "<arg_", "</arg_"};
    span text = buffer_span(&r->parser.text);
    for (int i = 0; i < COUNT_OF(STARTS); i++) {
        span start = span_of(STARTS[i]);
        size_t begun = span_partial_match(text, start);
        if (span_find(bytes, start) != SPAN_NOT_FOUND ||
            (begun && span_starts_with(bytes, span_from(start, begun))))
            return true;
    }
    return false;
}

/* Whether the token would open a call where none may be made. Where the reply is a document, its constraint
 * sees to this. */
static bool is_barred_call(const reply *r, int token)
{
    return r->request->rules.bars_calls && r->request->rules.document == NO_SCHEMA &&
           parser_would_open_call(&r->parser, vocabulary_bytes(r->vocabulary, token));
}

static bool guards_allow(void *context, int token)
{
    const reply *r = context;
    span bytes = vocabulary_bytes(r->vocabulary, token);
    if (r->owes_answer && parser_has_no_answer(&r->parser) &&
        (vocabulary_ends_turn(r->vocabulary, token) || span_trim(bytes).size == 0))
        return false;
    return r->owes_words ? !spells_call_tag(r, bytes) : !is_barred_call(r, token);
}

/* Most draws are allowed, so the filters run only after one that is not. NO_TOKEN if tokens are now forced,
 * or if the reply is cut because none is allowed. */
static int draw(reply *r, const float *logits)
{
    int token = sampler_draw(&r->sampler, logits, NULL);
    if (guards_allow(r, token) && constraint_allows(&r->constraint, token))
        return token;
    if (is_barred_call(r, token))
        r->guards_used |= GUARD_UNWANTED_CALL;
    if (is_thinking(r) && vocabulary_ends_turn(r->vocabulary, token)) {
        force_think_tag(r);
        return NO_TOKEN;
    }
    token = constraint_draw(&r->constraint, &r->sampler, logits, &(token_filter){guards_allow, r});
    r->is_cut = token == NO_TOKEN;
    if (r->is_cut)
        r->guards_used |= GUARD_SCHEMA;
    return token;
}

static void report_token(reply *r, int token, bool drawn)
{
    int wanted = r->request->alternatives;
    token_logprobs logprobs = {.chosen = {token, 0}};
    if (r->own_logits)
        logprobs_of_logits(&logprobs, r->own_logits, r->sampler.vocabulary, token, wanted);
    else if (wanted != NO_LOGPROBS && drawn)
        logprobs_of_draw(&logprobs, &r->sampler, token, wanted);
    buffer_append(&r->picked, &token, sizeof token);
    if (r->listener.token)
        r->listener.token(r->listener.context, &logprobs);
}

/* Repetition in the reasoning only gets that closed; in the answer it cuts the reply. The answer is watched
 * afresh, since it may well repeat the reasoning. */
static void watch_for_repetition(reply *r, int token, span bytes, bool was_thinking)
{
    if (!r->repetition)
        return;
    bool is_endless = repetition_add(r->repetition, token, bytes);
    if (was_thinking)
        r->in_loop |= loop_watch_add(r->watch, token, bytes) || is_endless;
    else
        r->is_cut = steps_in(r, GUARD_REPETITION, is_endless);
    if (was_thinking && !is_thinking(r))
        repetition_reset(r->repetition);
}

/* Makes a token part of the turn. Unless it was `drawn`, it is one of `closing`. */
static token_outcome take(reply *r, int token, bool drawn, error *err)
{
    span bytes = vocabulary_bytes(r->vocabulary, token);
    bool was_thinking = is_thinking(r);
    bool ends_thinking = !drawn && !r->forced; /* it is the last of `closing` */
    report_token(r, token, drawn);
    buffer_append(&r->turn.tokens, &token, sizeof token);
    if (was_thinking)
        r->reasoning_tokens++;
    if (ends_thinking) {
        /* The parser is not fed this </think>, since it could take it for a quotation. */
        parser_finish(&r->parser, false);
        r->is_cut = r->parser.calls > 0;
        if (!r->is_cut)
            resume_answer(r);
    } else {
        constraint_take(&r->constraint, bytes);
        if (!parser_feed(&r->parser, bytes)) {
            bool ends_turn = r->parser.end == ENDED_BY_TAG || r->parser.end == ENDED_BY_SECOND_CALL;
            return ends_turn && outlasts_turn(r, err) ? TOKEN_GOES_ON : TOKEN_IS_LAST;
        }
    }
    if (!r->is_cut)
        watch_for_repetition(r, token, bytes, was_thinking);
    return r->is_cut ? TOKEN_IS_LAST : TOKEN_GOES_ON;
}

static token_outcome take_forced(reply *r, int *token, error *err)
{
    const buffer *source = r->forced;
    *token = token_ids(source)[r->forced_at];
    r->forced_at++;
    if (r->forced_at == token_count(source))
        r->forced = NULL;
    if (source != &r->aside)
        return take(r, *token, false, err);
    buffer_append(&r->picked, token, sizeof *token);
    return TOKEN_GOES_ON;
}

static token_outcome choose(reply *r, const float *logits, int *token, error *err)
{
    /* It draws again only when a guard has not accepted the end of the turn. */
    while (!r->forced) {
        *token = draw(r, logits);
        if (*token == NO_TOKEN)
            break;
        if (!vocabulary_ends_turn(r->vocabulary, *token))
            return take(r, *token, true, err);
        r->passed_an_end = r->request->ignore_end;
        if (r->passed_an_end || !outlasts_turn(r, err)) {
            report_token(r, *token, true);
            return r->passed_an_end ? TOKEN_GOES_ON : TOKEN_IS_LAST;
        }
    }
    if (r->forced)
        return take_forced(r, token, err);
    *token = 0; /* the reply is cut; the scheduler wants a token, but never evaluates the last */
    return TOKEN_IS_LAST;
}

token_outcome picking_pick(generation *g, float *logits, const int *history, int length, int *token,
                           error *err)
{
    reply *r = (reply *)g;
    shortage_forget();
    if (r->own_logits)
        memcpy(r->own_logits, logits, (size_t)r->sampler.vocabulary * sizeof *logits);
    close_thinking_if_due(r);
    if (!r->forced)
        sampler_adjust(&r->sampler, logits, history, length, r->vocabulary);
    token_outcome outcome = choose(r, logits, token, err);
    return no_shortage(err) ? outcome : TOKEN_FAILED;
}
