/* metrics.c - Prometheus metrics, under llama-server's names where it has them.
 *
 * It runs on the network thread, and counts all keys together. The scheduler's figures are the copy that
 * jobs_status keeps; the device and the prompt cache are asked directly, while the engine works. */
#include "base/numbers.h"
#include "server/http.h"
#include "server/jobs.h"

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

void route_metrics(const service *s, struct evhttp_request *http, json_object *body)
{
    (void)body;
    if (!s->options->metrics) {
        http_send_error(http, HTTP_NOTIMPLEMENTED, "start the server with --metrics for this route");
        return;
    }
    scheduler_status now;
    jobs_status(s->jobs, s->client->tenant, &now);
    const cache *c = &s->chat->cache;
    const device *d = engine_device(s->chat->engine);
    expert_counts experts = {0};
    d->count_experts(d, &experts);
    const struct {
        const char *name, *type, *help;
        double value;
    } metrics[] = {
        {"llamacpp:prompt_tokens_total", "counter", "Prompt tokens computed.", (double)now.prompt_tokens},
        {"llamacpp:prompt_seconds_total", "counter", "Time spent on prompts.", now.prompt_seconds},
        {"llamacpp:tokens_predicted_total", "counter", "Tokens generated.", (double)now.generated_tokens},
        {"llamacpp:tokens_predicted_seconds_total", "counter", "Time spent generating.",
         now.generation_seconds},
        {"llamacpp:n_decode_total", "counter", "Steps.", (double)now.steps},
        {"llamacpp:n_tokens_max", "counter", "The longest prompt and reply.", now.longest},
        {"llamacpp:spec_decode_num_draft_tokens_total", "counter", "Draft tokens verified.",
         (double)now.drafted},
        {"llamacpp:spec_decode_num_accepted_tokens_total", "counter", "Those that were right.",
         (double)now.accepted},
        {"llamacpp:spec_decode_num_drafts_total", "counter", "Drafts verified.", (double)now.drafts},
        {"llamacpp:prompt_tokens_seconds", "gauge", "Prompt tokens a second, on average.",
         ratio((double)now.prompt_tokens, now.prompt_seconds)},
        {"llamacpp:predicted_tokens_seconds", "gauge", "Generated tokens a second, on average.",
         ratio((double)now.generated_tokens, now.generation_seconds)},
        {"llamacpp:requests_processing", "gauge", "Requests that have a slot.", now.running},
        {"llamacpp:requests_deferred", "gauge", "Requests that wait for one.", now.waiting},
        {"llamacpp:n_busy_slots_per_decode", "gauge", "Slots in a step, on average.",
         ratio((double)now.busy_slots, (double)now.steps)},
        {"lagoon:prompt_tokens_cached_total", "counter", "Prompt tokens reused.", (double)now.cached_tokens},
        {"lagoon:preemptions_total", "counter", "Times that a request gave way in a full context.",
         (double)now.preemptions},
        {"lagoon:expert_cache_hits_total", "counter", "Choices of experts in RAM that a GPU's cache served.",
         (double)experts.hits},
        {"lagoon:expert_cache_misses_total", "counter", "Those that it did not.", (double)experts.misses},
        {"lagoon:expert_cache_refills_total", "counter", "Experts that were copied into it.",
         (double)experts.refills},
        {"lagoon:cache_memory_bytes", "gauge", "The prompt cache's memory.",
         c->pages ? (double)blob_store_memory_bytes(c->pages) : 0},
        {"lagoon:cache_unwritten_bytes", "gauge", "What waits to be written to disk.",
         c->disk ? (double)disk_unwritten_bytes(c->disk) : 0},
    };
    buffer text = {0};
    for (int i = 0; i < COUNT_OF(metrics); i++)
        buffer_printf(&text, "# HELP %s %s\n# TYPE %s %s\n%s %.15g\n", metrics[i].name, metrics[i].help,
                      metrics[i].name, metrics[i].type, metrics[i].name, metrics[i].value);
    http_send(http, text.failed ? HTTP_INTERNAL : HTTP_OK, "text/plain; version=0.0.4", buffer_span(&text));
    buffer_free(&text);
}
