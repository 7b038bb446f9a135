/* OpenAI's Responses replies, whole and streamed. */
#include "server/report.h"
#include "server/translation.h"

static json_object *translate(exchange *x, error *err)
{
    return translate_responses(x->body, x->notes, err);
}

static json_object *origin_of(const exchange *x, const block *b)
{
    return json_get(x->notes, buffer_span(&b->name).data);
}

static bool is_custom(const exchange *x, const block *b)
{
    return b->kind == REPLY_CALL && json_get(origin_of(x, b), "custom");
}

static int index_of(const exchange *x, const block *b)
{
    return (int)(b - transcript_at(&x->choices->said, 0));
}

static call_id item_id(const exchange *x, const block *b)
{
    const char *prefix = b->kind == REPLY_REASONING ? "rs_"
                         : b->kind == REPLY_CONTENT ? "msg_"
                         : is_custom(x, b)          ? "ctc_"
                                                    : "fc_";
    return call_id_of(prefix, x->choices->reply.serial, -1 - index_of(x, b));
}

/* The one value, whatever key the model gave it. Empty if the call is cut off. */
static json_object *custom_input(span arguments)
{
    json_object *parsed, *value = NULL;
    if (json_parse(arguments, &parsed, &(error){0}) && json_object_is_type(parsed, json_type_object)) {
        struct json_object_iter member;
        json_object_object_foreachC(parsed, member)
        {
            value = !value || strcmp(member.key, CUSTOM_INPUT) == 0 ? member.val : value;
        }
    }
    buffer written = {0}; /* under a key that is not declared, text such as 42 has been typed */
    if (value && !json_object_is_type(value, json_type_string))
        json_write(&written, value);
    json_object *input = json_new_text(written.size ? buffer_span(&written) : json_text(value));
    buffer_free(&written);
    json_object_put(parsed);
    return input;
}

static json_object *describe_part(const block *b, span text)
{
    json_object *part = typed_object(b->kind == REPLY_REASONING ? "reasoning_text" : "output_text");
    json_put_text(part, "text", text);
    if (b->kind == REPLY_CONTENT)
        json_put_array(part, "annotations");
    return part;
}

static void describe_call(json_object *item, const exchange *x, const block *b, span arguments)
{
    json_put_string(item, "call_id", call_id_of("call_", x->choices->reply.serial, b->call).text);
    json_put_text(item, "name", buffer_span(&b->name));
    json_share(item, "name", origin_of(x, b), "name");
    json_share(item, "namespace", origin_of(x, b), "namespace");
    if (is_custom(x, b))
        json_put(item, "input", custom_input(arguments));
    else
        json_put_text(item, "arguments", arguments);
}

/* A cut call's arguments lack their end. It need not be the last item, since text is put after the calls. */
static bool is_whole_call(span arguments)
{
    json_object *parsed;
    bool is_whole = json_parse(arguments, &parsed, &(error){0});
    json_object_put(parsed);
    return is_whole;
}

static json_object *describe_item(const exchange *x, const block *b, bool filled)
{
    const choice *c = x->choices;
    span text = filled ? buffer_span(&b->text) : span_of("");
    bool cut = b->kind == REPLY_CALL ? !is_whole_call(text)
                                     : c->ended && c->reply.finish == FINISH_LENGTH &&
                                           index_of(x, b) == transcript_length(&c->said) - 1;
    json_object *item = typed_object(b->kind == REPLY_REASONING ? "reasoning"
                                     : b->kind == REPLY_CONTENT ? "message"
                                     : is_custom(x, b)          ? "custom_tool_call"
                                                                : "function_call");
    json_put_string(item, "id", item_id(x, b).text);
    json_put_string(item, "status", !filled ? "in_progress" : cut ? "incomplete" : "completed");
    if (b->kind == REPLY_CALL) {
        describe_call(item, x, b, text);
        return item;
    }
    if (b->kind == REPLY_REASONING)
        json_put_array(item, "summary");
    else
        json_put_string(item, "role", "assistant");
    json_object *content = json_put_array(item, "content");
    if (filled)
        json_push(content, describe_part(b, text));
    return item;
}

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

static json_object *whole(exchange *x)
{
    const choice *c = x->choices;
    const generation_result *g = &c->so_far;
    json_object *response =
        describe_response(x, c->reply.finish == FINISH_LENGTH ? "incomplete" : "completed");
    if (c->reply.finish == FINISH_LENGTH)
        json_put_string(json_put_object(response, "incomplete_details"), "reason", "max_output_tokens");
    json_share(response, "tools", x->body, "tools");
    for (int i = 0; i < transcript_length(&c->said); i++)
        json_push(json_get(response, "output"), describe_item(x, transcript_at(&c->said, i), true));
    json_object *usage = json_put_object(response, "usage"),
                *details = json_put_object(usage, "input_tokens_details");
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

/* Takes ownership of `value`. With a block, the event says which item it is about. */
static void send_event(exchange *x, const char *type, const block *b, const char *key, json_object *value)
{
    json_object *event = typed_object(type);
    json_put_integer(event, "sequence_number", x->events_sent);
    if (b)
        json_put_integer(event, "output_index", index_of(x, b));
    if (b && strcmp(key, "item") != 0) {
        json_put_string(event, "item_id", item_id(x, b).text);
        if (b->kind != REPLY_CALL)
            json_put_integer(event, "content_index", 0);
        else if (strcmp(key, "arguments") == 0)
            json_share(event, "name", origin_of(x, b), "name");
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

static void block_begins(exchange *x, choice *c, const block *b)
{
    (void)c;
    send_event(x, "response.output_item.added", b, "item", describe_item(x, b, false));
    if (b->kind != REPLY_CALL)
        send_event(x, "response.content_part.added", b, "part", describe_part(b, span_of("")));
}

static void block_grows(exchange *x, choice *c, const block *b, span text)
{
    (void)c;
    if (!is_custom(x, b))
        send_event(x,
                   b->kind == REPLY_REASONING ? "response.reasoning_text.delta"
                   : b->kind == REPLY_CONTENT ? "response.output_text.delta"
                                              : "response.function_call_arguments.delta",
                   b, "delta", json_new_text(text));
}

static void block_ends(exchange *x, choice *c, const block *b)
{
    (void)c;
    span text = buffer_span(&b->text);
    if (is_custom(x, b)) {
        send_event(x, "response.custom_tool_call_input.delta", b, "delta", custom_input(text));
        send_event(x, "response.custom_tool_call_input.done", b, "input", custom_input(text));
    } else if (b->kind == REPLY_CALL) {
        send_event(x, "response.function_call_arguments.done", b, "arguments", json_new_text(text));
    } else {
        send_event(x,
                   b->kind == REPLY_REASONING ? "response.reasoning_text.done" : "response.output_text.done",
                   b, "text", json_new_text(text));
        send_event(x, "response.content_part.done", b, "part", describe_part(b, text));
    }
    send_event(x, "response.output_item.done", b, "item", describe_item(x, b, true));
}

/* Codex sets no limit, and would throw away a reply that ours has cut and ask for it again. */
static void close_stream(exchange *x)
{
    bool incomplete = x->choices->reply.finish == FINISH_LENGTH && json_get(x->body, "max_output_tokens");
    send_event(x, incomplete ? "response.incomplete" : "response.completed", NULL, "response", whole(x));
}

static void send_failure(exchange *x, const char *code, const char *cause)
{
    json_object *response = describe_response(x, "failed"), *detail = json_put_object(response, "error");
    json_put_string(detail, "code", code);
    json_put_string(detail, "message", cause);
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
                                   .translate = translate,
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
