/* kv.c - finds pages in the CPU's one block of KV memory, and copies them. */
#include "device/cpu/kv.h"

#include "base/numbers.h"
#include "base/virtual_memory.h"

#include <assert.h>

static size_t total_bytes(const kv *c)
{
    return c->footprint.ring_bytes + c->footprint.global_bytes;
}

bool kv_open(kv *c, const sequences *table, int layers, error *err)
{
    const shape *s = table->shape;
    *c = (kv){.sequences = table,
              .capacity = table->capacity,
              .footprint = footprint_kv(s, &table->capacity, layers)};
    int counted[LAYER_KINDS] = {0};
    for (int l = 0; l < layers; l++) {
        layer_kind kind = s->layers[l].sliding ? WINDOW_LAYERS : GLOBAL_LAYERS;
        c->rank[l] = counted[kind];
        counted[kind]++;
    }
    c->memory = virtual_allocate(total_bytes(c), true);
    return c->memory || fail(err, "not enough memory for the %.1f GiB KV cache of %d tokens; lower -c",
                             in_gib(total_bytes(c)), c->capacity.context);
}

void kv_close(kv *c)
{
    virtual_free(c->memory, total_bytes(c));
}

/* The size of one page in all heads of all the layers of one kind. */
static size_t all_layers_bytes(const kv *c, bool sliding)
{
    int layers = sliding ? c->footprint.sliding_layers : c->footprint.global_layers;
    return (size_t)(layers * c->sequences->shape->kv_heads) * c->footprint.page_bytes;
}

/* Both the rings and the global pages are [page][layer][head]. So a short context touches little memory, and
 * a page has the layout that it has in a page_transfer. */
static uint8_t *all_layers_at(const kv *c, bool sliding, int sequence, int index)
{
    const kv_footprint *f = &c->footprint;
    assert(sequence >= 0 && sequence < c->capacity.sequences && index >= 0 && index < f->pages.global);
    if (sliding) {
        int page = sequence * f->pages.ring + index % f->pages.ring;
        return c->memory + (size_t)page * all_layers_bytes(c, true);
    }
    int page = c->sequences->all[sequence].pages[index];
    return c->memory + f->ring_bytes + (size_t)page * all_layers_bytes(c, false);
}

uint8_t *kv_page_at(const kv *c, int layer, int head, int sequence, int index)
{
    const shape *s = c->sequences->shape;
    return all_layers_at(c, s->layers[layer].sliding, sequence, index) +
           (size_t)(c->rank[layer] * s->kv_heads + head) * c->footprint.page_bytes;
}

typedef struct {
    const kv *cache;
    const page_transfer *transfer;
    size_t offset;
    int layers; /* of the transfer's kind */
} copying;

/* A task is one layer of one page. */
static void copy_layer(void *context, int task, int thread)
{
    (void)thread;
    const copying *c = context;
    const page_transfer *t = c->transfer;
    bool sliding = t->kind == WINDOW_LAYERS;
    int page = task / c->layers;
    size_t bytes = all_layers_bytes(c->cache, sliding) / (size_t)c->layers;
    size_t at = (size_t)(task % c->layers) * bytes;
    uint8_t *ours = all_layers_at(c->cache, sliding, t->sequence, t->first + page) + at;
    uint8_t *theirs = t->pages[page] + c->offset + at;
    if (t->to_device)
        memcpy(ours, theirs, bytes);
    else
        memcpy(theirs, ours, bytes);
}

void kv_copy(const kv *c, const page_transfer *t, size_t offset, pool *threads)
{
    int layers = t->kind == WINDOW_LAYERS ? c->footprint.sliding_layers : c->footprint.global_layers;
    pool_run(threads, copy_layer, &(copying){c, t, offset, layers}, t->count * layers);
}
