/* messages.c - Anthropic's Messages replies, whole and streamed.
 *
 * A `protocol` (exchange.h), so it runs on the worker's thread and keeps its state in the exchange. There is
 * always one choice. A stream is message_start; for each block a start, deltas and a stop; and then
 * message_delta and message_stop. */
#include "server/report.h"

/* Clients need a signature on each thinking block, and send it back unread. */
#define SIGNATURE "lagoon"

/* Anthropic's form has none of llama-server's fields. */
static json_object *overflow(exchange *x, json_object *usual)
{
    (void)x;
    return usual;
}

/* Unlike OpenAI's count, input_tokens leaves out the cached ones. */
static void put_usage(json_object *into, const choice *c)
{
    json_object *usage = json_put_object(into, "usage");
    json_put_integer(usage, "input_tokens", token_count(&c->request->tokens) - c->so_far.cached);
    json_put_integer(usage, "cache_creation_input_tokens", 0);
    json_put_integer(usage, "cache_read_input_tokens", c->so_far.cached);
    json_put_integer(usage, "output_tokens", c->so_far.generated);
    if (c->ended)
        json_put_integer(json_put_object(usage, "output_tokens_details"), "thinking_tokens",
                         c->reply.reasoning_tokens);
}

static const char *stop_reason_of(const choice *c)
{
    if (c->reply.finish == FINISH_LENGTH)
        return "max_tokens";
    if (c->reply.finish == FINISH_TOOL_CALLS)
        return "tool_use";
    return c->reply.parser.stopped_by.size ? "stop_sequence" : "end_turn";
}

/* Both fields are null until the choice has ended. */
static void put_stop(json_object *into, const choice *c)
{
    span word = c->ended ? c->reply.parser.stopped_by : span_of("");
    json_put(into, "stop_reason", c->ended ? json_new_string(stop_reason_of(c)) : NULL);
    json_put(into, "stop_sequence", word.size ? json_new_text(word) : NULL);
}

/* A call that is cut off has an empty input. */
static json_object *describe_call(const choice *c, const block *b, span arguments)
{
    json_object *described = typed_object("tool_use");
    json_put_string(described, "id", call_id_of("toolu_", c->reply.serial, b->call).text);
    json_put_text(described, "name", buffer_span(&b->name));
    /* It is parsed only to see whether it is whole. It goes out as written, so that no number is rounded. */
    json_object *parsed;
    bool is_whole = json_parse(arguments, &parsed, &(error){0});
    json_object_put(parsed);
    json_put(described, "input", is_whole ? json_new_written(arguments) : json_new_object());
    return described;
}

/* Unless `filled`, the block is empty, as a stream starts it. */
static json_object *describe_block(const choice *c, const block *b, bool filled)
{
    span text = filled ? buffer_span(&b->text) : span_of("");
    if (b->kind == REPLY_CALL)
        return describe_call(c, b, text);
    const char *type = b->kind == REPLY_REASONING ? "thinking" : "text";
    json_object *described = typed_object(type);
    json_put_text(described, type, text);
    if (b->kind == REPLY_REASONING)
        json_put_string(described, "signature", filled ? SIGNATURE : "");
    return described;
}

static json_object *describe_message(exchange *x)
{
    const choice *c = x->choices;
    json_object *described = typed_object("message");
    json_put_string(described, "id", x->id);
    json_put_string(described, "role", "assistant");
    json_put_text(described, "model", x->model);
    json_object *content = json_put_array(described, "content");
    for (int i = 0; i < transcript_length(&c->said); i++)
        json_push(content, describe_block(c, transcript_at(&c->said, i), true));
    put_stop(described, c);
    put_usage(described, c);
    if (c->ended)
        report_outcome(described, x);
    return described;
}

static void open_stream(exchange *x)
{
    json_object *event = typed_object("message_start");
    json_put(event, "message", describe_message(x));
    exchange_send(x, event);
}

static void keep_alive(exchange *x)
{
    exchange_send(x, typed_object("ping"));
}

/* Sends an event about the last block. Takes ownership of `value`, which is NULL if there is no `key`. */
static void send_about_block(exchange *x, const char *type, const char *key, json_object *value)
{
    json_object *event = typed_object(type);
    json_put_integer(event, "index", transcript_length(&x->choices->said) - 1);
    if (key)
        json_put(event, key, value);
    exchange_send(x, event);
}

static void send_delta(exchange *x, const char *type, const char *key, span text)
{
    json_object *delta = typed_object(type);
    json_put_text(delta, key, text);
    send_about_block(x, "content_block_delta", "delta", delta);
}

static void block_begins(exchange *x, choice *c, const block *b)
{
    send_about_block(x, "content_block_start", "content_block", describe_block(c, b, false));
}

static void block_grows(exchange *x, choice *c, const block *b, span text)
{
    (void)c;
    if (b->kind == REPLY_CALL)
        send_delta(x, "input_json_delta", "partial_json", text);
    else if (b->kind == REPLY_REASONING)
        send_delta(x, "thinking_delta", "thinking", text);
    else
        send_delta(x, "text_delta", "text", text);
}

static void block_ends(exchange *x, choice *c, const block *b)
{
    (void)c;
    if (b->kind == REPLY_REASONING)
        send_delta(x, "signature_delta", "signature", span_of(SIGNATURE));
    send_about_block(x, "content_block_stop", NULL, NULL);
}

static void close_stream(exchange *x)
{
    json_object *event = typed_object("message_delta");
    put_stop(json_put_object(event, "delta"), x->choices);
    put_usage(event, x->choices);
    report_outcome(event, x);
    exchange_send(x, event);
    exchange_send(x, typed_object("message_stop"));
}

static const protocol MESSAGES = {.id_prefix = "msg_",
                                  .names_events = true,
                                  .read = read_messages_request,
                                  .overflow = overflow,
                                  .whole = describe_message,
                                  .open = open_stream,
                                  .keep_alive = keep_alive,
                                  .block_begins = block_begins,
                                  .block_grows = block_grows,
                                  .block_ends = block_ends,
                                  .close = close_stream};

void route_messages(const service *s, struct evhttp_request *http, json_object *body)
{
    exchange_begin(s, http, body, &MESSAGES);
}

void route_messages_count_tokens(const service *s, struct evhttp_request *http, json_object *body)
{
    exchange_count_tokens(s, http, body, &MESSAGES);
}
