#include "convert/rows.h"

#include "base/numbers.h"
#include "base/shortage.h"
#include "convert/encoding.h"
#include "kernels/formats.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#define TASK_ROWS 16

typedef struct {
    const conversion *conversion;
    atomic_bool lacks_memory, is_broken;
} converting;

static void convert_some(void *context, int task, int thread)
{
    (void)thread;
    converting *work = context;
    const conversion *c = work->conversion;
    size_t cols = (size_t)c->cols, first = (size_t)task * TASK_ROWS;
    float *values = malloc(cols * sizeof *values);
    if (!values)
        atomic_store(&work->lacks_memory, true);
    for (size_t row = first; values && row < min_size(first + TASK_ROWS, c->rows); row++) {
        /* A count and not a flag, so that the loop that tests the values has no branch. */
        int broken = 0;
        decode_row(values, c->from, c->in + row * type_row_bytes(c->from, cols), c->cols);
        for (size_t i = 0; c->scale && i < cols; i++)
            values[i] *= *c->scale;
        for (size_t i = 0; i < cols; i++)
            broken += !(fabsf(values[i]) <= FLT_MAX);
        if (broken)
            atomic_store(&work->is_broken, true);
        else
            encoding_write_row(c->out + row * type_row_bytes(c->to, cols), c->to, values, c->cols,
                               c->importance);
    }
    free(values);
}

bool convert_rows(const conversion *c, pool *threads, error *err)
{
    converting work = {c};
    pool_run(threads, convert_some, &work, (int)((c->rows + TASK_ROWS - 1) / TASK_ROWS));
    return (!work.lacks_memory || out_of_memory(err)) &&
           (!work.is_broken || fail(err, "it has values that are not finite"));
}
