/* reply.c - sets a reply up, and winds it up once its generation has ended. picking.c has all between. */
#include "chat/reply.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/picking.h"

#include <assert.h>

static void progressed(generation *g)
{
    const reply_listener *l = &((reply *)g)->listener;
    if (l->progress)
        l->progress(l->context);
}

/* Takes the start of a second call, which the client never saw, off the turn's tokens. False if that call
 * does not begin at a token's boundary. */
static bool trim_second_call(reply *r)
{
    span text = span_from(buffer_span(&r->parser.text), r->parser.call_end);
    size_t surplus = span_trim_left(text).size;
    if (!span_starts_with(span_trim_left(text), span_of(TAG_CALL)))
        return false;
    while (surplus && r->turn.tokens.size) {
        int last = token_ids(&r->turn.tokens)[token_count(&r->turn.tokens) - 1];
        size_t size = vocabulary_bytes(r->vocabulary, last).size;
        if (size > surplus)
            return false;
        surplus -= size;
        buffer_truncate(&r->turn.tokens, r->turn.tokens.size - sizeof(int));
    }
    return true;
}

/* Keeps the turn for when it comes back in a history, but only if its tokens say what the client saw and
 * no more. */
static void remember(reply *r)
{
    const request *asked = r->request;
    const parser *p = &r->parser;
    bool is_as_seen = p->end != ENDED_BY_STOP && !p->dropped_calls && !r->withheld_calls &&
                      !r->passed_an_end && (p->end != ENDED_BY_SECOND_CALL || trim_second_call(r));
    r->turn.spells_its_end = p->end == ENDED_BY_TAG;
    if (asked->reuse_prompt && !asked->raw && asked->conversation.ending == ENDING_NEW_TURN && is_as_seen &&
        !r->turn.tokens.failed)
        memory_keep(r->memory, (finished_reply){&asked->names, &asked->conversation.tools, r->serial,
                                                &r->said, &r->turn, !(r->guards_used & GUARD_THINKING_LOOP)});
}

/* `stopped` says that the turn came to its own end, and was not cut by a limit, a guard or cancellation. */
static void finish(reply *r, bool stopped)
{
    r->finish = parser_finish(&r->parser, stopped);
    picking_release_calls(r);
    if (!stopped)
        r->finish = FINISH_LENGTH;
    else if (r->finish == FINISH_TOOL_CALLS && r->said.calls == 0)
        r->finish = FINISH_STOP;
    if (r->parser.dropped_calls)
        r->guards_used |= GUARD_UNWANTED_CALL;
    if (r->parser.end == ENDED_BY_SCHEMA)
        r->guards_used |= GUARD_SCHEMA;
}

static void ended(generation *g, const error *failure)
{
    reply *r = (reply *)g;
    bool stopped = g->result.end == END_STOPPED && !r->is_cut;
    r->turn.leaves_thinking_open = !stopped && parser_is_thinking(&r->parser);
    shortage_forget();
    if (failure)
        r->failure = *failure;
    else
        finish(r, stopped);
    r->failed = failure || !no_shortage(&r->failure);
    if (!r->failed)
        remember(r);
    if (r->listener.ended)
        r->listener.ended(r->listener.context);
}

static void add_stop(parser_options *options, json_object *stop)
{
    if (!json_text(stop).size)
        return;
    assert(options->stop_count < PARSER_MAX_STOPS); /* read_stop refuses more */
    options->stops[options->stop_count++] = json_text(stop);
}

static bool prepare_parsing(reply *r, const token_order *order, error *err)
{
    const request *asked = r->request;
    const conversation *c = &asked->conversation;
    const message *last = c->ending == ENDING_CONTINUED ? &c->messages[c->count - 1] : NULL;
    span before = span_of("");
    if (last)
        before = buffer_span(c->ends_thinking ? &last->reasoning : &last->content);
    r->parsing = (parser_options){.rules = &asked->rules,
                                  .thinking = c->ends_thinking,
                                  .loose = !asked->raw && r->memory->format->loose,
                                  .raw = asked->raw,
                                  .before = before};
    add_stop(&r->parsing, asked->stop);
    for (size_t i = 0; i < json_length(asked->stop); i++)
        add_stop(&r->parsing, json_at(asked->stop, i));
    parser_init(&r->parser, &r->parsing, (reply_sink){picking_hear, r});
    /* The start of a document to continue goes through the constraint, as if it had been drawn. */
    bool continues_document = last && !c->ends_thinking && asked->rules.document != NO_SCHEMA;
    constraint_init(&r->constraint, &asked->rules, order, r->parsing.loose, c->ends_thinking,
                    continues_document ? span_of("") : r->parsing.before);
    return !continues_document || constraint_take(&r->constraint, r->parsing.before) ||
           fail(err, "the assistant message to continue does not fit the reply's JSON schema");
}

static bool prepare_watches(reply *r, error *err)
{
    if (r->request->ignore_end || !(r->request->guards & (GUARD_REPETITION | GUARD_THINKING_LOOP)))
        return true;
    r->repetition = calloc(1, sizeof *r->repetition);
    r->watch = r->parsing.thinking ? calloc(1, sizeof *r->watch) : NULL;
    return (r->repetition && (r->watch || !r->parsing.thinking)) || out_of_memory(err);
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
    return ok && (r->closing.size || out_of_memory(err));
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
                       .pick = picking_pick,
                       .progressed = progressed,
                       .ended = ended},
        .serial = random_entropy(),
        .guards_used = asked->guards_used,
        .request = asked,
        .tokenizer = setting.tokenizer,
        .vocabulary = tokenizer_vocabulary(setting.tokenizer),
        .memory = setting.memory,
        .listener = listener,
        .turn.opens_thinking = asked->conversation.ends_thinking};
    sampling own = asked->sampling;
    if (!seed_is_random(own.seed) && index) /* the shift keeps the new seed from being negative */
        own.seed = (int64_t)(mix_bits(mix_bits((uint64_t)own.seed) + (uint64_t)index) >> 1);
    if (asked->alternatives != NO_LOGPROBS && !asked->logprobs_of_draw) {
        r->own_logits = calloc((size_t)r->vocabulary->size, sizeof(float));
        if (!r->own_logits)
            return out_of_memory(err);
    }
    return prepare_parsing(r, setting.token_order, err) && prepare_watches(r, err) &&
           (!r->parsing.thinking || prepare_closing(r, setting, err)) &&
           sampler_open(&r->sampler, &own, r->vocabulary->size, err) && no_shortage(err);
}

void reply_close(reply *r)
{
    sampler_close(&r->sampler);
    parser_free(&r->parser);
    constraint_free(&r->constraint);
    transcript_free(&r->said);
    buffer_free(&r->turn.tokens);
    buffer_free(&r->picked);
    buffer_free(&r->closing);
    buffer_free(&r->aside);
    transcript_free(&r->withheld);
    if (r->repetition)
        repetition_reset(r->repetition);
    free(r->repetition);
    free(r->own_logits);
    free(r->watch);
}

const char *finish_reason_name(finish_reason reason)
{
    static const char *const NAMES[] = {
        [FINISH_STOP] = "stop", [FINISH_TOOL_CALLS] = "tool_calls", [FINISH_LENGTH] = "length"};
    return NAMES[reason];
}
