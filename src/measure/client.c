/* client.c - JSON over hub/web.h, and a reader of server-sent events that notes when text arrives. */
#include "measure/client.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/numbers.h"
#include "hub/web.h"
#include "measure/record.h"

#include <unistd.h>

/* How long a server may be silent. A whole reply is silent until it ends, so it gets a time for each token
 * that it may have too. A streamed one is silent while its prompt is read. */
#define WHOLE_REPLY_SECONDS 180
#define SECONDS_A_TOKEN 1
#define PROMPT_SECONDS 7200

file_path client_url(const endpoint *e, const char *route)
{
    span base = span_of(e->url);
    if (span_ends_with(base, span_of("/")))
        base.size--;
    if (span_ends_with(base, span_of("/v1")))
        base.size -= strlen("/v1");
    return path_format("%.*s%s", (int)base.size, base.data, route);
}

/* A POST of `body`, or a GET if that is NULL. */
static bool exchange_json(const endpoint *e, const char *route, json_object *body, json_object **reply,
                          long *status, error *err)
{
    buffer sent = {0}, received = {0};
    if (body)
        json_write(&sent, body);
    *reply = NULL;
    web_reply head;
    int seconds = WHOLE_REPLY_SECONDS + SECONDS_A_TOKEN * json_object_get_int(json_get(body, "max_tokens"));
    bool ok =
        web_fetch((web_request){client_url(e, route).text, e->key, sent.data, .silence_seconds = seconds},
                  &received, &head, err) &&
        json_parse(buffer_span(&received), reply, err);
    *status = head.status;
    buffer_free(&sent);
    buffer_free(&received);
    return ok;
}

bool client_get(const endpoint *e, const char *route, json_object **reply, long *status, error *err)
{
    return exchange_json(e, route, NULL, reply, status, err);
}

static bool is_on_this_machine(const endpoint *e)
{
    return strstr(e->url, "://127.") || strstr(e->url, "://localhost") || strstr(e->url, "://[::1]");
}

bool client_introduce(const endpoint *e, json_object *record, bool hash, error *err)
{
    json_object *models, *props, *status;
    long code;
    if (!client_get(e, "/v1/models", &models, &code, err) && (code != 404 || !e->model))
        return false;
    json_object *server = json_put_object(record, "server");
    json_put(server, "url", record_url(span_of(e->url)));
    json_share(record, "model", json_at(json_get(models, "data"), 0), "id");
    if (e->model)
        json_put_string(record, "model", e->model);
    /* Not every server has these two routes. Where one fails, the record goes without. */
    client_get(e, "/props", &props, &code, err);
    client_get(e, "/status", &status, &code, err);
    json_share(server, "build", props, "build_info");
    json_share(server, "defaults", props, "default_generation_settings");
    json_share(record, "plan", status, "plan");
    const char *path = json_text(json_get(props, "model_path")).data;
    bool can_hash = is_on_this_machine(e) && access(path, R_OK) == 0;
    if (hash && !can_hash)
        log_warning(
            "the record will not say which weights the server has; name a copy of them with --weights");
    bool ok = !hash || !can_hash || record_add_weights(record, path, err);
    json_object_put(models);
    json_object_put(props);
    json_object_put(status);
    return ok;
}

bool client_chat(const endpoint *e, json_object *body, json_object **reply, long *status, error *err)
{
    return exchange_json(e, "/v1/chat/completions", body, reply, status, err);
}

typedef struct {
    timed_reply *out;
    double started;
    buffer line;   /* what has arrived since the last line break */
    error failure; /* from an error event; empty if there was none */
} listening;

static void take_event(listening *l, json_object *event)
{
    json_object *delta = json_get(json_at(json_get(event, "choices"), 0), "delta"),
                *usage = json_get(event, "usage");
    if (json_text(json_get(delta, "content")).size || json_text(json_get(delta, "reasoning_content")).size ||
        json_text(json_get(delta, "reasoning")).size) {
        l->out->last_seconds = clock_seconds() - l->started;
        l->out->first_seconds = l->out->first_seconds > 0 ? l->out->first_seconds : l->out->last_seconds;
    }
    if (usage) {
        l->out->prompt_tokens = json_object_get_int(json_get(usage, "prompt_tokens"));
        l->out->completion_tokens = json_object_get_int(json_get(usage, "completion_tokens"));
    }
    /* OpenAI's field or llama-server's, in whichever event has it. */
    l->out->cached_tokens = max_int(
        l->out->cached_tokens,
        max_int(json_object_get_int(json_get(json_get(usage, "prompt_tokens_details"), "cached_tokens")),
                json_object_get_int(json_get(json_get(event, "timings"), "cache_n"))));
    if (json_get(event, "error"))
        error_set(&l->failure, "%s", json_object_get_string(json_get(event, "error")));
}

static bool receive(void *context, long status, span bytes)
{
    (void)status;
    listening *l = context;
    buffer_add(&l->line, bytes);
    for (;;) {
        size_t end = span_find(buffer_span(&l->line), span_of("\n"));
        if (end == SPAN_NOT_FOUND)
            return !l->line.failed && l->line.size < 64 * MIB;
        span line = span_head(buffer_span(&l->line), end);
        json_object *event = NULL;
        /* Lines that are not JSON, such as "data: [DONE]", are passed over. */
        if (span_starts_with(line, span_of("data:")) &&
            json_parse(span_from(line, strlen("data:")), &event, &(error){0}))
            take_event(l, event);
        json_object_put(event);
        buffer_drop_front(&l->line, end + 1);
    }
}

bool client_time(const endpoint *e, json_object *body, timed_reply *out, error *err)
{
    buffer sent = {0};
    json_put_bool(body, "stream", true);
    json_put_bool(json_put_object(body, "stream_options"), "include_usage", true);
    json_write(&sent, body);
    *out = (timed_reply){0};
    listening l = {out, clock_seconds()};
    bool ok = web_send(&(web_request){client_url(e, "/v1/chat/completions").text, e->key,
                                      buffer_span(&sent).data, 0, PROMPT_SECONDS, receive, &l},
                       &(web_reply){0}, err) &&
              (!l.failure.message[0] || fail(err, "the server failed: %s", l.failure.message)) &&
              (out->prompt_tokens > 0 ||
               fail(err, "the server gives no token counts, so its speed cannot be known")) &&
              (out->first_seconds > 0 || fail(err, "the server's reply had no text"));
    buffer_free(&sent);
    buffer_free(&l.line);
    return ok;
}
