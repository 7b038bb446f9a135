/* Sharing out matrix products among the threads. */
#include "base/numbers.h"
#include "device/cpu/pass.h"

/* Enough that threads finish together, few enough that each streams long runs of weights. */
#define TASKS_PER_THREAD 6
/* With many tokens: few enough rows that they stay in the second-level cache between token blocks. */
#define PREFILL_TASK_ROWS 256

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
    pool_run(p->pool, prepare_row, &job, set.count);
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
                         .codebook = p->kernels->matmul[weights->type].codebook,
                         .scale = weights->scale,
                         .in = format == INPUT_F32 ? (const uint8_t *)in->values : p->scratch.packed[format],
                         .in_stride = input_row_bytes(format, in->width)};
}

int pass_rows_per_task(const pass *p, int total_rows, int most)
{
    int units = divide_up(total_rows, MATMUL_ROW_UNIT * p->threads * TASKS_PER_THREAD);
    return min_int(max_int(units, 1) * MATMUL_ROW_UNIT, most);
}

typedef struct {
    pass *pass;
    const activations *in;
    const projection *list;
    int rows_per_task;
} projecting;

static int task_count(const projection *job, int rows_per_task)
{
    return job->set.count ? divide_up(job->weights->rows, rows_per_task) : 0;
}

static void project_rows(void *context, int task, int thread)
{
    (void)thread;
    const projecting *all = context;
    const projection *job = all->list;
    for (; task >= task_count(job, all->rows_per_task); job++)
        task -= task_count(job, all->rows_per_task);
    int first_row = task * all->rows_per_task;
    matmul_args a = pass_matmul_args(all->pass, all->in, job->weights, first_row, all->rows_per_task);
    a.tokens = job->set.count;
    a.in_rows = job->set.rows;
    a.out = job->out + first_row;
    a.out_stride = (size_t)job->weights->rows;
    a.out_rows = job->compact ? NULL : job->set.rows;
    a.accumulate = job->accumulate;
    all->pass->kernels->matmul[job->weights->type].run(&a);
}

void pass_project(pass *p, const activations *in, const projection *list, int count)
{
    int total_rows = 0, tokens = 0, tasks = 0;
    for (int i = 0; i < count; i++) {
        total_rows += list[i].weights->rows;
        tokens = max_int(tokens, list[i].set.count);
    }
    projecting all = {p, in, list, pass_rows_per_task(p, total_rows, tokens > 16 ? PREFILL_TASK_ROWS : 2048)};
    for (int i = 0; i < count; i++)
        tasks += task_count(&list[i], all.rows_per_task);
    pool_run(p->pool, project_rows, &all, tasks);
}
