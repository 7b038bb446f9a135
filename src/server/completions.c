/* completions.c - continuing plain text: llama-server's /completion, and OpenAI's /v1/completions.
 *
 * Each is a `protocol` (exchange.h), so it runs on the worker's thread and keeps its state
 * in the exchange. */
#include "server/report.h"

/* A raw reply has no reasoning and no calls, so it is at most one block. */
static span text_of(const choice *c)
{
    return transcript_length(&c->said) ? buffer_span(&transcript_at(&c->said, 0)->text) : span_of("");
}

/* llama-server's form. */

/* The fields that a stream's events and a whole reply share, for the tokens that have not
 * been reported yet. */
static json_object *native_piece(exchange *x, choice *c, span text)
{
    json_object *piece = json_new_object();
    json_put_integer(piece, "index", c->index);
    json_put_text(piece, "content", text);
    json_object *tokens = json_put_array(piece, "tokens");
    for (int i = c->logprobs_sent; x->with_tokens && i < BUFFER_COUNT(&c->logprobs, token_logprobs); i++)
        json_push(tokens, json_new_integer(BUFFER_ITEMS(&c->logprobs, token_logprobs)[i].chosen.token));
    json_put_bool(piece, "stop", c->ended);
    json_put_integer(piece, "id_slot", c->so_far.slot);
    json_put_integer(piece, "tokens_predicted", c->so_far.generated);
    json_put_integer(piece, "tokens_evaluated", token_count(&c->request->tokens));
    json_object *logprobs = report_logprobs(c);
    if (logprobs)
        json_put(piece, "completion_probabilities", logprobs);
    if (c->ended || x->with_timings)
        report_timings(piece, &c->so_far);
    return piece;
}

static const char *stop_type_of(const choice *c)
{
    if (c->reply.parser.stopped_by.size)
        return "word";
    return c->so_far.end == END_STOPPED ? "eos" : "limit";
}

/* A whole reply, or a stream's last event. */
static json_object *native_end(exchange *x, choice *c, span text)
{
    const generation_result *g = &c->so_far;
    int length = g->cached + g->computed + g->generated;
    json_object *last = native_piece(x, c, text);
    json_put_text(last, "model", x->model);
    json_put_string(last, "stop_type", stop_type_of(c));
    json_put_text(last, "stopping_word", c->reply.parser.stopped_by);
    /* The last token that was generated is never evaluated. */
    json_put_integer(last, "tokens_cached", g->generated > 0 ? length - 1 : length);
    json_put_bool(last, "truncated", length == engine_plan(x->service->chat->engine)->capacity.context);
    json_put(last, "generation_settings", report_settings(&c->request->sampling, c->request->max_tokens));
    return last;
}

static json_object *native_whole(exchange *x)
{
    if (x->choice_count == 1)
        return native_end(x, x->choices, text_of(x->choices));
    json_object *all = json_new_array();
    for (int i = 0; i < x->choice_count; i++)
        json_push(all, native_end(x, &x->choices[i], text_of(&x->choices[i])));
    return all;
}

static void native_keep_alive(exchange *x)
{
    for (int i = 0; i < x->choice_count; i++)
        if (!x->choices[i].ended)
            exchange_send(x, native_piece(x, &x->choices[i], span_of("")));
}

static void native_progress(exchange *x, choice *c)
{
    json_object *piece = native_piece(x, c, span_of(""));
    report_progress(piece, c);
    exchange_send(x, piece);
}

static void native_grows(exchange *x, choice *c, const block *b, span text)
{
    (void)b;
    exchange_send(x, native_piece(x, c, text));
}

static void native_ends(exchange *x, choice *c)
{
    exchange_send(x, native_end(x, c, span_of("")));
}

static const protocol NATIVE = {.id_prefix = "cmpl-",
                                .raw = true,
                                .has_choices = true,
                                .whole = native_whole,
                                .keep_alive = native_keep_alive,
                                .progress = native_progress,
                                .block_grows = native_grows,
                                .choice_ends = native_ends};

void route_completion(const service *s, struct evhttp_request *http, json_object *body)
{
    exchange_begin(s, http, body, &NATIVE);
}

/* OpenAI's form. */

/* An object from each alternative's text to its logprob. */
static json_object *tabulate_alternatives(const choice *c, const token_logprobs *logprobs)
{
    json_object *row = json_new_object();
    /* The likeliest goes in last, so that of two tokens with the same text the likelier stays. */
    for (int rank = logprobs->count - 1; rank >= 0; rank--) {
        json_object *text = json_new_text(report_token_text(c, logprobs->likeliest[rank].token));
        json_put_real(row, json_text(text).data, logprobs->likeliest[rank].logit);
        json_object_put(text);
    }
    return json_flatten(row);
}

/* The logprobs that have not been reported yet: OpenAI's three parallel lists, and "content" as llama-server
 * gives it. NULL if the request wants none. */
static json_object *tabulate(choice *c)
{
    int first = c->logprobs_sent;
    json_object *content = report_logprobs(c);
    if (!content)
        return NULL;
    json_object *table = json_new_object();
    json_object *tokens = json_put_array(table, "tokens");
    json_object *values = json_put_array(table, "token_logprobs");
    json_object *rows = json_put_array(table, "top_logprobs");
    bool has_logprobs = !c->request->logprobs_of_draw;
    for (int i = first; i < c->logprobs_sent; i++) {
        const token_logprobs *logprobs = &BUFFER_ITEMS(&c->logprobs, token_logprobs)[i];
        json_push(tokens, json_new_text(report_token_text(c, logprobs->chosen.token)));
        json_push(values, has_logprobs ? json_new_real(logprobs->chosen.logit) : NULL);
        json_push(rows, has_logprobs ? tabulate_alternatives(c, logprobs) : json_new_object());
    }
    json_put(table, "content", content);
    return table;
}

static json_object *add_text(json_object *envelope, choice *c, span text)
{
    json_object *entry = report_choice(envelope, c, c->ended ? finish_reason_name(c->reply.finish) : NULL);
    json_put_text(entry, "text", text);
    json_put(entry, "logprobs", tabulate(c));
    if (c->exchange->with_timings)
        report_timings(envelope, &c->so_far);
    return envelope;
}

static json_object *new_chunk(exchange *x, choice *c, span text)
{
    return add_text(report_envelope(x, "text_completion"), c, text);
}

static json_object *whole(exchange *x)
{
    json_object *all = report_envelope(x, "text_completion");
    for (int i = 0; i < x->choice_count; i++)
        add_text(all, &x->choices[i], text_of(&x->choices[i]));
    report_usage(all, x);
    report_outcome(all, x);
    return all;
}

/* A client that asks for usage gets a chunk without choices: it accepts those, and may be timing the first
 * that has one. */
static void keep_alive(exchange *x)
{
    if (x->with_usage) {
        exchange_send(x, report_envelope(x, "text_completion"));
        return;
    }
    for (int i = 0; i < x->choice_count; i++)
        if (!x->choices[i].ended)
            exchange_send(x, new_chunk(x, &x->choices[i], span_of("")));
}

static void send_progress(exchange *x, choice *c)
{
    json_object *chunk = new_chunk(x, c, span_of(""));
    report_progress(chunk, c);
    exchange_send(x, chunk);
}

static void grows(exchange *x, choice *c, const block *b, span text)
{
    (void)b;
    exchange_send(x, new_chunk(x, c, text));
}

static void ends(exchange *x, choice *c)
{
    report_last_chunk(x, new_chunk(x, c, span_of("")));
}

static const protocol OPENAI = {.id_prefix = "cmpl-",
                                .raw = true,
                                .has_choices = true,
                                .whole = whole,
                                .keep_alive = keep_alive,
                                .progress = send_progress,
                                .block_grows = grows,
                                .choice_ends = ends};

void route_completions(const service *s, struct evhttp_request *http, json_object *body)
{
    if (json_object_get_boolean(json_get(body, "echo")) || json_text(json_get(body, "suffix")).size)
        http_send_error(http, HTTP_BADREQUEST, "'echo' and 'suffix' are not supported");
    else
        exchange_begin(s, http, body, &OPENAI);
}
