/* Sharing out matrix products among the threads. */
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
    bool wanted[INPUT_FORMAT_COUNT];
} preparing;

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
    for (int format = INPUT_F32 + 1; format < INPUT_FORMAT_COUNT; format++)
        if (job->wanted[format])
            p->kernels->pack[format](p->scratch.packed[format] +
                                         (size_t)row * input_row_bytes((input_format)format, width),
                                     values, width);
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
    assert(!in->norm && !in->readers[1] && first % INPUT_BLOCK == 0);
    input_format format = p->kernels->matmul[in->readers[0]->type].input;
    if (format == INPUT_F32)
        return;
    uint8_t *packed = p->scratch.packed[format] + (size_t)row * input_row_bytes(format, in->width);
    p->kernels->pack[format](packed + input_row_bytes(format, first),
                             float_row(in->values, row, in->width) + first, length);
}

matmul_args pass_matmul_args(const pass *p, const activations *in, const matrix *weights, int first_row,
                             int rows)
{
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
    product_tasks tasks[MAX_READERS]; /* of each in the list */
} projecting;

/* Which projection a task belongs to. */
static int projection_of(const projecting *all, int task)
{
    int index = 0;
    while (task >= product_end(&all->tasks[index]))
        index++;
    return index;
}

static const uint8_t *weights_of(const projecting *all, int task)
{
    int index = projection_of(all, task);
    return matrix_row(all->list[index].weights, (size_t)product_row(&all->tasks[index], task));
}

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
        if (job->set.rows)
            a.in_rows = job->set.rows + part.first_token;
        else
            a.in += (size_t)part.first_token * a.in_stride;
        if (job->set.rows && !job->compact)
            a.out_rows = a.in_rows;
        else
            a.out += (size_t)part.first_token * a.out_stride;
        a.accumulate = job->accumulate;
        a.upcoming = range.first < range.end || range.goes_on ? weights_of(all, range.first) : NULL;
        all->pass->kernels->matmul[job->weights->type].run(&a);
    }
}

void pass_project(pass *p, const char *name, const activations *in, const projection *list, int count)
{
    assert(count <= MAX_READERS);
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
