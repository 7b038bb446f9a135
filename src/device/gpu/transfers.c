#include "device/gpu/transfers.h"

#include "base/finite.h"

#include <assert.h>
#include <math.h>

bool weights_fetch(const stage_setting *setting, span weights, error *err)
{
    const gguf *file = model_file_of(setting->model, weights.data);
    return !file || gguf_fetch(file, weights, setting->pool, err);
}

void weights_uploaded(const stage_setting *setting, span weights, bool also_on_host, upload_progress *p)
{
    const gguf *file = model_file_of(setting->model, weights.data);
    if (file && (!also_on_host || setting->plan->residence == RESIDENCE_ON_DEMAND))
        gguf_release(file, weights, setting->plan->evicts_uploads);
    p->done += weights.size;
    progress_update(&p->shown, fmin((double)p->done / (double)p->total, 1));
}

static void evict(void *file, const void *data, size_t bytes)
{
    gguf_release(file, (span){data, bytes}, true);
}

void expert_cached(const stage_setting *setting, int layer, int expert)
{
    if (setting->plan->residence == RESIDENCE_ON_DEMAND) /* the experts that are missed need the room */
        model_visit_experts(setting->model, layer, expert, 1, evict, (void *)setting->model->file);
}

bool logits_check(const float *logits, size_t count, error *err)
{
    return all_finite(logits, count) ||
           fail(err, "it gave logits that are not finite; the device has failed, or the weights are corrupt");
}

void pages_clear_unused(const sequences *table, const page_transfer *t, size_t offset, size_t bytes)
{
    static const float ZEROS[HEAD_SIZE];
    const tensor_type *types = table->capacity.kv_types;
    int length = table->all[t->sequence].length, last = length / KV_PAGE - t->first;
    if (t->to_device || last < 0 || last >= t->count)
        return;
    assert(bytes % (kv_side_bytes(types[KV_KEYS]) + kv_side_bytes(types[KV_VALUES])) == 0);
    uint8_t *at = t->pages[last] + offset, *end = at + bytes; /* [layer][head][side] */
    while (at < end)
        for (kv_side side = KV_KEYS; side < KV_SIDES; side++) {
            for (int cell = length % KV_PAGE; cell < KV_PAGE; cell++)
                kv_side_store(at, side, types[side], cell, ZEROS);
            at += kv_side_bytes(types[side]);
        }
}
