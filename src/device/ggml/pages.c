/* pages.c - copying pages of keys and values to and from the host, where they have the layout that all
 * devices share.
 *
 * It runs on the engine's thread between passes, when the exchange buffer's mirror is free to stage
 * them in. */
#include "device/ggml/program.h"
#include "kernels/kv_blocks.h"

#include <assert.h>

/* One head's keys or values, in one layer. */
typedef struct {
    tensor *cache;
    kv_side side;
    int head;
    size_t offset; /* within a page on the host */
} head_side;

/* How many of a transfer's pages, from `first` on and up to `most`, are adjacent on the device. */
static int adjacent_pages(const gpu_stage *g, const page_transfer *t, int first, int most)
{
    int position = (t->first + first) * KV_PAGE, count = 1;
    int cell = inputs_cell(g, t->kind, t->sequence, position);
    while (count < most && first + count < t->count &&
           inputs_cell(g, t->kind, t->sequence, position + count * KV_PAGE) == cell + count * KV_PAGE)
        count++;
    return count;
}

/* Pages that are adjacent on the device go in one transfer, through the exchange buffer's mirror. */
static void copy_head_side(const gpu_stage *g, const page_transfer *t, head_side s)
{
    size_t bytes = KV_PAGE * s.cache->nb[1];
    uint8_t *staging = g->exchange.mirror;
    int most = (int)(g->footprint.exchange_bytes / bytes);
    assert(most >= 1);
    for (int first = 0, count; first < t->count; first += count) {
        int cell = inputs_cell(g, t->kind, t->sequence, (t->first + first) * KV_PAGE);
        count = adjacent_pages(g, t, first, most);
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
                copy_head_side(g, t, (head_side){cache, side, head, end});
                end += KV_PAGE * cache->nb[1];
            }
    }
    pages_clear_unused(g->setting.sequences, t, offset, end - offset);
}
