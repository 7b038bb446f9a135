/* weights.c - copying weights to the card, at the start and into the expert cache, and pinning
 * those that stay in RAM.
 *
 * All weights go through docks. At the start, the pool fills one while the bus and the card empty another. */
#include "base/numbers.h"
#include "device/cuda/state.h"
#include "device/gpu/transfers.h"
#include "kernels/coded.h"

#include <unistd.h>

/* Builds a type's code_tables in PINNED_ROWS, which is free until the first step. It spreads each entry of
 * the CPU's codebook to a nibble for each weight. */
static void send_tables(cuda_stage *g, tensor_type type)
{
    code_tables *t = g->pinned[PINNED_ROWS];
    const codebook_entry *codebook = codebook_of(type);
    int mask = entry_weights(type) == 4 ? 15 : 3; /* an entry has four weights of 4 bits, or eight of 2 */
    assert(sizeof *t <= g->footprint.pinned[PINNED_ROWS]);
    memset(t, 0, sizeof *t);
    memcpy(t->levels, coded_levels(type), sizeof t->levels);
    for (int entry = 0; entry < codebook_entries(type); entry++)
        for (int i = 0; i < entry_weights(type); i++)
            t->entries[entry] |= (uint32_t)(codebook[entry] >> entry_bit(type, i) & mask) << 4 * i;
    link_upload(&g->link, (void *)g->tables[type], t, sizeof *t);
    link_wait(&g->link);
}

static void send_shipment(cuda_stage *g, const shipment *c, uint8_t *const *homes)
{
    dock *d = &g->docks[g->next_dock];
    g->next_dock = (g->next_dock + 1) % g->footprint.docks;
    dock_load(d, &g->bus, c, g->setting.pool);
    dock_unload(d, &g->link, homes, NULL, 0);
}

static span rows_of(const matrix *m, int first, int count)
{
    return (span){(const char *)matrix_row(m, (size_t)first), (size_t)count * m->row_bytes};
}

/* A matrix that is larger than a dock goes in pieces of whole bands. */
static bool send_matrix(cuda_stage *g, const matrix_upload *upload, upload_progress *shown, error *err)
{
    const matrix *m = &upload->source;
    int most = BAND * (int)(g->footprint.dock_bytes / (BAND * m->row_bytes));
    assert(most > 0);
    if (!weights_fetch(&g->setting, rows_of(m, 0, m->rows), err))
        return false;
    for (int first = 0; first < m->rows; first += most) {
        matrix piece = {matrix_row(m, (size_t)first), m->type, min_int(most, m->rows - first), m->cols,
                        m->row_bytes};
        matrix sent = *m; /* the rows before the piece */
        sent.rows = first;
        uint8_t *home = upload->home + cuda_matrix_bytes(&sent);
        send_shipment(g, &(shipment){.stack = {.gate = piece}, .count = 1}, &home);
    }
    weights_uploaded(&g->setting, rows_of(m, 0, m->rows), false, shown);
    return true;
}

/* Experts from `first` to `end`, all of which the card holds. */
static bool send_experts(cuda_stage *g, int layer, int first, int end, upload_progress *shown, error *err)
{
    const feed_forward *stack = &g->setting.model->layers[layer].experts;
    span spans[FEED_FORWARD_MATRICES];
    feed_forward_spans(stack, first, end - first, spans);
    for (int i = 0; i < COUNT_OF(spans); i++)
        if (!weights_fetch(&g->setting, spans[i], err))
            return false;
    for (int e = first; e < end;) {
        shipment c = {*stack};
        uint8_t *homes[MOST_IN_SHIPMENT];
        for (; e < end && c.count < dock_capacity(g->docks, stack); e++) {
            homes[c.count] = frame_address(g, layer, expert_cache_frame(&g->experts, layer, e));
            c.experts[c.count++] = (int16_t)e;
        }
        send_shipment(g, &c, homes);
    }
    for (int i = 0; i < COUNT_OF(spans); i++)
        weights_uploaded(&g->setting, spans[i], keeps_experts_in_ram(g, layer), shown);
    return true;
}

/* A layer's experts that have a frame. Adjacent ones go together, so that the file is read in long runs. */
static bool send_held_experts(cuda_stage *g, int layer, upload_progress *shown, error *err)
{
    int first = 0;
    while (first < g->shape->experts) {
        int end = first;
        while (end < g->shape->experts && expert_cache_frame(&g->experts, layer, end) != NO_FRAME)
            end++;
        if (end > first && !send_experts(g, layer, first, end, shown, err))
            return false;
        first = end + 1;
    }
    return true;
}

bool weights_upload(cuda_stage *g, upload_progress *shown, error *err)
{
    const matrix_upload *all = (const matrix_upload *)g->uploads.data;
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
        if (g->tables[type])
            send_tables(g, type);
    for (size_t i = 0; i < g->uploads.size / sizeof *all && !g->link.failed; i++)
        if (!send_matrix(g, &all[i], shown, err))
            return false;
    for (int layer = first_expert_layer(g); layer < g->share->end_layer && !g->link.failed; layer++)
        if (!send_held_experts(g, layer, shown, err))
            return false;
    link_wait(&g->link);
    return link_is_sound(&g->bus, err) && link_is_sound(&g->link, err);
}

bool weights_refill(void *context, refill what, error *err)
{
    cuda_stage *g = context;
    card_link *link = &g->refill_link;
    shipment one = {g->setting.model->layers[what.layer].experts, .count = 1,
                    .experts = {(int16_t)what.expert}};
    uint8_t *home = frame_address(g, what.layer, what.frame);
    link_enter(link);
    dock_load(&g->refill_dock, link, &one, NULL);
    dock_unload(&g->refill_dock, link, &home, NULL, 0);
    link_wait(link);
    expert_cached(&g->setting, what.layer, what.expert);
    return link_is_sound(link, err);
}

/* The file's tensors of a layer's experts. Where gate and up are fused in one, that counts
 * once, as the gate's. */
typedef struct {
    const matrix *stacks[NETWORK_PARTS];
    int count;
} expert_tensors;

static expert_tensors tensors_of(const cuda_stage *g, int layer)
{
    const feed_forward *f = &g->setting.model->layers[layer].experts;
    return (expert_tensors){{&f->down, &f->gate, &f->up}, feed_forward_is_fused(f) ? 2 : 3};
}

/* The pages of virtual memory that lie wholly within a stack. Those at its ends may be shared with another
 * tensor, and the driver pins a page only once. */
static span inner_pages(const cuda_stage *g, const matrix *stack)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = (page - (uintptr_t)stack->data % page) % page;
    size_t bytes = matrix_stride(stack) * (size_t)g->shape->experts;
    return (span){(const char *)stack->data + skipped, (bytes - min_size(skipped, bytes)) / page * page};
}

static void unpin_tensors(const cuda_stage *g, expert_tensors tensors)
{
    for (int i = 0; i < tensors.count; i++)
        driver.MemHostUnregister((void *)inner_pages(g, tensors.stacks[i]).data);
}

/* Pins all of a layer's tensors or none. One copy must not cross the edge of what is pinned, so only the
 * experts that lie wholly inside it, in every tensor, are then treated as pinned. */
static CUresult pin_layer(cuda_stage *g, int layer)
{
    expert_tensors tensors = tensors_of(g, layer);
    int first = 0, end = g->shape->experts;
    for (int i = 0; i < tensors.count; i++) {
        const matrix *stack = tensors.stacks[i];
        span inner = inner_pages(g, stack);
        size_t skipped = (size_t)(inner.data - (const char *)stack->data), each = matrix_stride(stack);
        first = max_int(first, (int)((skipped + each - 1) / each));
        end = min_int(end, (int)((skipped + inner.size) / each));
    }
    for (int i = 0; i < tensors.count && first < end; i++) {
        span inner = inner_pages(g, tensors.stacks[i]);
        CUresult result = driver.MemHostRegister((void *)inner.data, inner.size, 0);
        if (result != CUDA_SUCCESS) {
            tensors.count = i;
            unpin_tensors(g, tensors);
            return result;
        }
    }
    g->layers[layer].first_pinned = first;
    g->layers[layer].end_pinned = end;
    return CUDA_SUCCESS;
}

void weights_pin(cuda_stage *g)
{
    progress shown = progress_start("pinning the experts in RAM");
    CUresult result = CUDA_SUCCESS;
    int first = g->share->first_layer, layer = first;
    for (; layer < g->share->end_layer && result == CUDA_SUCCESS; layer++) {
        result = keeps_experts_in_ram(g, layer) ? pin_layer(g, layer) : CUDA_SUCCESS;
        progress_update(&shown, (double)(layer + 1 - first) / (g->share->end_layer - first));
    }
    progress_end(&shown);
    if (result != CUDA_SUCCESS)
        log_info("%s: cannot pin the experts from layer %d on (%s), so prompts copy them on their way",
                 g->link.card->name, layer - 1, driver_describe(result));
}

void weights_unpin(cuda_stage *g)
{
    for (int layer = g->share->first_layer; layer < g->share->end_layer; layer++)
        if (has_pinned_experts(g, layer))
            unpin_tensors(g, tensors_of(g, layer));
}
