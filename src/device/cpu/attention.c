/* attention.c - attention for a whole step, cut into chunks of rows and those into tiles.
 *
 * It borrows the pass, and runs between phases. attend.c has the work on each chunk. */
#include "base/numbers.h"
#include "device/cpu/chunk.h"

#define TILE_ROWS 8 /* at most; fewer where their queries would be too many for the kernel */
_Static_assert(SHAPE_MAX_GROUP <= ATTEND_MAX_QUERIES, "a tile holds at least one row");

/* Moves on to the next ATTENTION_CHUNK rows, and cuts the live ones among them into tiles. */
static void next_chunk(chunk *c)
{
    const pass *p = c->pass;
    int most = min_int(TILE_ROWS, ATTEND_MAX_QUERIES / c->group), sequence = -1;
    c->first_row = c->end_row;
    c->end_row = min_int(c->first_row + ATTENTION_CHUNK, p->step->count);
    c->first_live = c->end_live;
    c->tile_count = 0;
    for (; c->end_live < p->live.count && row_at(p->live, c->end_live) < c->end_row; c->end_live++) {
        int previous = sequence;
        sequence = p->step->rows[row_at(p->live, c->end_live)].sequence;
        if (c->tile_count == 0 || sequence != previous || c->tiles[c->tile_count - 1].count == most)
            c->tiles[c->tile_count++] = (tile){c->end_live, 0};
        c->tiles[c->tile_count - 1].count++;
    }
}

void pass_attend(pass *p, int layer, const activations *attended)
{
    const shape *s = &p->model->shape;
    const layer_weights *w = &p->model->layers[layer];
    const scratch *memory = &p->scratch;
    bool sliding = s->layers[layer].sliding;
    chunk c = {.pass = p,
               .weights = w,
               .layer = layer,
               .heads = s->layers[layer].heads,
               .group = s->layers[layer].heads / s->kv_heads,
               .rope = sliding ? &p->model->sliding_rope : &p->model->global_rope,
               .angles = sliding ? memory->sliding_angles : memory->global_angles};
    /* A task can pack its own results if those are whole input blocks. With few rows they always are, since
     * the merge is cut that way. With many, a task has one KV head's group of queries. */
    bool whole_blocks = p->live.count <= ATTENTION_SPLIT_ROWS || (c.group * HEAD_SIZE) % INPUT_BLOCK == 0;
    c.result = whole_blocks ? attended : NULL;
    while (c.end_row < p->step->count) {
        next_chunk(&c);
        chunk_attend(&c);
    }
    if (!c.result)
        pass_prepare(p, attended, p->live);
}
