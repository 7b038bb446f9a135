/* measure.c - the speeds that decide between the CPU and a GPU, taken with Q4_K's kernel, which runs
 * most experts.
 *
 * One token against more weights than the caches hold gives the bytes read in a second. A prompt's tokens
 * against a few weights give the multiply-adds in a second. The caller must have the pool to itself. The
 * memory is freed before it returns. */
#include "base/clock.h"
#include "base/numbers.h"
#include "base/virtual_memory.h"
#include "device/cpu/cpu.h"

#include <math.h>

enum { COLUMNS = 2048, TASK_ROWS = 256, PREFILL_TOKENS = 32, ROUNDS = 3 };
/* More than a processor's caches hold. */
#define WEIGHT_BYTES (256 * MIB)

typedef struct {
    const matmul_kernel *kernel;
    uint8_t *weights; /* [tasks][TASK_ROWS][COLUMNS] */
    uint8_t *input;   /* [PREFILL_TOKENS][COLUMNS], packed, and all zero */
    float *outputs;   /* [threads][PREFILL_TOKENS][TASK_ROWS] */
    size_t task_bytes;
    int tokens;
} trial;

/* Memory that was never written is all mapped to the same few zeros, which would be read from the cache. */
static void fill(void *context, int task, int thread)
{
    (void)thread;
    const trial *t = context;
    memset(t->weights + (size_t)task * t->task_bytes, 0x11, t->task_bytes);
}

static void multiply(void *context, int task, int thread)
{
    const trial *t = context;
    t->kernel->run(&(matmul_args){.weights = t->weights + (size_t)task * t->task_bytes,
                                  .row_bytes = t->task_bytes / TASK_ROWS,
                                  .rows = TASK_ROWS,
                                  .cols = COLUMNS,
                                  .tokens = t->tokens,
                                  .in = t->input,
                                  .in_stride = input_row_bytes(t->kernel->input, COLUMNS),
                                  .out = t->outputs + (size_t)thread * PREFILL_TOKENS * TASK_ROWS,
                                  .out_stride = TASK_ROWS});
}

/* The best of a few rounds, since other programs can only slow one down. */
static double tasks_a_second(trial *t, pool *threads, int tasks, int tokens)
{
    double best = INFINITY;
    t->tokens = tokens;
    for (int round = 0; round < ROUNDS; round++) {
        double started = clock_seconds();
        pool_run(threads, multiply, t, tasks);
        best = fmin(best, clock_seconds() - started);
    }
    return tasks / best;
}

void cpu_measure(plan_machine *machine, const kernels *k, pool *threads, int thread_count)
{
    trial t = {.kernel = &k->matmul[TYPE_Q4_K], .task_bytes = TASK_ROWS * type_row_bytes(TYPE_Q4_K, COLUMNS)};
    size_t input_bytes = PREFILL_TOKENS * input_row_bytes(t.kernel->input, COLUMNS);
    size_t total =
        WEIGHT_BYTES + input_bytes + (size_t)thread_count * PREFILL_TOKENS * TASK_ROWS * sizeof(float);
    t.weights = virtual_allocate(total, true);
    if (!t.weights)
        return;
    t.input = t.weights + WEIGHT_BYTES;
    t.outputs = (float *)(t.input + input_bytes);
    int tasks = (int)(WEIGHT_BYTES / t.task_bytes);
    pool_run(threads, fill, &t, tasks);
    machine->read_rate = tasks_a_second(&t, threads, tasks, 1) * (double)t.task_bytes;
    machine->multiply_rate = tasks_a_second(&t, threads, min_int(tasks, 4 * thread_count), PREFILL_TOKENS) *
                             (TASK_ROWS * COLUMNS * PREFILL_TOKENS);
    virtual_free(t.weights, total);
}
