/* kv_store.c - writes a chunk's keys and values into the cache.
 *
 * They come from `scratch.keys` and `scratch.values`, which are [step rows][kv_heads][HEAD_SIZE]. Everything
 * is borrowed from the pass, and the pool's tasks do the writing. */
#include "device/cpu/chunk.h"
#include "device/cpu/phase.h"

void chunk_store_row(const chunk *c, int row, int kv_head, kv_side side)
{
    const pass *p = c->pass;
    const step_row *r = &p->step->rows[row];
    tensor_type type = p->kv.capacity.kv_types[side];
    int cell = r->position % KV_PAGE;
    float *head = float_row(side == KV_KEYS ? p->scratch.keys : p->scratch.values,
                            row * p->model->shape.kv_heads + kv_head, HEAD_SIZE);
    uint8_t *stored = kv_page_at(&p->kv, c->layer, kv_head, r->sequence, r->position / KV_PAGE) +
                      p->kv.footprint.side_offsets[side];
    /* Kernels multiply the whole page and give unseen cells a weight of zero, which would not cancel a NaN
     * that the page's last owner left there. */
    if (cell == 0)
        memset(stored, 0, kv_side_bytes(type));
    if (side == KV_KEYS)
        norm_and_rotate(c, head, c->weights->key_norm, row);
    kv_side_store(stored, side, type, cell, head);
}

/* The chunk's rows, cut where a page or a sequence ends. Tasks are numbered [kv_heads][sides][pages]. */
typedef struct {
    const chunk *chunk;
    int pages;
    int starts[ATTENTION_CHUNK + 1]; /* page i has the rows from starts[i] up to starts[i + 1] */
} storing;

static void store_side(void *context, int task, int thread)
{
    (void)thread;
    const storing *job = context;
    int page = task % job->pages, side = task / job->pages % KV_SIDES, head = task / job->pages / KV_SIDES;
    for (int row = job->starts[page]; row < job->starts[page + 1]; row++)
        chunk_store_row(job->chunk, row, head, (kv_side)side);
}

void chunk_store(const chunk *c)
{
    const step_row *rows = c->pass->step->rows;
    storing job = {.chunk = c};
    for (int row = c->first_row; row < c->end_row; row++)
        if (row == c->first_row || rows[row].position % KV_PAGE == 0 ||
            rows[row].sequence != rows[row - 1].sequence)
            job.starts[job.pages++] = row;
    job.starts[job.pages] = c->end_row;
    run_phase(c->pass, "store keys and values", store_side, &job,
              job.pages * KV_SIDES * c->pass->model->shape.kv_heads);
}
