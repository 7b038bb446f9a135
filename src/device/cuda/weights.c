/* Copying weights to the card: at the start, and into the expert cache. Pinning those that stay in RAM. */
#include "base/numbers.h"
#include "device/cuda/state.h"
#include "device/gpu/transfers.h"
#include "kernels/coded.h"

#include <unistd.h>

static void send_tables(cuda_stage *g, tensor_type type)
{
    code_tables *t = g->pinned[PINNED_ROWS];
    const codebook_entry *codebook = codebook_of(type);
    memset(t, 0, sizeof *t);
    memcpy(t->levels, coded_levels(type), sizeof t->levels);
    for (int entry = 0; entry < codebook_entries(type); entry++)
        for (int i = 0, mask = entry_weights(type) == 4 ? 15 : 3; i < entry_weights(type); i++)
            t->entries[entry] |= (uint32_t)(codebook[entry] >> entry_bit(type, i) & mask) << 4 * i;
    link_upload(&g->link, (void *)g->tables[type], t, sizeof *t);
    link_wait(&g->link);
}

static void send_cargo(cuda_stage *g, const cargo *c, uint8_t *const *homes)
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

static bool send_matrix(cuda_stage *g, const consignment *c, upload_progress *shown, error *err)
{
    const matrix *m = &c->source;
    int most = BAND * (int)(g->footprint.dock_bytes / (BAND * m->row_bytes));
    if (!weights_fetch(&g->setting, rows_of(m, 0, m->rows), err))
        return false;
    for (int first = 0; first < m->rows; first += most) {
        matrix sent = *m, piece = {matrix_row(m, (size_t)first), m->type, min_int(most, m->rows - first),
                                   m->cols, m->row_bytes};
        sent.rows = first;
        send_cargo(g, &(cargo){{piece}, 1}, (uint8_t *[]){c->home + cuda_matrix_bytes(&sent)});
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
        cargo c = {*stack};
        uint8_t *homes[MOST_IN_SHIPMENT];
        for (; e < end && c.count < dock_capacity(g->docks, stack); e++) {
            homes[c.count] = frame_address(g, layer, expert_cache_frame(&g->experts, layer, e));
            c.experts[c.count++] = (int16_t)e;
        }
        send_cargo(g, &c, homes);
    }
    for (int i = 0; i < COUNT_OF(spans); i++)
        weights_uploaded(&g->setting, spans[i], keeps_experts_in_ram(g, layer), shown);
    return true;
}

bool weights_upload(cuda_stage *g, upload_progress *shown, error *err)
{
    const consignment *all = (const consignment *)g->consignments.data;
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
        if (g->tables[type])
            send_tables(g, type);
    for (size_t i = 0; i < g->consignments.size / sizeof *all && !g->link.failed; i++)
        if (!send_matrix(g, &all[i], shown, err))
            return false;
    for (int layer = first_expert_layer(g); layer < g->share->end_layer && !g->link.failed; layer++)
        for (int first = 0, end; first < g->shape->experts; first = end + 1) {
            for (end = first;
                 end < g->shape->experts && expert_cache_frame(&g->experts, layer, end) != NO_FRAME;)
                end++;
            if (end > first && !send_experts(g, layer, first, end, shown, err))
                return false;
        }
    link_wait(&g->link);
    return link_is_sound(&g->bus, err) && link_is_sound(&g->link, err);
}

bool weights_refill(void *context, refill what, error *err)
{
    cuda_stage *g = context;
    card_link *link = &g->refill_link;
    link_enter(link);
    dock_load(&g->refill_dock, link,
              &(cargo){g->setting.model->layers[what.layer].experts, 1, {(int16_t)what.expert}}, NULL);
    dock_unload(&g->refill_dock, link, (uint8_t *[]){frame_address(g, what.layer, what.frame)}, NULL, 0);
    link_wait(link);
    expert_cached(&g->setting, what.layer, what.expert);
    return link_is_sound(link, err);
}

/* The file's tensors of a layer's experts. A fused one counts as the gate's. */
typedef struct {
    const matrix *stacks[NETWORK_PARTS];
    int count;
} expert_tensors;

static expert_tensors tensors_of(const cuda_stage *g, int layer)
{
    const feed_forward *f = &g->setting.model->layers[layer].experts;
    return (expert_tensors){{&f->down, &f->gate, &f->up}, NETWORK_PARTS - feed_forward_is_fused(f)};
}

/* The whole pages of a stack. Those at its ends may be shared with another, and can be pinned only once. */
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
        if (g->layers[layer].first_pinned < g->layers[layer].end_pinned)
            unpin_tensors(g, tensors_of(g, layer));
}
