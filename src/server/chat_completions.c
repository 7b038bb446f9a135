/* chat_completions.c - OpenAI's Chat Completions, whole and streamed, with llama-server's additions.
 *
 * A `protocol` (exchange.h), so it runs on the worker's thread and keeps its state in the exchange. A stream
 * is a series of chunks, each with one choice's delta: the role, reasoning, content, a piece of a call, or
 * nothing but the finish reason. */
#include "server/report.h"

static void put_logprobs(json_object *entry, choice *c)
{
    json_object *logprobs = report_logprobs(c);
    if (json_length(logprobs))
        json_put(json_put_object(entry, "logprobs"), "content", logprobs);
    else
        json_object_put(logprobs);
}

/* Returns a chunk with one choice, and sets *delta to that choice's empty delta. */
static json_object *empty_chunk(exchange *x, choice *c, const char *finish, json_object **delta)
{
    json_object *chunk = report_envelope(x, "chat.completion.chunk");
    *delta = json_put_object(report_choice(chunk, c, finish), "delta");
    if (x->with_timings)
        report_timings(chunk, &c->so_far);
    return chunk;
}

/* The same, for output of the model's, with any logprobs that are due. It sends the role just
 * before a choice's first such chunk and no sooner, since benchmarks take the role's arrival for
 * the end of the prefill. */
static json_object *new_chunk(exchange *x, choice *c, const char *finish, json_object **delta)
{
    if (!c->has_begun) {
        json_object *opening = empty_chunk(x, c, NULL, delta);
        json_put_string(*delta, "role", "assistant");
        json_put(*delta, "content", NULL);
        exchange_send(x, opening);
        c->has_begun = true;
    }
    json_object *chunk = empty_chunk(x, c, finish, delta);
    put_logprobs(json_at(json_get(chunk, "choices"), 0), c);
    return chunk;
}

static void describe_call(json_object *call, const choice *c, const block *b, span arguments)
{
    json_put_string(call, "id", call_id_of("call_", c->reply.serial, b->call).text);
    json_put_string(call, "type", "function");
    json_object *function = json_put_object(call, "function");
    json_put_text(function, "name", buffer_span(&b->name));
    json_put_text(function, "arguments", arguments);
}

/* Adds the entry of this call to a delta, and returns it. */
static json_object *call_in(json_object *delta, const block *b)
{
    json_object *call = json_push_object(json_put_array(delta, "tool_calls"));
    json_put_integer(call, "index", b->call);
    return call;
}

/* Sends an empty delta for the first choice that has not ended. Before its first token, a client that
 * asks for usage gets a chunk without choices instead: it accepts those, and may be timing the first
 * that has one. */
static void keep_alive(exchange *x)
{
    choice *c = x->choices;
    while (c->ended && c + 1 < x->choices + x->choice_count)
        c++;
    if (!c->has_begun && x->with_usage)
        exchange_send(x, report_envelope(x, "chat.completion.chunk"));
    else if (!c->ended)
        exchange_send(x, empty_chunk(x, c, NULL, &(json_object *){NULL}));
}

static void send_progress(exchange *x, choice *c)
{
    json_object *chunk = empty_chunk(x, c, NULL, &(json_object *){NULL});
    report_progress(chunk, c);
    exchange_send(x, chunk);
}

/* Where reasoning goes into the content, it stands between tags. */
static void send_tag(exchange *x, choice *c, const block *b, const char *tag)
{
    if (b->kind != REPLY_REASONING || c->request->reasoning_place == REASONING_APART)
        return;
    json_object *delta;
    json_object *chunk = new_chunk(x, c, NULL, &delta);
    json_put_string(delta, "content", tag);
    exchange_send(x, chunk);
}

static void block_begins(exchange *x, choice *c, const block *b)
{
    send_tag(x, c, b, "<think>");
    if (b->kind != REPLY_CALL)
        return;
    json_object *delta;
    json_object *chunk = new_chunk(x, c, NULL, &delta);
    describe_call(call_in(delta, b), c, b, span_of(""));
    exchange_send(x, chunk);
}

static void block_grows(exchange *x, choice *c, const block *b, span text)
{
    reasoning_place place = c->request->reasoning_place;
    json_object *delta;
    json_object *chunk = new_chunk(x, c, NULL, &delta);
    if (b->kind == REPLY_CALL)
        json_put_text(json_put_object(call_in(delta, b), "function"), "arguments", text);
    if (b->kind == REPLY_CONTENT || (b->kind == REPLY_REASONING && place != REASONING_APART))
        json_put_text(delta, "content", text);
    if (b->kind == REPLY_REASONING && place != REASONING_IN_CONTENT)
        json_put_text(delta, "reasoning_content", text);
    exchange_send(x, chunk);
}

static void block_ends(exchange *x, choice *c, const block *b)
{
    send_tag(x, c, b, "</think>");
}

static void choice_ends(exchange *x, choice *c)
{
    report_last_chunk(x, new_chunk(x, c, finish_reason_name(c->reply.finish), &(json_object *){NULL}));
}

static void describe_message(json_object *said, const choice *c)
{
    reasoning_place place = c->request->reasoning_place;
    buffer reasoning = {0}, content = {0};
    transcript_join(&c->said, REPLY_REASONING, &reasoning);
    if (reasoning.size && place != REASONING_APART) {
        buffer_puts(&content, "<think>");
        buffer_add(&content, buffer_span(&reasoning));
        buffer_puts(&content, "</think>");
    }
    transcript_join(&c->said, REPLY_CONTENT, &content);
    json_put_string(said, "role", "assistant");
    json_put_text(said, "content", buffer_span(&content));
    if (reasoning.size && place != REASONING_IN_CONTENT)
        json_put_text(said, "reasoning_content", buffer_span(&reasoning));
    json_object *calls = c->said.calls ? json_put_array(said, "tool_calls") : NULL;
    for (int i = 0; i < transcript_length(&c->said); i++) {
        const block *b = transcript_at(&c->said, i);
        if (b->kind == REPLY_CALL)
            describe_call(json_push_object(calls), c, b, buffer_span(&b->text));
    }
    buffer_free(&reasoning);
    buffer_free(&content);
}

static json_object *whole(exchange *x)
{
    json_object *all = report_envelope(x, "chat.completion");
    for (choice *c = x->choices; c < x->choices + x->choice_count; c++) {
        json_object *entry = report_choice(all, c, finish_reason_name(c->reply.finish));
        describe_message(json_put_object(entry, "message"), c);
        put_logprobs(entry, c);
    }
    report_usage(all, x);
    report_outcome(all, x);
    return all;
}

static const protocol CHAT = {.id_prefix = "chatcmpl-",
                              .has_choices = true,
                              .read = read_chat_request,
                              .whole = whole,
                              .keep_alive = keep_alive,
                              .progress = send_progress,
                              .block_begins = block_begins,
                              .block_grows = block_grows,
                              .block_ends = block_ends,
                              .choice_ends = choice_ends};

void route_chat_completions(const service *s, struct evhttp_request *http, json_object *body)
{
    exchange_begin(s, http, body, &CHAT);
}

void route_chat_input_tokens(const service *s, struct evhttp_request *http, json_object *body)
{
    exchange_count_tokens(s, http, body, &CHAT);
}

void route_apply_template(const service *s, struct evhttp_request *http, json_object *body)
{
    request r;
    if (!exchange_inspect(s, http, body, &CHAT, &r))
        return;
    http_send_field(http, "prompt", json_new_text(buffer_span(&r.prompt.text)));
    request_free(&r);
}
