/* The attention half of a layer.
 *
 * A task takes one KV head and a tile of rows, and reads each page once for all their queries. Pages are
 * dealt into strands by position alone, and the strands' sums are folded in order. Whether one thread runs
 * all the strands or each has its own, the arithmetic is the same, and so are the bits. */
#include "base/numbers.h"
#include "device/cpu/pass.h"

#include <math.h>

#define TILE_ROWS 8
#define STRAND_RUN 2 /* consecutive pages that go to one strand */

/* Adjacent live rows of one sequence. */
typedef struct {
    int first, count; /* within the live rows */
} tile;

/* One chunk of a step's rows in one layer. */
typedef struct {
    pass *pass;
    const layer_weights *weights;
    int layer, heads, group;
    const rope *rope;
    const rope_turn *turns;
    int first_row, end_row;
    int first_live, end_live;
    tile tiles[ATTENTION_CHUNK];
    int tile_count;
} chunk;

static void norm_and_rotate(const chunk *c, float *head, const float *norm, int row)
{
    c->pass->kernels->rms_norm(head, head, norm, HEAD_SIZE, c->pass->model->shape.epsilon);
    rope_apply(head, c->rope, &c->turns[row]);
}

static void store_head(void *context, int head, int thread)
{
    (void)thread;
    const chunk *c = context;
    pass *p = c->pass;
    for (int row = c->first_row; row < c->end_row; row++) {
        const step_row *r = &p->step->rows[row];
        int index = row * p->model->shape.kv_heads + head, slot = r->position % KV_PAGE;
        float *key = float_row(p->scratch.keys, index, HEAD_SIZE);
        uint8_t *page = kv_page_at(&p->kv, c->layer, head, r->sequence, r->position / KV_PAGE);
        if (slot == 0) /* unseen slots get a weight of zero, which would not cancel a stale NaN */
            memset(page, 0, p->kv.footprint.page_bytes);
        norm_and_rotate(c, key, c->weights->key_norm, row);
        const float *sides[KV_SIDES] = {key, float_row(p->scratch.values, index, HEAD_SIZE)};
        for (kv_side side = KV_KEYS; side < KV_SIDES; side++)
            kv_side_store(page + p->kv.footprint.side_offsets[side], side, p->kv.capacity.kv_types[side],
                          slot, sides[side]);
    }
}

/* The queries of a tile that share one KV head: query q is row q / group, head q % group of the group. */
typedef struct {
    const chunk *chunk;
    tile tile;
    int kv_head, count, sequence;
    int first_page, last_page; /* that any of them sees */
    int first_seen[ATTEND_MAX_QUERIES], last_seen[ATTEND_MAX_QUERIES];
    thread_scratch *scratch;
} query_set;

static int query_row(const query_set *set, int q)
{
    return row_at(set->chunk->pass->live, set->tile.first + q / set->chunk->group);
}

/* The query's index among all heads of all rows. */
static int query_index(const query_set *set, int q)
{
    const chunk *c = set->chunk;
    return query_row(set, q) * c->heads + set->kv_head * c->group + q % c->group;
}

/* Tasks go head by head, so that neighbouring ones read the same keys. */
static void select_queries(query_set *set, const chunk *c, int task, int thread)
{
    const pass *p = c->pass;
    int window = p->model->shape.layers[c->layer].sliding ? p->model->shape.window : SHAPE_MAX_CONTEXT;
    set->chunk = c;
    set->tile = c->tiles[task % c->tile_count];
    set->kv_head = task / c->tile_count;
    set->count = set->tile.count * c->group;
    set->sequence = p->step->rows[query_row(set, 0)].sequence;
    set->scratch = &p->scratch.threads[thread];
    set->first_page = max_int(p->step->rows[query_row(set, 0)].position - window + 1, 0) / KV_PAGE;
    set->last_page = p->step->rows[query_row(set, set->count - 1)].position / KV_PAGE;
    for (int q = 0; q < set->count; q++) {
        set->last_seen[q] = p->step->rows[query_row(set, q)].position;
        set->first_seen[q] = max_int(set->last_seen[q] - window + 1, 0);
    }
}

static void load_queries(const query_set *set)
{
    const chunk *c = set->chunk;
    for (int q = 0; q < set->count; q++) {
        const float *raw = float_row(c->pass->scratch.wide, query_index(set, q), HEAD_SIZE);
        float *query = set->scratch->attention.queries[q];
        memcpy(query, raw, HEAD_SIZE * sizeof *query);
        norm_and_rotate(c, query, c->weights->query_norm, query_row(set, q));
        for (int i = 0; i < HEAD_SIZE; i++)
            query[i] *= 1 / sqrtf(HEAD_SIZE);
        if (c->pass->kv.capacity.kv_types[KV_KEYS] != TYPE_F16)
            round_query(&set->scratch->attention.rounded[q], query);
    }
}

/* The strand's first page from `page` on that the set sees, or -1. */
static int strand_page(const query_set *set, int strand, int page)
{
    page = max_int(page, set->first_page);
    while (page / STRAND_RUN % ATTENTION_STRANDS != strand)
        page++;
    return page <= set->last_page ? page : -1;
}

static void clear_sums(attention_sum *sums, int count)
{
    for (int q = 0; q < count; q++)
        sums[q] = (attention_sum){.peak = -INFINITY};
}

static void attend_strand(const query_set *set, int strand, attention_sum *sums)
{
    const pass *p = set->chunk->pass;
    attend_args a = {.queries = set->scratch->attention.queries[0],
                     .rounded = set->scratch->attention.rounded,
                     .types = {p->kv.capacity.kv_types[KV_KEYS], p->kv.capacity.kv_types[KV_VALUES]},
                     .first_seen = set->first_seen,
                     .last_seen = set->last_seen,
                     .sums = sums,
                     .count = set->count};
    clear_sums(sums, set->count);
    for (int page = strand_page(set, strand, 0), next; page >= 0; page = next) {
        const uint8_t *stored = kv_page_at(&p->kv, set->chunk->layer, set->kv_head, set->sequence, page);
        next = strand_page(set, strand, page + 1);
        a.page_start = page * KV_PAGE;
        a.sides[KV_KEYS] = stored + p->kv.footprint.side_offsets[KV_KEYS];
        a.sides[KV_VALUES] = a.upcoming[KV_KEYS] = stored + p->kv.footprint.side_offsets[KV_VALUES];
        a.upcoming[KV_VALUES] =
            next < 0 ? NULL : kv_page_at(&p->kv, set->chunk->layer, set->kv_head, set->sequence, next);
        p->kernels->attend(&a);
    }
}

static void fold_sums(attention_sum *restrict totals, const attention_sum *restrict parts, int count)
{
    for (int q = 0; q < count; q++) {
        attention_sum *total = &totals[q];
        const attention_sum *part = &parts[q];
        if (part->total == 0) /* the strand has no key that this query sees */
            continue;
        bool higher = part->peak > total->peak;
        float ratio = expf(-fabsf(part->peak - total->peak)), keep = higher ? ratio : 1,
              add = higher ? 1 : ratio;
        total->peak = higher ? part->peak : total->peak;
        total->total = total->total * keep + part->total * add;
        for (int i = 0; i < HEAD_SIZE; i++)
            total->values[i] = total->values[i] * keep + part->values[i] * add;
    }
}

static float softplus(float x)
{
    return x > 20 ? x : log1pf(expf(x));
}

/* The gated result takes the query's place. */
static void write_results(const query_set *set, const attention_sum *totals)
{
    const chunk *c = set->chunk;
    const scratch *s = &c->pass->scratch;
    bool per_head = c->weights->gate.rows == c->heads;
    for (int q = 0; q < set->count; q++) {
        int index = query_index(set, q);
        float *out = float_row(s->wide, index, HEAD_SIZE);
        float scale = (per_head ? softplus(s->gates[index]) : 1) / totals[q].total;
        for (int i = 0; i < HEAD_SIZE; i++)
            out[i] = totals[q].values[i] * scale;
        for (int i = 0; !per_head && i < HEAD_SIZE; i++)
            out[i] *= softplus(float_row(s->gates, index, HEAD_SIZE)[i]);
    }
}

static attention_sum *shared_sums(const query_set *set, int strand)
{
    const chunk *c = set->chunk;
    int row = strand * ATTENTION_SPLIT_ROWS + set->tile.first - c->first_live;
    return &c->pass->scratch.strand_sums[row * c->heads + set->kv_head * set->count];
}

static bool is_split(const chunk *c)
{
    return c->end_live - c->first_live <= ATTENTION_SPLIT_ROWS;
}

static void attend_one_strand(void *context, int task, int thread)
{
    query_set set;
    int strand = task % ATTENTION_STRANDS;
    select_queries(&set, context, task / ATTENTION_STRANDS, thread);
    if (strand_page(&set, strand, 0) < 0)
        return;
    load_queries(&set);
    attend_strand(&set, strand, shared_sums(&set, strand));
}

/* Folds the strands, and first computes them unless other tasks have. */
static void attend_and_finish(void *context, int task, int thread)
{
    query_set set;
    select_queries(&set, context, task, thread);
    bool split = is_split(set.chunk);
    attention_sum *totals = set.scratch->attention.total;
    if (!split)
        load_queries(&set);
    clear_sums(totals, set.count);
    for (int strand = 0; strand < ATTENTION_STRANDS; strand++) {
        if (strand_page(&set, strand, 0) < 0)
            continue;
        attention_sum *part = split ? shared_sums(&set, strand) : set.scratch->attention.strand;
        if (!split)
            attend_strand(&set, strand, part);
        fold_sums(totals, part, set.count);
    }
    write_results(&set, totals);
}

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

void pass_attention(pass *p, int layer)
{
    const shape *s = &p->model->shape;
    const layer_weights *w = &p->model->layers[layer];
    const scratch *memory = &p->scratch;

    activations normed = {
        memory->normed, s->hidden, w->attention_norm, {&w->query, &w->key, &w->value, &w->gate}};
    projection inputs[] = {{.weights = &w->query, .set = p->live, .out = memory->wide},
                           {.weights = &w->key, .set = all_rows(p), .out = memory->keys},
                           {.weights = &w->value, .set = all_rows(p), .out = memory->values},
                           {.weights = &w->gate, .set = p->live, .out = memory->gates}};
    pass_prepare(p, &normed, all_rows(p));
    pass_project(p, &normed, inputs, COUNT_OF(inputs));

    bool sliding = s->layers[layer].sliding;
    chunk c = {.pass = p,
               .weights = w,
               .layer = layer,
               .heads = s->layers[layer].heads,
               .group = s->layers[layer].heads / s->kv_heads,
               .rope = sliding ? &p->model->sliding_rope : &p->model->global_rope,
               .turns = sliding ? memory->sliding_turns : memory->global_turns};
    while (c.end_row < p->step->count) {
        next_chunk(&c);
        pool_run(p->pool, store_head, &c, s->kv_heads);
        if (is_split(&c))
            pool_run(p->pool, attend_one_strand, &c, c.tile_count * s->kv_heads * ATTENTION_STRANDS);
        pool_run(p->pool, attend_and_finish, &c, c.tile_count * s->kv_heads);
    }

    activations attended = {memory->wide, w->output.cols, NULL, {&w->output}};
    projection output = {.weights = &w->output, .set = p->live, .out = memory->residual, .accumulate = true};
    pass_prepare(p, &attended, p->live);
    pass_project(p, &attended, &output, 1);
}
