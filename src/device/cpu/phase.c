/* phase.c - cuts matrix products into tasks and ranges. */
#include "device/cpu/phase.h"

#include "base/numbers.h"

#include <assert.h>

/* With fewer tasks than this for each thread, the last ones leave many threads waiting. */
#define AMPLE_TASKS 4
/* With many tokens a range takes long, and one that has begun cannot be stolen. So each thread's share is cut
 * into at least this many ranges, where there are tasks enough. */
#define RANGES_PER_THREAD 32

void run_phase(const pass *p, const char *name, pool_task *run, void *context, int tasks)
{
    (void)name;
    pool_run(p->pool, run, context, tasks);
}

void run_phase_in_ranges(const pass *p, const char *name, pool_range_task *run, void *context, int tasks,
                         int longest)
{
    (void)name;
    pool_run_ranges(p->pool, run, context, tasks, longest);
}

static int units_of(const product_tasks *product)
{
    return divide_up(product->rows, product->unit);
}

int product_end(const product_tasks *product)
{
    return product->first_task + units_of(product) * divide_up(product->tokens, MATMUL_TOKEN_BLOCK);
}

int product_row(const product_tasks *product, int task)
{
    return (task - product->first_task) % units_of(product) * product->unit;
}

product_part product_take(const product_tasks *product, task_range *range)
{
    assert(product->first_task <= range->first && range->first < product_end(product));
    int token_block = (range->first - product->first_task) / units_of(product);
    product_part part = {.first_row = product_row(product, range->first),
                         .first_token = token_block * MATMUL_TOKEN_BLOCK};
    part.rows = min_int((range->end - range->first) * product->unit, product->rows - part.first_row);
    part.tokens = min_int(MATMUL_TOKEN_BLOCK, product->tokens - part.first_token);
    range->first += divide_up(part.rows, product->unit);
    return part;
}

int product_unit(const pass *p, tensor_type type, int rows, int tokens)
{
    int tasks = rows / MATMUL_ROW_UNIT * divide_up(tokens, MATMUL_TOKEN_BLOCK);
    if (tasks >= AMPLE_TASKS * p->threads)
        return MATMUL_ROW_UNIT;
    if (type_is_float(type))
        return MATMUL_FLOAT_ROW_UNIT;
    return tokens <= MATMUL_FEW_TOKENS ? MATMUL_ROW_UNIT / 2 : MATMUL_ROW_UNIT;
}

int product_longest(const pass *p, int tasks, int unit, int tokens, int most_rows)
{
    int longest = most_rows / unit;
    if (tokens <= FEW_STEP_ROWS)
        return longest;
    return max_int(min_int(longest, tasks / (RANGES_PER_THREAD * p->threads)), 1);
}
