/* responses.c - OpenAI's Responses replies, whole and streamed.
 *
 * A `protocol` (exchange.h), so it runs on the worker's thread and keeps its state in the exchange. There is
 * always one choice, and each of its blocks is an output item (responses_items.h). A stream announces an
 * item, sends its deltas and then repeats it whole; its last event repeats the whole response. */
#include "server/report.h"
#include "server/responses_items.h"

/* Whether the request asks for a summary of the conversation. The reply's blocks then make one item together,
 * which is sent at the end. */
static bool is_summary(const exchange *x)
{
    return x->choices->request->wants_summary;
}

/* With no output and no usage yet. */
static json_object *describe_response(const exchange *x, const char *status)
{
    json_object *response = json_new_object();
    json_put_string(response, "id", x->id);
    json_put_string(response, "object", "response");
    json_put_integer(response, "created_at", x->created);
    json_put_string(response, "status", status);
    json_put_text(response, "model", x->model);
    json_put(response, "error", NULL);
    json_put(response, "incomplete_details", NULL);
    json_put_array(response, "output");
    json_put_bool(response, "parallel_tool_calls", !x->choices->request->rules.one_call);
    json_put_string(response, "tool_choice", "auto");
    json_share(response, "tool_choice", x->body, "tool_choice");
    json_put_array(response, "tools");
    json_put_bool(response, "store", false);
    return response;
}

static void put_failure(json_object *response, const char *code, const char *cause)
{
    json_put_string(response, "status", "failed");
    json_object *detail = json_put_object(response, "error");
    json_put_string(detail, "code", code);
    json_put_string(detail, "message", cause);
}

static json_object *whole(exchange *x)
{
    const choice *c = x->choices;
    const generation_result *g = &c->so_far;
    json_object *response =
        describe_response(x, c->reply.finish == FINISH_LENGTH ? "incomplete" : "completed");
    if (c->reply.finish == FINISH_LENGTH)
        json_put_string(json_put_object(response, "incomplete_details"), "reason", "max_output_tokens");
    json_share(response, "tools", x->body, "tools");
    json_object *output = json_get(response, "output");
    if (is_summary(x)) {
        json_object *summary = item_of_summary(x);
        if (summary)
            json_push(output, summary);
        else /* or the client would replace its history with nothing */
            put_failure(response, "server_error", "the model wrote no summary");
    } else {
        for (int i = 0; i < transcript_length(&c->said); i++)
            json_push(output, item_describe(x, transcript_at(&c->said, i), true));
    }
    json_object *usage = json_put_object(response, "usage");
    json_object *details = json_put_object(usage, "input_tokens_details");
    json_put_integer(usage, "input_tokens", g->cached + g->computed);
    json_put_integer(details, "cached_tokens", g->cached);
    json_put_integer(details, "cache_write_tokens", 0);
    json_put_integer(usage, "output_tokens", g->generated);
    json_put_integer(json_put_object(usage, "output_tokens_details"), "reasoning_tokens",
                     c->reply.reasoning_tokens);
    json_put_integer(usage, "total_tokens", g->cached + g->computed + g->generated);
    report_outcome(response, x);
    return response;
}

/* Sends an event with `value`, which it takes ownership of, under `key`. With a block, the event also says
 * which item it is about. An "item" with no block is a summary, which is the only item. */
static void send_event(exchange *x, const char *type, const block *b, const char *key, json_object *value)
{
    json_object *event = typed_object(type);
    json_put_integer(event, "sequence_number", x->events_sent);
    bool is_item = strcmp(key, "item") == 0;
    if (b || is_item)
        json_put_integer(event, "output_index", b ? item_index(x, b) : 0);
    if (b && !is_item) {
        json_put_string(event, "item_id", item_id(x, b).text);
        if (b->kind != REPLY_CALL)
            json_put_integer(event, "content_index", 0);
        else if (strcmp(key, "arguments") == 0)
            json_put_text(event, "name", item_name(x, b));
    }
    if (strstr(type, "output_text"))
        json_put_array(event, "logprobs");
    json_put(event, key, value);
    exchange_send(x, event);
}

static void keep_alive(exchange *x)
{
    send_event(x, "response.in_progress", NULL, "response", describe_response(x, "in_progress"));
}

static void open_stream(exchange *x)
{
    send_event(x, "response.created", NULL, "response", describe_response(x, "in_progress"));
    keep_alive(x);
}

/* A built-in tool's item has no form without its arguments, so it is announced only once they are whole. */
static bool is_built_in(tool_kind kind)
{
    return kind != TOOL_FUNCTION && kind != TOOL_CUSTOM;
}

static void block_begins(exchange *x, choice *c, const block *b)
{
    (void)c;
    if (is_summary(x) || is_built_in(item_tool_kind(x, b)))
        return;
    send_event(x, "response.output_item.added", b, "item", item_describe(x, b, false));
    if (b->kind != REPLY_CALL)
        send_event(x, "response.content_part.added", b, "part", item_part(b, span_of("")));
}

/* Only text and a function's arguments grow. Other calls are converted, which needs all
 * of their arguments. */
static void block_grows(exchange *x, choice *c, const block *b, span text)
{
    static const char *const TYPES[] = {[REPLY_REASONING] = "response.reasoning_text.delta",
                                        [REPLY_CONTENT] = "response.output_text.delta",
                                        [REPLY_CALL] = "response.function_call_arguments.delta"};
    (void)c;
    if (!is_summary(x) && item_tool_kind(x, b) == TOOL_FUNCTION)
        send_event(x, TYPES[b->kind], b, "delta", json_new_text(text));
}

static void block_ends(exchange *x, choice *c, const block *b)
{
    (void)c;
    if (is_summary(x))
        return;
    span text = buffer_span(&b->text);
    tool_kind kind = item_tool_kind(x, b);
    json_object *item = item_describe(x, b, true);
    if (is_built_in(kind)) {
        send_event(x, "response.output_item.added", b, "item", item_describe(x, b, false));
    } else if (kind == TOOL_CUSTOM) {
        json_object *input = json_get(item, "input");
        send_event(x, "response.custom_tool_call_input.delta", b, "delta", json_object_get(input));
        send_event(x, "response.custom_tool_call_input.done", b, "input", json_object_get(input));
    } else if (b->kind == REPLY_CALL) {
        send_event(x, "response.function_call_arguments.done", b, "arguments", json_new_text(text));
    } else {
        send_event(x,
                   b->kind == REPLY_REASONING ? "response.reasoning_text.done" : "response.output_text.done",
                   b, "text", json_new_text(text));
        send_event(x, "response.content_part.done", b, "part", item_part(b, text));
    }
    send_event(x, "response.output_item.done", b, "item", item);
}

static void close_stream(exchange *x)
{
    json_object *response = whole(x);
    json_object *summary = is_summary(x) ? json_at(json_get(response, "output"), 0) : NULL;
    if (summary) {
        send_event(x, "response.output_item.added", NULL, "item", json_object_get(summary));
        send_event(x, "response.output_item.done", NULL, "item", json_object_get(summary));
    }
    /* Only a client that set a limit gets response.incomplete. Codex sets none, and would throw away a reply
     * that our own limit has cut, and ask for it again. */
    const char *type = "response.completed";
    if (json_get(response, "error"))
        type = "response.failed";
    else if (x->choices->reply.finish == FINISH_LENGTH && json_get(x->body, "max_output_tokens"))
        type = "response.incomplete";
    send_event(x, type, NULL, "response", response);
}

static void send_failure(exchange *x, const char *code, const char *cause)
{
    json_object *response = describe_response(x, "failed");
    put_failure(response, code, cause);
    send_event(x, "response.failed", NULL, "response", response);
}

static void failure(exchange *x, const char *cause)
{
    send_failure(x, "server_error", cause);
}

/* Codex compacts only when it reads this code in a stream. */
static json_object *overflow(exchange *x, json_object *usual)
{
    json_object *detail = json_get(usual, "error");
    json_put_string(detail, "code", "context_length_exceeded");
    if (!x->streamed)
        return usual;
    exchange_open_stream(x);
    send_failure(x, "context_length_exceeded", json_text(json_get(detail, "message")).data);
    json_object_put(usual);
    return NULL;
}

static const protocol RESPONSES = {.id_prefix = "resp_",
                                   .names_events = true,
                                   .read = read_responses_request,
                                   .overflow = overflow,
                                   .whole = whole,
                                   .open = open_stream,
                                   .keep_alive = keep_alive,
                                   .block_begins = block_begins,
                                   .block_grows = block_grows,
                                   .block_ends = block_ends,
                                   .close = close_stream,
                                   .failure = failure};

void route_responses(const service *s, struct evhttp_request *http, json_object *body)
{
    exchange_begin(s, http, body, &RESPONSES);
}

void route_responses_input_tokens(const service *s, struct evhttp_request *http, json_object *body)
{
    exchange_count_tokens(s, http, body, &RESPONSES);
}
