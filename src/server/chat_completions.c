/* OpenAI's Chat Completions, whole and streamed, with llama-server's additions. */
#include "base/log.h"
#include "chat/fields.h"
#include "server/http.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct {
    job job; /* first, so that the two pointers convert */
    request request;
    bool include_usage;
    char id[32];
    buffer model;
    int64_t created;
    int call_count;
    /* A whole reply collects here. */
    buffer reasoning, content, arguments;
    json_object *calls, *open_function;
} completion;

static json_object *envelope(const completion *c)
{
    json_object *reply = json_object_new_object();
    json_put_string(reply, "id", c->id);
    json_put_string(reply, "object", c->job.streamed ? "chat.completion.chunk" : "chat.completion");
    json_put_integer(reply, "created", c->created);
    json_put_text(reply, "model", buffer_span(&c->model));
    json_put_string(reply, "system_fingerprint", "lagoon-" LAGOON_VERSION);
    json_put(reply, "choices", json_object_new_array());
    return reply;
}

/* Adds the one choice, and returns its delta or message. */
static json_object *add_choice(const completion *c, json_object *reply, const char *finish)
{
    json_object *choice = json_push(json_get(reply, "choices"), json_object_new_object());
    json_put_integer(choice, "index", 0);
    json_put(choice, "finish_reason", finish ? json_object_new_string(finish) : NULL);
    return json_put(choice, c->job.streamed ? "delta" : "message", json_object_new_object());
}

/* Takes ownership of `value`. */
static void serialize(const completion *c, buffer *out, json_object *value)
{
    buffer_puts(out, c->job.streamed ? "data: " : "");
    json_write(out, value);
    buffer_puts(out, c->job.streamed ? "\n\n" : "");
    json_object_put(value);
}

static void send_json(completion *c, json_object *value)
{
    buffer text = {0};
    serialize(c, &text, value);
    if (text.failed)
        atomic_store(&c->job.cancelled, true);
    else
        job_write(&c->job, buffer_span(&text));
    buffer_free(&text);
}

/* Fills in a new call, and returns its "function". */
static json_object *describe_call(json_object *call, span name)
{
    char id[32];
    snprintf(id, sizeof id, "call_%016" PRIx64, random_entropy());
    json_put_string(call, "id", id);
    json_put_string(call, "type", "function");
    json_object *function = json_put(call, "function", json_object_new_object());
    json_put_text(function, "name", name);
    json_put_string(function, "arguments", "");
    return function;
}

static void stream_part(void *context, reply_part part, span text)
{
    completion *c = context;
    json_object *chunk = envelope(c), *delta = add_choice(c, chunk, NULL);
    if (part == REPLY_REASONING || part == REPLY_CONTENT) {
        json_put_text(delta, part == REPLY_CONTENT ? "content" : "reasoning_content", text);
    } else {
        json_object *call =
            json_push(json_put(delta, "tool_calls", json_object_new_array()), json_object_new_object());
        c->call_count += part == REPLY_CALL;
        json_put_integer(call, "index", c->call_count - 1);
        if (part == REPLY_CALL)
            describe_call(call, text);
        else
            json_put_text(json_put(call, "function", json_object_new_object()), "arguments", text);
    }
    send_json(c, chunk);
}

static void close_call(completion *c)
{
    json_put_text(c->open_function, "arguments", buffer_span(&c->arguments));
    buffer_truncate(&c->arguments, 0);
}

static void collect_part(void *context, reply_part part, span text)
{
    completion *c = context;
    if (part != REPLY_CALL) {
        buffer_add(part == REPLY_REASONING ? &c->reasoning
                   : part == REPLY_CONTENT ? &c->content
                                           : &c->arguments,
                   text);
        return;
    }
    close_call(c);
    if (!c->calls)
        c->calls = json_object_new_array();
    c->open_function = describe_call(json_push(c->calls, json_object_new_object()), text);
}

static void put_usage(json_object *reply, const generation_result *g)
{
    json_object *usage = json_put(reply, "usage", json_object_new_object());
    json_put_integer(usage, "prompt_tokens", g->cached + g->computed);
    json_put_integer(usage, "completion_tokens", g->generated);
    json_put_integer(usage, "total_tokens", g->cached + g->computed + g->generated);
    json_put_integer(json_put(usage, "prompt_tokens_details", json_object_new_object()), "cached_tokens",
                     g->cached);
}

/* The first token comes from the prompt's step, so the rate is of the steps after it. */
static int decode_steps(const generation_result *g)
{
    return g->generated > 0 ? g->generated - 1 : 0;
}

static void put_timings(json_object *reply, const generation_result *g)
{
    json_object *timings = json_put(reply, "timings", json_object_new_object());
    json_put_integer(timings, "cache_n", g->cached);
    json_put_integer(timings, "prompt_n", g->computed);
    json_put_real(timings, "prompt_ms", 1e3 * g->prompt_seconds);
    json_put_real(timings, "prompt_per_token_ms", 1e3 * g->prompt_seconds / g->computed);
    json_put_real(timings, "prompt_per_second", g->computed / g->prompt_seconds);
    json_put_integer(timings, "predicted_n", g->generated);
    json_put_real(timings, "predicted_ms", 1e3 * g->generation_seconds);
    json_put_real(timings, "predicted_per_token_ms", 1e3 * g->generation_seconds / decode_steps(g));
    json_put_real(timings, "predicted_per_second", decode_steps(g) / g->generation_seconds);
}

static void end_stream(completion *c, const reply_result *result)
{
    json_object *last = envelope(c);
    add_choice(c, last, finish_reason_name(result->finish));
    if (c->include_usage) {
        send_json(c, last);
        last = envelope(c);
        put_usage(last, &result->generation);
    }
    put_timings(last, &result->generation);
    send_json(c, last);
    job_write(&c->job, span_of("data: [DONE]\n\n"));
}

static void send_whole(completion *c, const reply_result *result)
{
    json_object *reply = envelope(c), *said = add_choice(c, reply, finish_reason_name(result->finish));
    json_put_string(said, "role", "assistant");
    json_put_text(said, "content", buffer_span(&c->content));
    if (c->reasoning.size)
        json_put_text(said, "reasoning_content", buffer_span(&c->reasoning));
    close_call(c);
    if (c->calls)
        json_put(said, "tool_calls", json_object_get(c->calls));
    put_usage(reply, &result->generation);
    put_timings(reply, &result->generation);
    send_json(c, reply);
}

static int run_completion(job *j, chat *assistant)
{
    completion *c = (completion *)j;
    reply_sink sink = {j->streamed ? stream_part : collect_part, c};
    reply_result result;
    error err;
    if (!chat_reply(assistant, &c->request, sink, &j->cancelled, &result, &err) ||
        ((c->reasoning.failed || c->content.failed || c->arguments.failed) &&
         !fail(&err, "not enough memory"))) {
        log_warning("%s failed: %s", c->id, err.message);
        send_json(c, http_error_body(HTTP_INTERNAL, err.message));
        return HTTP_INTERNAL;
    }
    const generation_result *g = &result.generation;
    log_info("%s: %s; prompt %d cached + %d in %.2f s; %d generated in %.2f s", c->id,
             g->end == END_CANCELLED ? "cancelled" : finish_reason_name(result.finish), g->cached,
             g->computed, g->prompt_seconds, g->generated, g->generation_seconds);
    (j->streamed ? end_stream : send_whole)(c, &result);
    return HTTP_OK;
}

static void destroy_completion(job *j)
{
    completion *c = (completion *)j;
    request_free(&c->request);
    buffer_free(&j->keep_alive);
    buffer_free(&c->model);
    buffer_free(&c->reasoning);
    buffer_free(&c->content);
    buffer_free(&c->arguments);
    json_object_put(c->calls);
    free(c);
}

static bool read_completion(completion *c, const service *s, json_object *body, error *err)
{
    json_object *stream_options = NULL;
    span asked = json_text(json_get(body, "model"));
    buffer_add(&c->model,
               asked.size && asked.size <= 1024 ? asked : s->model_id); /* every chunk repeats it */
    snprintf(c->id, sizeof c->id, "chatcmpl-%016" PRIx64, random_entropy());
    c->created = time(NULL);
    return field_bool(body, "stream", &c->job.streamed, err) &&
           field_of_type(body, "stream_options", json_type_object, &stream_options, err) &&
           field_bool(stream_options, "include_usage", &c->include_usage, err) &&
           chat_prepare(s->chat, &c->request, body, err);
}

static void send_overflow(const completion *c, const service *s, const error *err)
{
    json_object *body = http_error_body(HTTP_BADREQUEST, err->message), *detail = json_get(body, "error");
    json_put_string(detail, "type", "exceed_context_size_error");
    json_put_integer(detail, "n_prompt_tokens", token_count(&c->request.tokens));
    json_put_integer(detail, "n_ctx", s->chat->engine->plan.capacity.context);
    http_send_json(c->job.http, HTTP_BADREQUEST, body);
}

static void submit(completion *c, const service *s)
{
    struct evhttp_request *http = c->job.http;
    buffer opening = {0};
    json_object *first = envelope(c), *empty = envelope(c), *delta = add_choice(c, first, NULL);
    json_put_string(delta, "role", "assistant");
    json_put(delta, "content", NULL);
    serialize(c, &opening, first);
    add_choice(c, empty, NULL);
    serialize(c, &c->job.keep_alive, empty);
    if (!jobs_submit(s->jobs, &c->job, buffer_span(&opening)))
        http_send_error(http, HTTP_SERVUNAVAIL, "too many requests are waiting for the model");
    buffer_free(&opening);
}

void route_chat_completions(const service *s, struct evhttp_request *http, json_object *body)
{
    error err;
    completion *c = calloc(1, sizeof *c);
    if (!c) {
        http_send_error(http, HTTP_INTERNAL, "not enough memory");
        return;
    }
    c->job.http = http;
    c->job.run = run_completion;
    c->job.destroy = destroy_completion;
    if (!read_completion(c, s, body, &err)) {
        http_send_error(http, HTTP_BADREQUEST, err.message);
    } else if (!chat_fits(s->chat, &c->request, &err)) {
        send_overflow(c, s, &err);
    } else {
        submit(c, s);
        return;
    }
    destroy_completion(&c->job);
}
