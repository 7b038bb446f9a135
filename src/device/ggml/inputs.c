/* inputs.c - what a pass tells the device: where its rows' keys go, and which cells each row may see.
 *
 * A global layer's cells are the shared pages in order, and a window layer has a ring for each sequence. ggml
 * attends to one unbroken range of cells, so a mask hides whatever in it is not the row's to see. It runs on
 * the engine's thread, and owns nothing. */
#include "base/numbers.h"
#include "device/ggml/program.h"

#include <assert.h>

/* What a mask adds to a score, in f16: zero, which memset can write, and minus infinity. */
#define SEEN 0x0000
#define UNSEEN 0xfc00

/* The run that starts at row `first`. Its ranges of cells are widened to multiples of CELL_UNIT. */
static run run_at(const gpu_stage *g, const step *s, int first)
{
    run r = {.sequence = s->rows[first].sequence};
    while (first + r.rows < s->count && s->rows[first + r.rows].sequence == r.sequence)
        r.rows++;
    const int *pages = g->setting.sequences->all[r.sequence].pages;
    int last = s->rows[first + r.rows - 1].position, low = pages[0], high = pages[0];
    for (int i = 1; i <= last / KV_PAGE; i++) {
        low = min_int(low, pages[i]);
        high = max_int(high, pages[i]);
    }
    int start = low * KV_PAGE / CELL_UNIT * CELL_UNIT, ring = g->footprint.ring_cells;
    r.cells[GLOBAL_LAYERS] =
        (cell_range){start, divide_up((high + 1) * KV_PAGE, CELL_UNIT) * CELL_UNIT - start};
    r.cells[WINDOW_LAYERS] =
        (cell_range){r.sequence * ring, min_int(divide_up(last + 1, CELL_UNIT) * CELL_UNIT, ring)};
    return r;
}

int inputs_rows_in_pass(const gpu_stage *g, const step *s)
{
    size_t left = g->footprint.mask_values;
    for (int first = 0; first < s->count;) {
        run r = run_at(g, s, first);
        size_t cells = (size_t)r.cells[GLOBAL_LAYERS].count;
        if ((size_t)r.rows * cells > left)
            return first + (int)(left / cells);
        left -= (size_t)r.rows * cells;
        first += r.rows;
    }
    return s->count;
}

void inputs_shape(const gpu_stage *g, const step *s, pass_shape *form)
{
    *form = (pass_shape){.from_taps = s->from_taps};
    for (int layer = 0; layer < g->share->end_layer; layer++)
        form->tapped[layer] = step_taps_layer(s, layer);
    for (; form->rows < s->count; form->run_count++) {
        assert(form->run_count < MAX_SEQUENCES);
        form->runs[form->run_count] = run_at(g, s, form->rows);
        form->rows += form->runs[form->run_count].rows;
    }
    for (int row = 0; g->share->head && row < s->count; row++)
        if (s->rows[row].wants_logits)
            form->wanted++;
}

int inputs_cell(const gpu_stage *g, layer_kind kind, int owner, int position)
{
    int ring = g->footprint.ring_cells;
    if (kind == WINDOW_LAYERS)
        return owner * ring + position % ring;
    return g->setting.sequences->all[owner].pages[position / KV_PAGE] * KV_PAGE + position % KV_PAGE;
}

/* Writes a chunk's mask and places on the host. `rows` points to its first row. */
static void fill_chunk(const gpu_stage *g, layer_kind kind, const chunk *c, const step_row *rows)
{
    const shape *s = &g->setting.model->shape;
    const ggml_footprint *f = &g->footprint;
    int owner = rows->sequence, window = kind == WINDOW_LAYERS ? s->window : SHAPE_MAX_CONTEXT;
    int64_t head_cells =
        kind == WINDOW_LAYERS ? f->ring_cells * g->setting.plan->capacity.sequences : f->global_cells;
    int64_t *place = mirror_of(g, c->places);
    uint16_t *mask = mirror_of(g, c->mask);
    /* Start from what the position before the chunk saw, a page at a time. */
    for (int i = 0; i < c->cells.count; i++)
        mask[i] = UNSEEN;
    for (int seen = max_int(rows->position - window, 0), count; seen < rows->position; seen += count) {
        count = min_int(KV_PAGE - seen % KV_PAGE, rows->position - seen);
        memset(mask + inputs_cell(g, kind, owner, seen) - c->cells.first, SEEN, (size_t)count * sizeof *mask);
    }
    /* Each row sees what the one before it did, less the start of the window, and itself. */
    for (const step_row *r = rows; r < rows + c->rows; r++, mask += c->cells.count) {
        int cell = inputs_cell(g, kind, owner, r->position);
        assert(cell >= c->cells.first && cell < c->cells.first + c->cells.count);
        if (r > rows)
            memcpy(mask, mask - c->cells.count, (size_t)c->cells.count * sizeof *mask);
        if (r->position >= window)
            mask[inputs_cell(g, kind, owner, r->position - window) - c->cells.first] = UNSEEN;
        mask[cell - c->cells.first] = SEEN;
        for (int head = 0; head < s->kv_heads; head++)
            *place++ = head * head_cells + cell;
    }
}

void inputs_push(const gpu_stage *g, const program *p, const step *s)
{
    int32_t *positions = mirror_of(g, p->positions), *wanted = mirror_of(g, p->wanted);
    memcpy(mirror_of(g, p->residual), host_buffers(g->host).residual, ggml.nbytes(p->residual));
    for (int row = 0, count = 0; row < s->count; row++) {
        positions[row] = s->rows[row].position;
        if (count < p->shape.wanted && s->rows[row].wants_logits) {
            wanted[count / HEAD_ROWS * WANTED_STRIDE + count % HEAD_ROWS] = row;
            count++;
        }
    }
    for (layer_kind kind = GLOBAL_LAYERS; kind < LAYER_KINDS; kind++)
        for (const chunk *c = p->chunks[kind]; c; c = c->next)
            fill_chunk(g, kind, c, s->rows + c->first_row);
    exchange_push(g, p->residual, p->wanted);
}
