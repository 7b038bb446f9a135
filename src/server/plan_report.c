#include "server/plan_report.h"

#include <assert.h>

static size_t draft_bytes_at(const engine *e, int index)
{
    const draft_model *draft = engine_draft(e);
    if (!draft)
        return 0;
    if (index == engine_plan(e)->gpu_count)
        return draft->host_bytes;
    return index == draft->gpu ? draft->gpu_bytes : 0;
}

plan_row plan_row_at(const engine *e, int index)
{
    const plan *p = engine_plan(e);
    assert(index >= 0 && index <= p->gpu_count);
    bool is_host = index == p->gpu_count;
    const share *s = is_host ? &p->host : &p->gpus[index];
    size_t paged = is_host ? p->paged_bytes : 0;
    size_t draft = draft_bytes_at(e, index);
    return (plan_row){.name = is_host ? "RAM" : engine_machine(e)->gpus[index].name,
                      .share = s,
                      .weights = s->weight_bytes - paged,
                      .planned = share_bytes(s) - paged + (is_host ? HOST_OVERHEAD : 0) + draft,
                      .draft = draft,
                      .capacity = s->capacity + draft};
}

size_t plan_kv_bytes_per_token(const engine *e)
{
    const shape *s = &engine_model(e)->shape;
    return footprint_head_bytes(&engine_plan(e)->capacity) * (size_t)s->kv_heads *
           (size_t)(s->layer_count - shape_sliding_layers(s));
}

json_object *plan_to_json(const engine *e, const error *refusal)
{
    const plan *p = engine_plan(e);
    json_object *all = json_new_object();
    json_put_bool(all, "fits", p->fits);
    if (!p->fits)
        json_put_string(all, "error", refusal->message);
    json_put_integer(all, "n_ctx", p->capacity.context);
    json_put_integer(all, "n_ubatch", p->capacity.step_rows);
    json_put_integer(all, "n_parallel", p->capacity.sequences);
    json_put_integer(all, "n_threads", p->capacity.threads);
    json_put_integer(all, "kv_bytes_per_token", (int64_t)plan_kv_bytes_per_token(e));
    json_put_integer(all, "paged_bytes", (int64_t)p->paged_bytes);
    if (p->fits && !p->paged_bytes)
        json_put_real(all, "estimated_tokens_per_second", p->estimate.tokens_per_second);
    if (engine_advice(e)[0])
        json_put_string(all, "advice", engine_advice(e));
    json_object *list = json_put_array(all, "devices");
    for (int i = 0; i <= p->gpu_count; i++) {
        plan_row r = plan_row_at(e, i);
        json_object *entry = json_push_object(list);
        json_put_string(entry, "name", r.name);
        json_put_integer(entry, "capacity_bytes", (int64_t)r.capacity);
        json_put_integer(entry, "planned_bytes", (int64_t)r.planned);
        json_put_integer(entry, "weight_bytes", (int64_t)r.weights);
        json_put_integer(entry, "kv_bytes", (int64_t)r.share->kv_bytes);
        json_put_integer(entry, "scratch_bytes", (int64_t)r.share->scratch_bytes);
        json_put_integer(entry, "expert_cache_bytes", (int64_t)r.share->cache_bytes);
        json_put_integer(entry, "draft_bytes", (int64_t)r.draft);
        json_put_integer(entry, "bytes_read_per_token", (int64_t)r.share->token_bytes);
        json_put_string(entry, "runs", plan_duties(p, &engine_model(e)->shape, r.share).text);
    }
    return all;
}
