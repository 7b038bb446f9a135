/* feed_forward.c - the feed-forward networks of a layer, once each row's experts are chosen.
 *
 * Tokens are grouped by expert, so each expert's weights are read once in a step. The dense network and the
 * shared expert are a group like the others. One phase computes every group's hidden values, which are then
 * packed, and another multiplies them by `down`. A down task owns some columns of the residual and adds the
 * groups to them in order, which needs no buffer for each expert's output and fixes the order of the sums.
 *
 * The groups are on the stack of the thread that runs the stage, and their buffers are the pass's scratch. */
#include "base/numbers.h"
#include "device/cpu/phase.h"
#include "device/cpu/routing.h"

#include <assert.h>
#include <stdatomic.h>

#define PACK_TOKENS 16 /* in one task of packing */
/* The most rows of `down` in a call. Their columns of the residual then stay in the second-level cache. */
#define DOWN_ROWS 256

/* One network, and the rows that go through it. */
typedef struct {
    feed_forward weights;
    row_set set;
    const float *scales;  /* [set.count] routing weights; NULL for 1 */
    float *hidden;        /* [set.count][width] */
    uint8_t *packed;      /* the same in the format that `down` takes; it is `hidden` itself for INPUT_F32 */
    size_t packed_stride; /* bytes */
    product_tasks tasks;  /* of `gate` and `up`. The packing phase reuses first_task for its own tasks */
    atomic_int rows_done; /* weight rows of `gate` and `up` that are finished, in a step of few rows */
} group;

/* All of a layer's groups: the common network first, if it is run, and then the chosen experts in order. */
typedef struct {
    pass *pass;
    activations in;
    product_tasks down; /* of all the groups together */
    int count;
    group groups[1 + SHAPE_MAX_EXPERTS];
} network;

static input_format hidden_format(const pass *p, const group *g)
{
    return p->kernels->matmul[g->weights.down.type].input;
}

/* The group that has a task of the phase under way, by binary search. */
static group *group_of(network *n, int task)
{
    int low = 0, high = n->count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (n->groups[middle].tasks.first_task <= task)
            low = middle;
        else
            high = middle - 1;
    }
    return &n->groups[low];
}

/* Packs the hidden values of the group's tokens from `first` up to `end`. */
static void pack_tokens(const pass *p, const group *g, int first, int end)
{
    int width = g->weights.down.cols;
    input_format format = hidden_format(p, g);
    if (format == INPUT_F32)
        return;
    for (int t = first; t < end; t++)
        p->kernels->pack[format](g->packed + (size_t)t * g->packed_stride, float_row(g->hidden, t, width),
                                 width);
}

/* hidden = silu(gate . x) * (up . x) * routing weight, for some of a group's hidden values and tokens. The
 * routing weight goes in here so that `down` has only to accumulate. `upcoming` is the weights that the
 * thread reads next. */
static void compute_part(const network *n, const group *g, product_part part, const uint8_t *upcoming,
                         int thread)
{
    const pass *p = n->pass;
    int width = g->weights.gate.rows;
    /* The product with `gate` goes straight to `hidden`, and that with `up` to the thread's scratch. */
    assert(part.rows <= FEED_FORWARD_SPAN && part.tokens <= MATMUL_TOKEN_BLOCK);
    matmul_args gate = pass_matmul_args(p, &n->in, &g->weights.gate, part.first_row, part.rows);
    matmul_args up = pass_matmul_args(p, &n->in, &g->weights.up, part.first_row, part.rows);
    gate.tokens = up.tokens = part.tokens;
    gate.in_rows = up.in_rows = g->set.rows + part.first_token;
    gate.out = float_row(g->hidden, part.first_token, width) + part.first_row;
    gate.out_stride = (size_t)width;
    gate.upcoming = up.weights;
    up.out = (float *)p->scratch.threads[thread].up;
    up.out_stride = FEED_FORWARD_SPAN;
    up.upcoming = upcoming;
    p->kernels->matmul[g->weights.gate.type].run(&gate);
    p->kernels->matmul[g->weights.up.type].run(&up);
    for (int t = 0; t < part.tokens; t++)
        p->kernels->swiglu(matmul_output(&gate, t), matmul_output(&up, t), part.rows,
                           g->scales ? g->scales[part.first_token + t] : 1);
}

static bool has_few_rows(const network *n)
{
    return n->pass->live.count <= FEW_STEP_ROWS;
}

/* The tasks of gate and up. With few rows, the thread that completes a group also packs it, which saves
 * a phase. */
static void compute_hidden(void *context, task_range range, int thread)
{
    network *n = context;
    while (range.first < range.end) {
        group *g = group_of(n, range.first);
        product_part part = product_take(&g->tasks, &range);
        const uint8_t *upcoming = NULL;
        if (range.first < range.end || range.goes_on) {
            const group *next = group_of(n, range.first);
            upcoming = matrix_row(&next->weights.gate, (size_t)product_row(&next->tasks, range.first));
        }
        compute_part(n, g, part, upcoming, thread);
        if (!has_few_rows(n))
            continue;
        int done_before = atomic_fetch_add(&g->rows_done, part.rows);
        if (done_before + part.rows == g->tasks.rows)
            pack_tokens(n->pass, g, 0, g->set.count);
    }
}

static void pack_hidden(void *context, int task, int thread)
{
    (void)thread;
    network *n = context;
    const group *g = group_of(n, task);
    int first = (task - g->tasks.first_task) * PACK_TOKENS;
    pack_tokens(n->pass, g, first, min_int(first + PACK_TOKENS, g->set.count));
}

/* residual += down . hidden, for each group in turn. A range of tasks is some rows of every group's `down`,
 * and so some columns of the residual. */
static void add_outputs(void *context, task_range range, int thread)
{
    (void)thread;
    const network *n = context;
    const pass *p = n->pass;
    product_part part = product_take(&n->down, &range);
    assert(range.first == range.end); /* run_groups made one block of tokens, so one part is the range */
    for (const group *g = n->groups, *end = g + n->count; g < end; g++) {
        const matrix *down = &g->weights.down;
        matmul_args a = {.weights = matrix_row(down, (size_t)part.first_row),
                         .row_bytes = down->row_bytes,
                         .rows = part.rows,
                         .cols = down->cols,
                         .type = down->type,
                         .scale = down->scale,
                         .tokens = g->set.count,
                         .in = g->packed,
                         .in_stride = g->packed_stride,
                         .out = p->scratch.residual + part.first_row,
                         .out_stride = (size_t)down->rows,
                         .out_rows = g->set.rows,
                         .accumulate = true};
        if (g + 1 < end)
            a.upcoming = matrix_row(&g[1].weights.down, (size_t)part.first_row);
        else if (range.goes_on)
            a.upcoming = matrix_row(&n->groups[0].weights.down, (size_t)part.first_row + (size_t)part.rows);
        p->kernels->matmul[down->type].run(&a);
    }
}

/* Adds a group for each expert that some row chose. Experts on disk are all asked for first, so that their
 * reads overlap. */
static void add_expert_groups(network *n, int layer)
{
    pass *p = n->pass;
    const layer_weights *w = &p->model->layers[layer];
    int starts[SHAPE_MAX_EXPERTS + 1];
    route_by_expert(p, starts);
    for (int e = 0; p->reads_ahead && e < p->model->shape.experts; e++)
        if (starts[e + 1] > starts[e])
            model_read_expert_ahead(p->model, layer, e);
    for (int e = 0; e < p->model->shape.experts; e++)
        if (starts[e + 1] > starts[e])
            n->groups[n->count++] =
                (group){.weights = feed_forward_expert(&w->experts, e),
                        .set = {p->scratch.routed_rows + starts[e], starts[e + 1] - starts[e]},
                        .scales = p->scratch.routed_weights + starts[e]};
}

/* Lays the groups' buffers end to end. The scratch has room for every row to use the common network and
 * `experts_used` experts. */
static void place_groups(network *n)
{
    float *hidden = n->pass->scratch.wide;
    uint8_t *packed = n->pass->scratch.packed_hidden;
    for (group *g = n->groups; g < n->groups + n->count; g++) {
        int width = g->weights.down.cols;
        input_format format = hidden_format(n->pass, g);
        g->hidden = hidden;
        g->packed = format == INPUT_F32 ? (uint8_t *)hidden : packed;
        g->packed_stride = input_row_bytes(format, width);
        hidden = float_row(hidden, g->set.count, width);
        if (format != INPUT_F32)
            packed += (size_t)g->set.count * g->packed_stride;
    }
}

static void run_groups(network *n)
{
    pass *p = n->pass;
    int tasks = 0, rows = p->live.count, hidden = p->model->shape.hidden;
    assert(n->count > 0);
    place_groups(n);

    /* Gate and up: the groups' products are numbered one after another. */
    for (group *g = n->groups; g < n->groups + n->count; g++) {
        g->tasks = (product_tasks){tasks, g->weights.gate.rows, g->set.count, MATMUL_ROW_UNIT};
        tasks = product_end(&g->tasks);
    }
    run_phase_in_ranges(p, "gate and up", compute_hidden, n, tasks,
                        product_longest(p, tasks, MATMUL_ROW_UNIT, rows, FEED_FORWARD_SPAN));

    /* With many rows, packing is a phase of its own. */
    if (!has_few_rows(n)) {
        tasks = 0;
        for (group *g = n->groups; g < n->groups + n->count; g++) {
            g->tasks.first_task = tasks;
            tasks += divide_up(g->set.count, PACK_TOKENS);
        }
        run_phase(p, "pack hidden", pack_hidden, n, tasks);
    }

    /* Down: the tasks are cut by weight rows alone, as if there were one block of tokens, since each runs all
     * the tokens of every group. */
    int tokens = min_int(rows, MATMUL_TOKEN_BLOCK);
    n->down = (product_tasks){0, hidden, tokens,
                              product_unit(p, n->groups[n->count - 1].weights.down.type, hidden, tokens)};
    run_phase_in_ranges(p, "down", add_outputs, n, product_end(&n->down), DOWN_ROWS / n->down.unit);
}

void pass_add_networks(pass *p, int layer, const activations *normed)
{
    network n; /* not zeroed: it is large, and most groups go unused */
    n.pass = p;
    n.in = *normed;
    n.groups[0] = (group){.weights = p->model->layers[layer].common, .set = p->live};
    n.count = 1;
    if (!p->model->shape.layers[layer].dense)
        add_expert_groups(&n, layer);
    run_groups(&n);
}

void pass_chosen_experts(pass *p, int layer)
{
    const feed_forward *experts = &p->model->layers[layer].experts;
    network n;
    n.pass = p;
    n.in = (activations){.values = p->scratch.normed,
                         .width = p->model->shape.hidden,
                         .readers = {&experts->gate, &experts->up}};
    n.count = 0;
    add_expert_groups(&n, layer);
    if (n.count == 0)
        return;
    pass_prepare(p, &n.in, p->live);
    run_groups(&n);
}
