#include "device/cpu/kv.h"

#include "base/numbers.h"
#include "base/pages.h"

static size_t total_bytes(const kv *c)
{
    return c->footprint.ring_bytes + c->footprint.pool_bytes;
}

bool kv_open(kv *c, const sequences *table, int layers, error *err)
{
    const shape *s = table->shape;
    *c = (kv){.sequences = table,
              .capacity = table->capacity,
              .footprint = footprint_kv(s, &table->capacity, layers)};
    for (int l = 0, sliding = 0; l < layers; l++)
        c->rank[l] = s->layers[l].sliding ? sliding++ : l - sliding;
    c->memory = pages_allocate(total_bytes(c), true);
    return c->memory || fail(err, "not enough memory for the %.1f GiB KV cache of %d tokens; lower -c",
                             in_gib(total_bytes(c)), c->capacity.context);
}

void kv_close(kv *c)
{
    pages_free(c->memory, total_bytes(c));
}

uint8_t *kv_page_at(const kv *c, int layer, int head, int owner, int index)
{
    const kv_footprint *f = &c->footprint;
    const shape *s = c->sequences->shape;
    bool sliding = s->layers[layer].sliding;
    /* Both parts are [page][layer][head], so a short context touches little of each. */
    int page =
        sliding ? owner * f->pages.ring + index % f->pages.ring : c->sequences->all[owner].pages[index];
    int layers = sliding ? f->sliding_layers : f->global_layers;
    size_t slot =
        ((size_t)page * (size_t)layers + (size_t)c->rank[layer]) * (size_t)s->kv_heads + (size_t)head;
    return c->memory + (sliding ? 0 : f->ring_bytes) + slot * f->page_bytes;
}
