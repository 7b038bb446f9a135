/* cuda_footprint.c - walks over the model's matrices, and grows each buffer to the most that any use of it
 * needs. Those uses are in device/cuda/layers.c, and the two must agree. */
#include "plan/cuda_footprint.h"

#include "base/numbers.h"

/* Large enough to keep the bus busy, and small beside a layer. */
#define STREAM_DOCK_BYTES (64 * MIB)
/* For a stage that does not stream, whose docks serve only at the start. */
#define LOADING_DOCK_BYTES (16 * MIB)
/* The driver gives out memory in units of this size, and packs small allocations into shared ones. */
#define DRIVER_UNIT (2 * MIB)

size_t cuda_stride(const matrix *m)
{
    if (m->type == TYPE_Q8_0) /* its rows can end within a tile, which is then filled up */
        return (size_t)chunks_in(m->cols) * sizeof(tile_q8_0);
    return is_tiled((int)m->type) ? BAND * m->row_bytes : m->row_bytes;
}

size_t cuda_matrix_bytes(const matrix *m)
{
    int strides = is_tiled((int)m->type) ? divide_up(m->rows, BAND) : m->rows;
    return round_up((size_t)strides * cuda_stride(m), 16);
}

size_t cuda_expert_bytes(const feed_forward *f)
{
    return cuda_matrix_bytes(&f->gate) + cuda_matrix_bytes(&f->up) + cuda_matrix_bytes(&f->down);
}

int cuda_most_batches(const shape *s, int rows, int batch_rows)
{
    int pairs = rows * s->experts_used;
    /* Each expert can end in a batch that is not full. It has at most `rows` pairs, so it can have batches
     * before that one only if the rows are more than a batch. */
    int full = rows > batch_rows ? pairs / batch_rows : 0;
    return min_int(pairs, s->experts + full);
}

static size_t take(size_t *end, int count, size_t each)
{
    size_t start = *end;
    *end = round_up(start + (size_t)count * each, 16);
    return start;
}

cuda_inputs cuda_inputs_at(const shape *s, int sequences, int rows)
{
    cuda_inputs at = {0};
    at.lengths = take(&at.end, sequences, sizeof(int));
    at.runs = take(&at.end, sequences, sizeof(row_run));
    at.places = take(&at.end, rows, sizeof(row_place));
    at.picked = take(&at.end, rows, sizeof(int));
    for (int i = 0; i < COUNT_OF(at.angles); i++)
        at.angles[i] = take(&at.end, rows, sizeof(rope_angles));
    at.residual = take(&at.end, rows, (size_t)s->hidden * sizeof(float));
    return at;
}

typedef struct {
    cuda_footprint *footprint;
    size_t padding;                 /* bytes that tiles and alignment add to the file's, over all matrices */
    size_t largest, widest, expert; /* the most bytes in a matrix, in a band, and in an expert */
} tally;

/* Grows `*bytes` to hold `count` items of `each` bytes. */
static void need(size_t *bytes, size_t count, size_t each)
{
    *bytes = max_size(*bytes, count * each);
}

/* Counts `copies` of a matrix that multiplies `rows` rows, which are packed in the
 * buffers from `packed` on. */
static void count_matrix(tally *t, const matrix *m, int copies, int packed, size_t rows)
{
    if (!m->rows)
        return;
    packed_form form = form_for((int)m->type);
    need(&t->footprint->card[packed + (int)form], rows, packed_row_bytes((int)form, m->cols));
    t->footprint->has_tables[m->type] = coded_levels(m->type) != NULL;
    t->padding += (size_t)copies * (cuda_matrix_bytes(m) - matrix_bytes(m));
    need(&t->largest, 1, matrix_bytes(m));
    need(&t->widest, BAND, m->row_bytes);
}

static void count_layer(tally *t, const model *m, int layer, size_t rows)
{
    const shape *s = &m->shape;
    const layer_weights *w = &m->layers[layer];
    size_t *card = t->footprint->card, pairs = rows * (size_t)s->experts_used;
    const matrix *normed[] = {&w->query,  &w->key,         &w->value,    &w->gate,
                              &w->router, &w->common.gate, &w->common.up};
    for (int i = 0; i < COUNT_OF(normed); i++)
        count_matrix(t, normed[i], 1, CARD_NORMED, rows);
    count_matrix(t, &w->output, 1, CARD_HIDDEN, rows);
    count_matrix(t, &w->common.down, 1, CARD_HIDDEN, rows);
    count_matrix(t, &w->experts.gate, s->experts, CARD_NORMED, rows);
    count_matrix(t, &w->experts.up, s->experts, CARD_NORMED, rows);
    count_matrix(t, &w->experts.down, s->experts, CARD_ROUTED_HIDDEN, pairs);
    need(&t->expert, 1, cuda_expert_bytes(&w->experts));

    need(&card[CARD_WIDE], rows * (size_t)max_int(w->query.rows, w->common.gate.rows), sizeof(float));
    need(&card[CARD_WIDE], pairs * (size_t)w->experts.gate.rows, sizeof(float));
    /* Few rows have every partition, and a long step at least one for each row. */
    size_t partitions = max_size(rows, min_size(rows, FEW_ROWS) * MOST_PARTITIONS);
    need(&card[CARD_WIDER], partitions * (size_t)s->layers[layer].heads, sizeof(partition_sum));
    need(&card[CARD_WIDER], pairs * (size_t)w->experts.down.rows, sizeof(float));
    need(&card[CARD_GATES], rows * (size_t)w->gate.rows, sizeof(float));
}

/* The buffers whose sizes follow from the shape alone. */
static void count_rows(cuda_footprint *f, const shape *s, const capacity *c, gpu_duties duties)
{
    size_t rows = (size_t)c->step_rows, few = min_size(rows, FEW_ROWS);
    size_t parts = max_size(rows, few * MOST_PARTS); /* of all rows together; a long step has one for each */
    size_t row = (size_t)s->hidden * sizeof(float), pairs = rows * (size_t)s->experts_used;
    size_t page = (size_t)(KV_PAGE * s->kv_heads) * footprint_head_bytes(c);
    size_t *card = f->card, *pinned = f->pinned;
    card[CARD_INPUTS] = pinned[PINNED_INPUTS] = cuda_inputs_at(s, c->sequences, c->step_rows).end;
    card[CARD_TABLE] = pinned[PINNED_TABLE] =
        (size_t)c->sequences * (size_t)footprint_pages(s, c).global * sizeof(int);
    card[CARD_HOMES] = pinned[PINNED_HOMES] = (size_t)((s->layer_count + 1) * s->experts) * sizeof(void *);
    card[CARD_KEYS] = card[CARD_VALUES] = rows * (size_t)s->kv_heads * HEAD_SIZE * sizeof(float);
    card[CARD_COMMON] = parts * row;
    card[CARD_SQUARES] = rows * row / GROUP;
    card[CARD_SCORES] = parts * (size_t)s->experts * sizeof(float);
    card[CARD_CHOICES] = pairs * sizeof(expert_choice);
    card[CARD_PAIRS] = pairs * sizeof(int);
    card[CARD_BATCHES] = (size_t)cuda_most_batches(s, c->step_rows, MANY_ROWS) * sizeof(expert_batch);
    card[CARD_COUNTERS] = (size_t)(1 + s->hidden / GROUP) * sizeof(int);
    card[CARD_SPILL] = shape_sliding_layers(s) ? rows / KV_PAGE * page : 0;
    card[CARD_LOGITS] = pinned[PINNED_LOGITS] = few * (size_t)s->vocabulary * sizeof(float);
    pinned[PINNED_ROWS] = max_size(max_size(rows, few * (MAX_TAPS + 1)) * row, (size_t)s->layer_count * page);
    pinned[PINNED_FLAGS] = 256; /* more than the two cache lines of handoff_flags */
    if (duties.hands_off) {
        pinned[PINNED_NORMED] = pinned[PINNED_SUMS] = rows * row;
        pinned[PINNED_CHOICES] = card[CARD_CHOICES];
        need(&card[CARD_WIDE], rows, row); /* where a borrowed layer's input lands */
    }
}

static cuda_footprint count_all(const model *m, const capacity *c, gpu_duties duties, size_t *padding)
{
    cuda_footprint f = {0};
    tally t = {&f};
    for (int l = 0; l < m->shape.layer_count; l++)
        count_layer(&t, m, l, (size_t)c->step_rows);
    count_matrix(&t, &m->head, 1, CARD_NORMED, (size_t)c->step_rows);
    count_rows(&f, &m->shape, c, duties);
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
        f.card[CARD_CODES] += f.has_tables[type] ? sizeof(code_tables) : 0;

    /* A streaming dock takes at most an eighth of a layer's experts. Any dock takes an expert, and a band. */
    size_t streamed =
        min_size(STREAM_DOCK_BYTES, t.expert * (size_t)min_int(m->shape.experts / 8, MOST_IN_SHIPMENT));
    f.docks = duties.streams ? MOST_DOCKS : 2;
    f.dock_bytes = duties.streams ? streamed : min_size(LOADING_DOCK_BYTES, t.largest);
    f.dock_bytes = max_size(f.dock_bytes, max_size(t.expert, t.widest));
    f.card[CARD_PASSING] = duties.streams ? f.dock_bytes + 16 : 0; /* rare types are read past their end */
    f.refill_bytes = duties.hands_off ? t.expert : 0;
    *padding = t.padding;
    return f;
}

cuda_footprint footprint_cuda(const model *m, const capacity *c, gpu_duties duties)
{
    return count_all(m, c, duties, &(size_t){0});
}

static size_t as_allocated(size_t bytes)
{
    return round_up(bytes, bytes > DRIVER_UNIT / 2 ? DRIVER_UNIT : 512);
}

static gpu_scratch scratch_bytes(const model *m, const capacity *c, gpu_duties duties)
{
    gpu_scratch total = {0};
    cuda_footprint f = count_all(m, c, duties, &total.on_device);
    total.on_host = (size_t)f.docks * as_allocated(f.dock_bytes) + as_allocated(f.refill_bytes);
    total.on_device += total.on_host;   /* a dock has as much on the card as in RAM */
    total.on_device += 3 * DRIVER_UNIT; /* for the rounding of the weights, the KV and the cache */
    for (int i = 0; i < CARD_BUFFERS; i++)
        total.on_device += as_allocated(f.card[i]);
    for (int i = 0; i < PINNED_BUFFERS; i++)
        total.on_host += f.pinned[i];
    return total;
}

/* One layer's pages: a ring for each sequence in a window layer, and the shared set in a global one. */
static size_t kv_bytes(const shape *s, const capacity *c, int layer)
{
    page_counts pages = footprint_pages(s, c);
    size_t count = (size_t)(s->layers[layer].sliding ? pages.ring * c->sequences : pages.global);
    return count * (size_t)(KV_PAGE * s->kv_heads) * footprint_head_bytes(c);
}

const gpu_sizing CUDA_SIZING = {scratch_bytes,        kv_bytes,
                                .lends_kv = true,     .shares_steps = true,
                                .pins_weights = true, .overlaps_passes = true};
