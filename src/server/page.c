/* page.c - the web page's files, and /status, which has the figures that it shows.
 *
 * Both run on the network thread. The files are built into the program. */
#include "base/embedded.h"
#include "base/files.h"
#include "server/http.h"
#include "server/jobs.h"
#include "server/plan_report.h"

/* The page loads nothing from elsewhere, and nothing that a model writes can run in it. */
#define POLICY                                                                                               \
    "default-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"

static const char *content_type_of(span path)
{
    if (span_ends_with(path, span_of(".js")))
        return "text/javascript; charset=utf-8";
    if (span_ends_with(path, span_of(".css")))
        return "text/css; charset=utf-8";
    if (span_ends_with(path, span_of(".svg")))
        return "image/svg+xml";
    return "text/html; charset=utf-8";
}

void route_web_page(const service *s, struct evhttp_request *http, json_object *body)
{
    (void)body;
    span path = s->path;
    span contents = embedded(path_format("web%s", path.size > 1 ? path.data : "/index.html").text);
    if (!s->options->page || contents.size == 0) {
        http_send_error(http, HTTP_NOTFOUND,
                        s->options->page ? "there is no such file"
                                         : "the server was started with --no-webui");
        return;
    }
    http_add_header(http, "Content-Security-Policy", POLICY);
    http_add_header(http, "X-Content-Type-Options", "nosniff");
    http_add_header(http, "Cache-Control", "no-cache");
    http_send(http, HTTP_OK, content_type_of(path), contents);
}

void route_status(const service *s, struct evhttp_request *http, json_object *body)
{
    (void)body;
    scheduler_status now;
    jobs_status(s->jobs, s->client->tenant, &now);
    json_object *all = json_new_object(), *slots = json_put_array(all, "slots");
    json_put_text(all, "model", s->model_id);
    json_put(all, "plan", plan_to_json(s->chat->engine, NULL));
    json_put_integer(all, "waiting", now.waiting);
    const client_totals *own = &s->client->totals;
    json_put_integer(all, "prompt_tokens", own->prompt_tokens);
    json_put_integer(all, "cached_tokens", own->cached_tokens);
    json_put_real(all, "prompt_seconds", 1e-6 * (double)own->prompt_microseconds);
    json_put_integer(all, "generated_tokens", own->generated_tokens);
    json_put_real(all, "generation_seconds", 1e-6 * (double)own->generation_microseconds);
    json_put_integer(all, "draft_n", own->drafted);
    json_put_integer(all, "draft_n_accepted", own->accepted);
    int shown = s->options->slots ? engine_plan(s->chat->engine)->capacity.sequences : 0;
    for (const slot_status *one = now.slots; one < now.slots + shown; one++) {
        json_object *entry = json_push_object(slots);
        json_put_bool(entry, "busy", one->busy);
        json_put_integer(entry, "tokens", one->length);
        json_put_integer(entry, "prompt", one->prompt_length);
        json_put_integer(entry, "cached", one->cached);
        json_put_integer(entry, "generated", one->generated);
    }
    http_send_json(http, HTTP_OK, all);
}
