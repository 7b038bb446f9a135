/* Copying pages of keys and values to and from the host, where they have the layout of every device. */
#include "device/ggml/program.h"
#include "kernels/kv_blocks.h"

/* One head's keys or values, in one layer. */
typedef struct {
    tensor *cache;
    kv_side side;
    int head;
    size_t offset; /* within a page on the host */
} strip;

/* Pages that are adjacent on the device go in one transfer, through the exchange buffer's mirror. */
static void copy_strip(const gpu_stage *g, const page_transfer *t, strip s)
{
    size_t bytes = KV_PAGE * s.cache->nb[1];
    uint8_t *staging = g->exchange.mirror;
    for (int first = 0, count; first < t->count; first += count) {
        int cell = inputs_cell(g, t->kind, t->sequence, (t->first + first) * KV_PAGE);
        for (count = 1;
             first + count < t->count && (size_t)(count + 1) * bytes <= g->footprint.exchange_bytes; count++)
            if (inputs_cell(g, t->kind, t->sequence, (t->first + first + count) * KV_PAGE) !=
                cell + count * KV_PAGE)
                break;
        size_t place = (size_t)s.head * s.cache->nb[2] + (size_t)cell * s.cache->nb[1];
        if (!t->to_device)
            ggml.backend_tensor_get(s.cache, staging, place, (size_t)count * bytes);
        for (int i = 0; i < count; i++) {
            uint8_t *staged = staging + (size_t)i * bytes, *kept = t->pages[first + i] + s.offset;
            if (t->to_device)
                kv_side_to_blocks(staged, kept, s.side, (tensor_type)s.cache->type);
            else
                kv_side_from_blocks(kept, staged, s.side, (tensor_type)s.cache->type);
        }
        if (t->to_device)
            ggml.backend_tensor_set(s.cache, staging, place, (size_t)count * bytes);
    }
}

void pages_copy(const gpu_stage *g, const page_transfer *t, size_t offset)
{
    const shape *s = &g->setting.model->shape;
    size_t end = offset;
    ggml.backend_synchronize(g->backend);
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++) {
        if (s->layers[layer].sliding != (t->kind == WINDOW_LAYERS))
            continue;
        for (int head = 0; head < s->kv_heads; head++)
            for (kv_side side = KV_KEYS; side < KV_SIDES; side++) {
                tensor *cache = g->layers[layer].kv[side];
                copy_strip(g, t, (strip){cache, side, head, end});
                end += KV_PAGE * cache->nb[1];
            }
    }
    pages_clear_unused(g->setting.sequences, t, offset, end - offset);
}
