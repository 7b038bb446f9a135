/* The feed-forward half of a layer.
 *
 * Tokens are grouped by expert, so each expert's weights are read once in a step. The dense network and the
 * shared expert are a group like the others. A down task owns some columns of the residual and adds the
 * groups to them in order, which needs no buffer for each expert's output and fixes the order of the sums. */
#include "base/numbers.h"
#include "device/cpu/routing.h"

#define PACK_TOKENS 32

typedef struct {
    feed_forward weights;
    row_set set;
    const float *scales; /* [set.count] routing weights; NULL for 1 */
    float *hidden;       /* [set.count][width] */
    uint8_t *packed;     /* the same in the format that `down` takes */
    size_t packed_stride;
    int first_task; /* in the phase under way */
} group;

typedef struct {
    pass *pass;
    activations in;
    int rows_per_task;
    int count;
    group groups[1 + SHAPE_MAX_EXPERTS];
} network;

static input_format hidden_format(const pass *p, const group *g)
{
    return p->kernels->matmul[g->weights.down.type].input;
}

/* The group that a task belongs to; *task becomes its index within the group. */
static const group *find_group(const network *n, int *task)
{
    int low = 0, high = n->count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (n->groups[middle].first_task <= *task)
            low = middle;
        else
            high = middle - 1;
    }
    *task -= n->groups[low].first_task;
    return &n->groups[low];
}

static void compute_hidden(void *context, int task, int thread)
{
    const network *n = context;
    const pass *p = n->pass;
    const group *g = find_group(n, &task);
    int width = g->weights.gate.rows, spans = divide_up(width, n->rows_per_task);
    int first_row = task % spans * n->rows_per_task, first = task / spans * MATMUL_TOKEN_BLOCK;

    matmul_args gate = pass_matmul_args(p, &n->in, &g->weights.gate, first_row, n->rows_per_task);
    matmul_args up = pass_matmul_args(p, &n->in, &g->weights.up, first_row, n->rows_per_task);
    gate.tokens = up.tokens = min_int(MATMUL_TOKEN_BLOCK, g->set.count - first);
    gate.in_rows = up.in_rows = g->set.rows + first;
    gate.out = float_row(g->hidden, first, width) + first_row;
    gate.out_stride = (size_t)width;
    gate.upcoming = up.weights;
    up.out = (float *)p->scratch.threads[thread].up;
    up.out_stride = FEED_FORWARD_SPAN;
    p->kernels->matmul[g->weights.gate.type].run(&gate);
    p->kernels->matmul[g->weights.up.type].run(&up);
    for (int t = 0; t < gate.tokens; t++)
        p->kernels->swiglu(matmul_output(&gate, t), matmul_output(&up, t), gate.rows,
                           g->scales ? g->scales[first + t] : 1);
}

static void pack_hidden(void *context, int task, int thread)
{
    (void)thread;
    const network *n = context;
    const group *g = find_group(n, &task);
    int width = g->weights.down.cols;
    for (int t = task * PACK_TOKENS; t < min_int((task + 1) * PACK_TOKENS, g->set.count); t++)
        n->pass->kernels->pack[hidden_format(n->pass, g)](g->packed + (size_t)t * g->packed_stride,
                                                          float_row(g->hidden, t, width), width);
}

static void add_outputs(void *context, int task, int thread)
{
    (void)thread;
    const network *n = context;
    const pass *p = n->pass;
    int first_row = task * n->rows_per_task;
    for (const group *g = n->groups, *end = g + n->count; g < end; g++) {
        const matrix *down = &g->weights.down;
        matmul_args a = {.weights = matrix_row(down, (size_t)first_row),
                         .row_bytes = down->row_bytes,
                         .rows = min_int(n->rows_per_task, down->rows - first_row),
                         .cols = down->cols,
                         .type = down->type,
                         .codebook = p->kernels->matmul[down->type].codebook,
                         .scale = down->scale,
                         .tokens = g->set.count,
                         .in = g->packed,
                         .in_stride = g->packed_stride,
                         .out = p->scratch.residual + first_row,
                         .out_stride = (size_t)down->rows,
                         .out_rows = g->set.rows,
                         .accumulate = true,
                         .upcoming = g + 1 < end ? matrix_row(&g[1].weights.down, (size_t)first_row) : NULL};
        p->kernels->matmul[down->type].run(&a);
    }
}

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

/* Gives each group its memory, and returns how many hidden units they have together. */
static int place_groups(network *n)
{
    float *hidden = n->pass->scratch.wide;
    uint8_t *packed = n->pass->scratch.packed_hidden;
    int units = 0;
    for (group *g = n->groups; g < n->groups + n->count; g++) {
        int width = g->weights.down.cols;
        input_format format = hidden_format(n->pass, g);
        g->hidden = hidden;
        g->packed = format == INPUT_F32 ? (uint8_t *)hidden : packed;
        g->packed_stride = input_row_bytes(format, width);
        hidden = float_row(hidden, g->set.count, width);
        packed += format == INPUT_F32 ? 0 : (size_t)g->set.count * g->packed_stride;
        units += width;
    }
    return units;
}

static void run_groups(network *n)
{
    pass *p = n->pass;
    int tasks = 0, hidden = p->model->shape.hidden;
    n->rows_per_task = pass_rows_per_task(p, place_groups(n), FEED_FORWARD_SPAN);
    for (group *g = n->groups; g < n->groups + n->count; g++) {
        g->first_task = tasks;
        tasks +=
            divide_up(g->weights.gate.rows, n->rows_per_task) * divide_up(g->set.count, MATMUL_TOKEN_BLOCK);
    }
    pool_run(p->pool, compute_hidden, n, tasks);

    tasks = 0;
    for (group *g = n->groups; g < n->groups + n->count; g++) {
        g->first_task = tasks;
        tasks += hidden_format(p, g) == INPUT_F32 ? 0 : divide_up(g->set.count, PACK_TOKENS);
    }
    pool_run(p->pool, pack_hidden, n, tasks);

    n->rows_per_task = pass_rows_per_task(p, hidden, FEED_FORWARD_SPAN);
    pool_run(p->pool, add_outputs, n, divide_up(hidden, n->rows_per_task));
}

void pass_feed_forward(pass *p, int layer)
{
    const shape *s = &p->model->shape;
    const layer_weights *w = &p->model->layers[layer];
    network n; /* not zeroed: it is large, and most groups go unused */
    n.pass = p;
    n.in = (activations){p->scratch.normed,
                         s->hidden,
                         w->feed_forward_norm,
                         {&w->common.gate, &w->common.up, &w->router, &w->experts.gate, &w->experts.up}};
    pass_prepare(p, &n.in, p->live);
    n.groups[0] = (group){.weights = w->common, .set = p->live};
    n.count = 1;
    if (!s->layers[layer].dense) {
        projection router = {.weights = &w->router, .set = p->live, .out = p->scratch.router_scores};
        pass_project(p, &n.in, &router, 1);
        route_rows(p, w);
        add_expert_groups(&n, layer);
    }
    run_groups(&n);
}

void pass_chosen_experts(pass *p, int layer)
{
    const feed_forward *experts = &p->model->layers[layer].experts;
    network n;
    n.pass = p;
    n.in = (activations){p->scratch.normed, p->model->shape.hidden, NULL, {&experts->gate, &experts->up}};
    n.count = 0;
    add_expert_groups(&n, layer);
    if (n.count == 0)
        return;
    pass_prepare(p, &n.in, p->live);
    run_groups(&n);
}
