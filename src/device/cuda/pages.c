/* pages.c - copying pages of keys and values to and from the host. They have the same bytes on both.
 *
 * The caller's memory is not pinned, so pages pass through PINNED_ROWS, as many at a time as fit. There a
 * page is [the stage's layers of its kind][page_bytes]. */
#include "base/numbers.h"
#include "device/cuda/state.h"
#include "device/gpu/transfers.h"

/* Orders the copies, one for each layer, of the sequence's page `index`, which is at `staged` on the host. */
static void order_page(cuda_stage *g, const page_transfer *t, int index, uint8_t *staged)
{
    const sequences *table = g->setting.sequences;
    bool sliding = t->kind == WINDOW_LAYERS;
    int page = sliding ? t->sequence * table->counts.ring + index % table->counts.ring
                       : table->all[t->sequence].pages[index];
    size_t bytes = 0;
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++) {
        if (g->shape->layers[layer].sliding != sliding)
            continue;
        uint8_t *kept = g->layers[layer].pages + (size_t)page * g->page_bytes;
        if (t->to_device)
            link_upload(&g->link, kept, staged + bytes, g->page_bytes);
        else
            link_download(&g->link, staged + bytes, kept, g->page_bytes);
        bytes += g->page_bytes;
    }
}

void pages_transfer(cuda_stage *g, const page_transfer *t, size_t offset)
{
    uint8_t *staging = g->pinned[PINNED_ROWS];
    size_t bytes = 0;
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++)
        if (g->shape->layers[layer].sliding == (t->kind == WINDOW_LAYERS))
            bytes += g->page_bytes;
    if (!bytes)
        return;
    int most = (int)(g->footprint.pinned[PINNED_ROWS] / bytes);
    assert(most > 0);
    for (int first = 0; first < t->count; first += most) {
        int count = min_int(most, t->count - first);
        for (int i = 0; i < count; i++) {
            if (t->to_device)
                memcpy(staging + (size_t)i * bytes, t->pages[first + i] + offset, bytes);
            order_page(g, t, t->first + first + i, staging + (size_t)i * bytes);
        }
        if (!link_wait(&g->link))
            return;
        for (int i = 0; i < count && !t->to_device; i++)
            memcpy(t->pages[first + i] + offset, staging + (size_t)i * bytes, bytes);
    }
    pages_clear_unused(g->setting.sequences, t, offset, bytes);
}
