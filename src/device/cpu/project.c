/* project.c - packs activations, and shares matrix products out among the threads.
 *
 * A product is split by weight rows, so each thread reads its own stream of weights and writes its own
 * columns of the output. Several products of one input go in one phase, so that the threads wait for each
 * other only once. Everything is borrowed from the pass; pass.h says which thread calls what. */
#include "base/numbers.h"
#include "device/cpu/phase.h"

#include <assert.h>

/* The most weight rows in a call: for many tokens, few enough that they stay in the second-level cache. */
#define MOST_ROWS_FOR_MANY 256
#define MOST_ROWS_FOR_FEW 2048

typedef struct {
    pass *pass;
    const activations *in;
    row_set set;
    bool wanted[INPUT_FORMAT_COUNT]; /* by some reader */
} preparing;

static uint8_t *packed_row(const pass *p, input_format format, int row, int width)
{
    return p->scratch.packed[format] + (size_t)row * input_row_bytes(format, width);
}

static void prepare_row(void *context, int task, int thread)
{
    (void)thread;
    const preparing *job = context;
    const pass *p = job->pass;
    int row = row_at(job->set, task), width = job->in->width;
    float *values = float_row(job->in->values, row, width);
    if (job->in->norm)
        p->kernels->rms_norm(values, float_row(p->scratch.residual, row, width), job->in->norm, width,
                             p->model->shape.epsilon);
    /* Readers of INPUT_F32 take the values where they are. */
    for (input_format format = INPUT_F32 + 1; format < INPUT_FORMAT_COUNT; format++)
        if (job->wanted[format])
            p->kernels->pack[format](packed_row(p, format, row, width), values, width);
}

void pass_prepare(pass *p, const activations *in, row_set set)
{
    preparing job = {.pass = p, .in = in, .set = set};
    for (int i = 0; i < MAX_READERS && in->readers[i]; i++)
        job.wanted[p->kernels->matmul[in->readers[i]->type].input] = true;
    run_phase(p, "norm and pack", prepare_row, &job, set.count);
}

void pass_prepare_blocks(const pass *p, const activations *in, int row, int first, int length)
{
    assert(!in->norm && !in->readers[1] && first % INPUT_BLOCK == 0 && first + length <= in->width);
    input_format format = p->kernels->matmul[in->readers[0]->type].input;
    if (format == INPUT_F32)
        return;
    p->kernels->pack[format](packed_row(p, format, row, in->width) + input_row_bytes(format, first),
                             float_row(in->values, row, in->width) + first, length);
}

matmul_args pass_matmul_args(const pass *p, const activations *in, const matrix *weights, int first_row,
                             int rows)
{
    assert(weights->cols == in->width && first_row < weights->rows);
    input_format format = p->kernels->matmul[weights->type].input;
    return (matmul_args){.weights = matrix_row(weights, (size_t)first_row),
                         .row_bytes = weights->row_bytes,
                         .rows = min_int(rows, weights->rows - first_row),
                         .cols = weights->cols,
                         .type = weights->type,
                         .scale = weights->scale,
                         .in = format == INPUT_F32 ? (const uint8_t *)in->values : p->scratch.packed[format],
                         .in_stride = input_row_bytes(format, in->width)};
}

typedef struct {
    pass *pass;
    const activations *in;
    const projection *list;
    product_tasks tasks[MAX_READERS]; /* of each projection in the list */
} projecting;

/* Which projection a task belongs to. */
static int projection_of(const projecting *all, int task)
{
    int index = 0;
    while (task >= product_end(&all->tasks[index]))
        index++;
    return index;
}

/* The first weights that a task reads. */
static const uint8_t *weights_of(const projecting *all, int task)
{
    int index = projection_of(all, task);
    return matrix_row(all->list[index].weights, (size_t)product_row(&all->tasks[index], task));
}

/* Runs a range of tasks in as few kernel calls as it can: one for each projection and block of tokens that
 * it touches. */
static void project_rows(void *context, task_range range, int thread)
{
    (void)thread;
    const projecting *all = context;
    while (range.first < range.end) {
        int index = projection_of(all, range.first);
        const projection *job = &all->list[index];
        product_part part = product_take(&all->tasks[index], &range);
        matmul_args a = pass_matmul_args(all->pass, all->in, job->weights, part.first_row, part.rows);
        a.tokens = part.tokens;
        a.out = job->out + part.first_row;
        a.out_stride = (size_t)job->weights->rows;
        /* A listed set reaches its rows through the list, and any other by an offset. */
        if (job->set.rows)
            a.in_rows = job->set.rows + part.first_token;
        else
            a.in += (size_t)part.first_token * a.in_stride;
        if (job->set.rows && !job->compact)
            a.out_rows = a.in_rows;
        else
            a.out += (size_t)part.first_token * a.out_stride;
        a.accumulate = job->accumulate;
        if (range.first < range.end || range.goes_on)
            a.upcoming = weights_of(all, range.first);
        all->pass->kernels->matmul[job->weights->type].run(&a);
    }
}

void pass_project(pass *p, const char *name, const activations *in, const projection *list, int count)
{
    assert(count >= 1 && count <= MAX_READERS);
    int total_rows = 0, tokens = 0, tasks = 0;
    for (int i = 0; i < count; i++) {
        total_rows += list[i].weights->rows;
        tokens = max_int(tokens, list[i].set.count);
    }
    projecting all = {.pass = p, .in = in, .list = list};
    int unit = product_unit(p, list[0].weights->type, total_rows, tokens);
    for (int i = 0; i < count; i++) {
        all.tasks[i] = (product_tasks){tasks, list[i].weights->rows, list[i].set.count, unit};
        tasks = product_end(&all.tasks[i]);
    }
    int most_rows = tokens <= FEW_STEP_ROWS ? MOST_ROWS_FOR_FEW : MOST_ROWS_FOR_MANY;
    run_phase_in_ranges(p, name, project_rows, &all, tasks,
                        product_longest(p, tasks, unit, tokens, most_rows));
}
