#include "device/cpu/kv.h"

#include "base/numbers.h"
#include "base/pages.h"

#include <stdlib.h>

static size_t total_bytes(const kv *c)
{
    return c->footprint.ring_bytes + c->footprint.pool_bytes;
}

bool kv_open(kv *c, const shape *s, const capacity *limits, error *err)
{
    *c = (kv){.shape = s, .capacity = *limits, .footprint = footprint_kv(s, limits)};
    for (int l = 0; l < s->layer_count; l++)
        c->rank[l] = s->layers[l].sliding ? c->sliding_layers++ : l - c->sliding_layers;

    size_t pool_pages = (size_t)c->footprint.pool_pages, sequences = (size_t)limits->sequences;
    c->memory = pages_allocate(total_bytes(c), true);
    c->sequences = calloc(sequences, sizeof *c->sequences);
    c->free_pages = calloc((1 + sequences) * pool_pages, sizeof(int)); /* the sequences' tables follow */
    if (!c->memory || !c->sequences || !c->free_pages)
        return fail(err, "not enough memory for the %.1f GiB KV cache of %d tokens; lower -c",
                    in_gib(total_bytes(c)), limits->context);
    for (size_t i = 0; i < sequences; i++)
        c->sequences[i].pages = c->free_pages + (1 + i) * pool_pages;
    for (int page = c->footprint.pool_pages - 1; page >= 0; page--)
        c->free_pages[c->free_count++] = page;
    return true;
}

void kv_close(kv *c)
{
    pages_free(c->memory, total_bytes(c));
    free(c->sequences);
    free(c->free_pages);
}

void kv_extend(kv *c, int sequence)
{
    kv_sequence *s = &c->sequences[sequence];
    if (s->length % KV_PAGE == 0)
        s->pages[s->length / KV_PAGE] = c->free_pages[--c->free_count];
    s->length++;
    s->furthest = max_int(s->furthest, s->length);
    c->tokens++;
}

static bool ring_reaches(const kv *c, const kv_sequence *s, int length)
{
    int oldest_page = (s->furthest - 1) / KV_PAGE - c->footprint.ring_pages + 1;
    return c->sliding_layers == 0 || max_int(length - c->shape->window + 1, 0) / KV_PAGE >= oldest_page;
}

int kv_rewind(kv *c, int sequence, int length)
{
    kv_sequence *s = &c->sequences[sequence];
    length = min_int(length, s->length);
    if (length == 0 || !ring_reaches(c, s, length))
        length = s->furthest = 0;
    for (int index = divide_up(s->length, KV_PAGE); index > divide_up(length, KV_PAGE); index--)
        c->free_pages[c->free_count++] = s->pages[index - 1];
    c->tokens -= s->length - length;
    s->length = length;
    return length;
}

uint8_t *kv_page_at(const kv *c, int layer, int head, int sequence, int index)
{
    const kv_footprint *f = &c->footprint;
    bool sliding = c->shape->layers[layer].sliding;
    /* Both parts are [page][layer][head], so a short context touches only the start of each. */
    int page =
        sliding ? sequence * f->ring_pages + index % f->ring_pages : c->sequences[sequence].pages[index];
    int layers = sliding ? c->sliding_layers : c->shape->layer_count - c->sliding_layers;
    size_t slot =
        ((size_t)page * (size_t)layers + (size_t)c->rank[layer]) * (size_t)c->shape->kv_heads + (size_t)head;
    return c->memory + (sliding ? 0 : f->ring_bytes) + slot * f->page_bytes;
}
