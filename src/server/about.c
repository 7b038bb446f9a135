/* about.c - the routes that say what is being served: /health, /models and /props.
 *
 * They run on the network thread, and read only what stays fixed while the engine works, sleeps or wakes. */
#include "base/shortage.h"
#include "server/jobs.h"
#include "server/report.h"

#include <stdlib.h>

/* While the engine cannot serve, routes.c answers 503 before this is reached. */
void route_health(const service *s, struct evhttp_request *http, json_object *body)
{
    (void)s;
    (void)body;
    http_send_field(http, "status", json_new_string("ok"));
}

static int64_t parameter_count(const gguf *file)
{
    uint64_t count = 0;
    for (const gguf_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++)
        count += t->dims[0] * t->dims[1] * t->dims[2] * t->dims[3];
    return (int64_t)count;
}

static json_object *describe_model(const service *s, span id)
{
    const engine *e = s->chat->engine;
    json_object *entry = json_new_object();
    json_put_text(entry, "id", id);
    json_put_string(entry, "object", "model");
    json_put_integer(entry, "created", s->started);
    json_put_string(entry, "owned_by", "llamacpp"); /* clients tell by this which extensions they may use */
    json_put_integer(entry, "max_model_len", engine_plan(e)->capacity.context);
    json_put_integer(entry, "context_length", engine_plan(e)->capacity.context);
    json_object *meta = json_put_object(entry, "meta");
    json_put_integer(meta, "n_ctx", engine_plan(e)->capacity.context);
    json_put_integer(meta, "n_ctx_train", engine_model(e)->shape.context);
    json_put_integer(meta, "n_vocab", engine_model(e)->shape.vocabulary);
    json_put_integer(meta, "n_embd", engine_model(e)->shape.hidden);
    json_put_integer(meta, "n_params", parameter_count(engine_file(e)));
    json_put_integer(meta, "size", (int64_t)engine_file(e)->tensor_bytes);
    return entry;
}

void route_models(const service *s, struct evhttp_request *http, json_object *body)
{
    (void)body;
    json_object *list = json_new_object();
    json_put_string(list, "object", "list");
    json_push(json_put_array(list, "data"), describe_model(s, s->model_id));
    json_put_array(list, "models"); /* Codex needs the key, and takes only entries of its own kind in it */
    http_send_json(http, HTTP_OK, list);
}

/* An id can have slashes, which clients send plain or escaped. */
void route_model(const service *s, struct evhttp_request *http, json_object *body)
{
    (void)body;
    const char *aliases = s->options->alias;
    const char *escaped = strstr(s->path.data, "/models/") + strlen("/models/");
    span id = {0};
    char *plain = evhttp_uridecode(escaped, false, &id.size);
    id.data = plain;
    if (!plain)
        shortage_note();
    if (plain && (aliases ? word_index(aliases, ",", id) >= 0 : span_equal(id, s->model_id)))
        http_send_json(http, HTTP_OK, describe_model(s, id));
    else
        http_send_error(http, HTTP_NOTFOUND,
                        "there is no model with that id; /v1/models lists the one that is served");
    free(plain);
}

void route_props(const service *s, struct evhttp_request *http, json_object *body)
{
    static const char *const ABILITIES[] = {"supports_tools",
                                            "supports_tool_calls",
                                            "supports_parallel_tool_calls",
                                            "supports_system_role",
                                            "supports_string_content",
                                            "supports_typed_content",
                                            "supports_preserve_reasoning",
                                            NULL};
    (void)body;
    const engine *e = s->chat->engine;
    json_object *all = json_new_object();
    json_object *defaults = json_put_object(all, "default_generation_settings");
    json_put_integer(defaults, "n_ctx", engine_plan(e)->capacity.context);
    json_put(defaults, "params", report_settings(&s->chat->defaults.sampling, s->chat->defaults.max_tokens));
    json_put_integer(all, "total_slots", engine_plan(e)->capacity.sequences);
    json_put_text(all, "model_alias", s->model_id);
    json_put_string(all, "model_path", engine_file(e)->path);
    json_put_text(all, "chat_template", s->chat_template);
    json_put_string(all, "chat_format", s->chat->format.name);
    json_object *abilities = json_put_object(all, "chat_template_caps");
    json_object *modalities = json_put_object(all, "modalities");
    for (const char *const *name = ABILITIES; *name; name++)
        json_put_bool(abilities, *name, true);
    json_put_bool(modalities, "vision", false);
    json_put_bool(modalities, "audio", false);
    json_put_bool(all, "endpoint_slots", s->options->slots);
    json_put_bool(all, "endpoint_metrics", s->options->metrics);
    json_put_string(all, "build_info", "lagoon-" LAGOON_VERSION);
    json_put_bool(all, "is_sleeping", jobs_are_sleeping(s->jobs));
    http_send_json(http, HTTP_OK, all);
}
