/* attend.c - attention for one chunk of rows: softmax(q . keys / sqrt(HEAD_SIZE)) . values * softplus(gate).
 *
 * The queries of a tile that share a KV head read each page once, together. Pages are dealt into partitions
 * by position alone, and the partitions' sums are merged in order. With many rows, one task runs all the
 * partitions of its queries. With few, each partition is a task, so that one token can use many threads. The
 * arithmetic is the same, and so are the bits.
 *
 * `scratch.wide` is [step rows][heads][HEAD_SIZE]. It holds the queries at first, and each result
 * replaces its query. Everything is borrowed from the pass, and all but chunk_attend itself runs in the
 * pool's tasks. */
#include "base/numbers.h"
#include "device/cpu/chunk.h"
#include "device/cpu/phase.h"

#include <assert.h>
#include <math.h>

#define PARTITION_RUN 2                       /* consecutive pages that go to one partition */
#define BLOCK_HEADS (INPUT_BLOCK / HEAD_SIZE) /* heads whose results fill one input block */
#define NO_PAGE (-1)

/* The pages that any row of a tile sees, from `first` to `last` inclusive. */
typedef struct {
    int first, last;
} page_span;

/* The queries of a tile that share one KV head: query q is row q / group, head q % group of the group. */
typedef struct {
    const chunk *chunk;
    tile tile;
    int kv_head, count, sequence;
    page_span pages;
    int first_seen[ATTEND_MAX_QUERIES], last_seen[ATTEND_MAX_QUERIES]; /* [count] positions */
    thread_scratch *scratch;                                           /* has the queries themselves */
} query_set;

static const step_row *live_row(const chunk *c, int live)
{
    return &c->pass->step->rows[row_at(c->pass->live, live)];
}

static int first_position_seen(const chunk *c, int position)
{
    const shape *s = &c->pass->model->shape;
    return s->layers[c->layer].sliding ? max_int(position - s->window + 1, 0) : 0;
}

static page_span pages_seen(const chunk *c, tile t)
{
    return (page_span){first_position_seen(c, live_row(c, t.first)->position) / KV_PAGE,
                       live_row(c, t.first + t.count - 1)->position / KV_PAGE};
}

/* Runs of pages are dealt round the partitions. It depends on nothing but the position, so a row's sums are
 * grouped alike in any step. */
static int partition_of(int page)
{
    return page / PARTITION_RUN % ATTENTION_PARTITIONS;
}

/* The partition's first page in the span, or NO_PAGE. */
static int partition_page(page_span pages, int partition)
{
    int runs_ahead = (partition + ATTENTION_PARTITIONS - partition_of(pages.first)) % ATTENTION_PARTITIONS;
    int page = runs_ahead ? (pages.first / PARTITION_RUN + runs_ahead) * PARTITION_RUN : pages.first;
    return page <= pages.last ? page : NO_PAGE;
}

/* Fills `set`, and copies its queries to the thread's scratch: normed, rotated and divided by
 * sqrt(HEAD_SIZE). It leaves `wide` alone, because with few rows several tasks load the same queries. */
static void load_queries(query_set *set, const chunk *c, tile t, int kv_head, int thread)
{
    const pass *p = c->pass;
    set->chunk = c;
    set->tile = t;
    set->kv_head = kv_head;
    set->count = t.count * c->group;
    assert(set->count <= ATTEND_MAX_QUERIES);
    set->sequence = live_row(c, t.first)->sequence;
    set->pages = pages_seen(c, t);
    set->scratch = &p->scratch.threads[thread];
    for (int q = 0; q < set->count; q++) {
        int row = row_at(p->live, t.first + q / c->group), head = kv_head * c->group + q % c->group;
        float *query = set->scratch->attention.queries[q];
        set->last_seen[q] = p->step->rows[row].position;
        set->first_seen[q] = first_position_seen(c, set->last_seen[q]);
        memcpy(query, float_row(p->scratch.wide, row * c->heads + head, HEAD_SIZE),
               HEAD_SIZE * sizeof *query);
        norm_and_rotate(c, query, c->weights->query_norm, row);
        for (int i = 0; i < HEAD_SIZE; i++)
            query[i] *= 1 / sqrtf(HEAD_SIZE);
        if (p->kv.capacity.kv_types[KV_KEYS] != TYPE_F16)
            round_query(&set->scratch->attention.rounded[q], query);
    }
}

static void clear_sums(attention_sum *sums, int count)
{
    memset(sums, 0, (size_t)count * sizeof *sums);
    for (int q = 0; q < count; q++)
        sums[q].peak = -INFINITY;
}

/* NULL for NO_PAGE. */
static const uint8_t *stored_page(const query_set *set, int page)
{
    const chunk *c = set->chunk;
    return page == NO_PAGE ? NULL : kv_page_at(&c->pass->kv, c->layer, set->kv_head, set->sequence, page);
}

/* Sets sums[set->count] from the partition's pages alone. */
static void attend_partition(const query_set *set, int partition, attention_sum *sums)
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
    int page = partition_page(set->pages, partition);
    while (page != NO_PAGE) {
        const uint8_t *stored = stored_page(set, page);
        int next = partition_page((page_span){page + 1, set->pages.last}, partition);
        a.page_start = page * KV_PAGE;
        a.sides[KV_KEYS] = stored + p->kv.footprint.side_offsets[KV_KEYS];
        a.sides[KV_VALUES] = stored + p->kv.footprint.side_offsets[KV_VALUES];

        /* The kernel prefetches this page's values while it reads the keys, and the next page's keys while it
         * reads the values. After this partition, the thread probably runs the next one. */
        int upcoming = next;
        if (next == NO_PAGE)
            upcoming = partition_page(set->pages, (partition + 1) % ATTENTION_PARTITIONS);
        a.upcoming[KV_KEYS] = a.sides[KV_VALUES];
        a.upcoming[KV_VALUES] = stored_page(set, upcoming);
        p->kernels->attend(&a);
        page = next;
    }
}

/* ln(1 + e^x). Above 20 that is x to within f32 rounding, and e^x could overflow. */
static float softplus(float x)
{
    return x > 20 ? x : log1pf(expf(x));
}

/* Finishes the softmax of `count` heads of one live row from totals[count], and gates it. The results
 * take their queries' place. The gates are [step rows][heads], or else have a value for each value of
 * each head. */
static void write_results(const chunk *c, int live, int first_head, int count, const attention_sum *totals)
{
    const scratch *s = &c->pass->scratch;
    int row = row_at(c->pass->live, live);
    bool per_head = c->weights->gate.rows == c->heads;
    for (int h = 0; h < count; h++) {
        int index = row * c->heads + first_head + h;
        float *out = float_row(s->wide, index, HEAD_SIZE);
        float scale = (per_head ? softplus(s->gates[index]) : 1) / totals[h].total;
        for (int i = 0; i < HEAD_SIZE; i++)
            out[i] = totals[h].values[i] * scale;
        for (int i = 0; !per_head && i < HEAD_SIZE; i++)
            out[i] *= softplus(float_row(s->gates, index, HEAD_SIZE)[i]);
    }
    if (c->result)
        pass_prepare_blocks(c->pass, c->result, row, first_head * HEAD_SIZE, count * HEAD_SIZE);
}

/* The task for many rows: one tile and one KV head. Tasks go head by head, so that neighbouring ones read the
 * same keys. */
static void attend_all_partitions(void *context, int task, int thread)
{
    const chunk *c = context;
    query_set set;
    load_queries(&set, c, c->tiles[task % c->tile_count], task / c->tile_count, thread);
    attention_sum *totals = set.scratch->attention.total, *part = set.scratch->attention.partition;
    bool is_first = true;
    for (int partition = 0; partition < ATTENTION_PARTITIONS; partition++) {
        if (partition_page(set.pages, partition) == NO_PAGE)
            continue;
        if (is_first) { /* merging into empty sums would only copy */
            attend_partition(&set, partition, totals);
        } else {
            attend_partition(&set, partition, part);
            c->pass->kernels->merge_attention(totals, part, set.count);
        }
        is_first = false;
    }
    for (int r = 0; r < set.tile.count; r++, totals += c->group)
        write_results(c, set.tile.first + r, set.kv_head * c->group, c->group, totals);
}

/* The job for few rows. A task is one partition of one KV head, for every tile. No other task reads those
 * pages, so with few rows to store it can store them itself, which saves a phase. */
typedef struct {
    const chunk *chunk;
    bool stores;                          /* each task first stores the rows that fall in its pages */
    int partitions[ATTENTION_PARTITIONS]; /* [count] those with any work */
    int count;
} split_chunk;

/* Where a query_set's sums over one partition wait to be merged. Each partition has room for all heads of
 * ATTENTION_SPLIT_ROWS rows, and a tile's part of that is [kv_heads][t.count][group]. */
static attention_sum *partition_sums(const chunk *c, tile t, int kv_head, int partition)
{
    assert(t.first >= c->first_live && t.first + t.count - c->first_live <= ATTENTION_SPLIT_ROWS);
    int row = partition * ATTENTION_SPLIT_ROWS + t.first - c->first_live;
    return &c->pass->scratch.partition_sums[row * c->heads + kv_head * t.count * c->group];
}

static int partition_of_row(const chunk *c, int row)
{
    return partition_of(c->pass->step->rows[row].position / KV_PAGE);
}

static void attend_one_partition(void *context, int task, int thread)
{
    const split_chunk *job = context;
    const chunk *c = job->chunk;
    int partition = job->partitions[task % job->count], kv_head = task / job->count;
    for (int row = c->first_row; job->stores && row < c->end_row; row++)
        if (partition_of_row(c, row) == partition) {
            chunk_store_row(c, row, kv_head, KV_KEYS);
            chunk_store_row(c, row, kv_head, KV_VALUES);
        }
    for (const tile *t = c->tiles; t < c->tiles + c->tile_count; t++) {
        if (partition_page(pages_seen(c, *t), partition) == NO_PAGE)
            continue;
        query_set set;
        load_queries(&set, c, *t, kv_head, thread);
        attend_partition(&set, partition, partition_sums(c, *t, kv_head, partition));
    }
}

/* Merges the partitions' sums in order and writes the results. A task is the heads of one live row that make
 * up an input block, so that it can pack them too. */
static void merge_partitions(void *context, int task, int thread)
{
    (void)thread;
    const chunk *c = context;
    int blocks = divide_up(c->heads, BLOCK_HEADS), live = c->first_live + task / blocks;
    int first_head = task % blocks * BLOCK_HEADS, count = min_int(BLOCK_HEADS, c->heads - first_head);
    const tile *t = c->tiles;
    while (live >= t->first + t->count)
        t++;
    page_span pages = pages_seen(c, *t);
    attention_sum totals[BLOCK_HEADS];
    clear_sums(totals, count);
    for (int partition = 0; partition < ATTENTION_PARTITIONS; partition++) {
        if (partition_page(pages, partition) == NO_PAGE)
            continue;
        for (int h = 0; h < count; h++) {
            int head = first_head + h, query = (live - t->first) * c->group + head % c->group;
            c->pass->kernels->merge_attention(&totals[h],
                                              partition_sums(c, *t, head / c->group, partition) + query, 1);
        }
    }
    write_results(c, live, first_head, count, totals);
}

static bool has_work(const split_chunk *job, int partition)
{
    const chunk *c = job->chunk;
    for (int row = c->first_row; job->stores && row < c->end_row; row++)
        if (partition_of_row(c, row) == partition)
            return true;
    for (int i = 0; i < c->tile_count; i++)
        if (partition_page(pages_seen(c, c->tiles[i]), partition) != NO_PAGE)
            return true;
    return false;
}

void chunk_attend(const chunk *c)
{
    const pass *p = c->pass;
    int kv_heads = p->model->shape.kv_heads, live = c->end_live - c->first_live;
    split_chunk job = {.chunk = c, .stores = c->end_row - c->first_row <= ATTENTION_SPLIT_ROWS};
    if (!job.stores)
        chunk_store(c);
    if (live > ATTENTION_SPLIT_ROWS) {
        run_phase(p, "attend", attend_all_partitions, (void *)c, c->tile_count * kv_heads);
        return;
    }
    for (int partition = 0; partition < ATTENTION_PARTITIONS; partition++)
        if (has_work(&job, partition))
            job.partitions[job.count++] = partition;
    run_phase(p, "attend in partitions", attend_one_partition, &job, job.count * kv_heads);
    run_phase(p, "merge partitions", merge_partitions, (void *)c, live * divide_up(c->heads, BLOCK_HEADS));
}
