/* ggml_footprint.c - upper bounds on what the graphs of device/ggml/ lay out. A tensor that is added there
 * needs a term here. */
#include "plan/ggml_footprint.h"

#include "base/numbers.h"

/* A whole step attends this far in one pass. Deeper, it is split, so that masks stay small. */
#define FULL_STEP_DEPTH 65536
/* The most in each stream buffer: large enough to keep the bus busy, and small beside a layer. */
#define STREAM_BYTES (96 * MIB)
/* Alignment, and the little that some back ends keep behind a result. */
#define SLACK (4 * MIB)
/* CUDA pads the last row of a quantized tensor to 512 values, and each stack can have scales. */
#define STREAM_SLACK (4096 + FEED_FORWARD_MATRICES * (SHAPE_MAX_EXPERTS / 4 * sizeof(float) + GPU_ALIGNMENT))

/* Floats of the compute buffer for each row, in the larger half of a layer. Memory is reused from one half to
 * the next. */
static size_t compute_values(const model *m, int layer, gpu_duties duties)
{
    const shape *s = &m->shape;
    const layer_weights *w = &m->layers[layer];
    size_t hidden = (size_t)s->hidden, used = (size_t)s->experts_used, width = (size_t)w->experts.down.cols;
    /* The input and the output; queries, keys and values before and after their norms or attention;
     * the gates. */
    size_t attention = 2 * hidden + 3 * (size_t)(w->query.rows + w->key.rows) + (size_t)w->gate.rows;
    /* The input and the output; gate, up and their product; the row's size. */
    size_t common = 2 * hidden + 3 * (size_t)w->common.down.cols + 1;
    if (s->layers[layer].dense)
        return max_size(attention, common);
    /* The router's four results; the same network for each choice, with a few numbers to weight it. */
    size_t routed = 4 * (size_t)s->experts + used * (3 * width + hidden + 8);
    /* Every choice's result; the input and the network of one choice at a time. */
    size_t streamed = duties.streams ? (used + 1) * hidden + 3 * width + 1 : 0;
    const feed_forward *e = &w->experts;
    size_t scales = e->gate.scale || e->up.scale || e->down.scale ? (size_t)s->experts + used : 0;
    return max_size(attention, max_size(common + routed, streamed) + scales);
}

/* The exchange buffer holds the inputs that program.c lists, each at an aligned address. */
static size_t exchange_bytes(const shape *s, const capacity *c, const ggml_footprint *f, gpu_duties duties)
{
    size_t rows = (size_t)c->step_rows, hidden = (size_t)s->hidden, used = (size_t)s->experts_used;
    /* For each row: its residual, position and index among the wanted; where its keys go in both kinds of
     * layer; its mask for the window layers. */
    size_t row = (hidden + 2) * sizeof(float) + 2 * (size_t)s->kv_heads * sizeof(int64_t) +
                 (size_t)f->ring_cells * sizeof(uint16_t);
    /* How many tensors may need aligning. The constant also leaves room to stage one head's page. */
    size_t tensors = 128 + 4 * ((size_t)c->sequences + rows / HEAD_ROWS);
    if (duties.hands_off) /* the normed row, the CPU's sum, the scores, and lists of choices */
        row += (2 * hidden + (size_t)s->experts + 6 * used) * sizeof(float);
    if (duties.streams)
        tensors += 4 * ((size_t)(s->experts / f->stream_experts) + used + 2);
    return rows * row + f->mask_values * sizeof(uint16_t) + tensors * GPU_ALIGNMENT;
}

/* The cells of so many pages, rounded up to what attention can cover. */
static int cells_for(int pages)
{
    return divide_up(pages * KV_PAGE, CELL_UNIT) * CELL_UNIT;
}

ggml_footprint footprint_ggml(const model *m, const capacity *c, gpu_duties duties)
{
    const shape *s = &m->shape;
    page_counts pages = footprint_pages(s, c);
    ggml_footprint f = {.global_cells = cells_for(pages.global),
                        .ring_cells = shape_sliding_layers(s) ? cells_for(pages.ring) : 0};
    f.ring_chunk = max_int((f.ring_cells - s->window + 1) / KV_PAGE * KV_PAGE, ATTENTION_CHUNK);
    f.copy_cells = max_int(f.global_cells, f.ring_cells * s->kv_heads);
    size_t rows = (size_t)c->step_rows, cells = (size_t)f.global_cells, values = 0, expert = 0;
    f.mask_values = min_size(rows * cells, max_size(rows * FULL_STEP_DEPTH, LEAST_ATTENTION_ROWS * cells));

    for (int l = 0; l < s->layer_count; l++) {
        values = max_size(values, compute_values(m, l, duties));
        expert = max_size(expert, feed_forward_bytes(&m->layers[l].experts));
    }
    size_t head = HEAD_ROWS * (size_t)(s->vocabulary + s->hidden);
    bool quantized = c->kv_types[KV_KEYS] != TYPE_F16 || c->kv_types[KV_VALUES] != TYPE_F16;
    size_t copy = quantized ? (size_t)f.copy_cells * KV_SIDES * HEAD_SIZE * sizeof(uint16_t) : 0;
    f.compute_bytes = max_size(rows * values, head) * sizeof(float) + copy + SLACK;

    /* A batch is at most a quarter of a layer, so that uploading and computing can overlap. */
    f.stream_experts = max_int((int)min_size(STREAM_BYTES / max_size(expert, 1), (size_t)s->experts / 4), 1);
    if (duties.streams)
        f.stream_bytes = round_up((size_t)f.stream_experts * expert + STREAM_SLACK, GPU_ALIGNMENT);
    f.exchange_bytes = exchange_bytes(s, c, &f, duties);
    return f;
}

static gpu_scratch scratch_bytes(const model *m, const capacity *c, gpu_duties duties)
{
    ggml_footprint f = footprint_ggml(m, c, duties);
    size_t mirrored = f.exchange_bytes + 2 * f.stream_bytes;
    return (gpu_scratch){f.compute_bytes + mirrored, mirrored};
}

static size_t kv_bytes(const shape *s, const capacity *c, int layer)
{
    page_counts pages = footprint_pages(s, c);
    int cells = s->layers[layer].sliding ? cells_for(pages.ring) * c->sequences : cells_for(pages.global);
    return (size_t)cells * (size_t)s->kv_heads * footprint_head_bytes(c);
}

const gpu_sizing GGML_SIZING = {scratch_bytes, kv_bytes};
