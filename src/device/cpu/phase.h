/* phase.h - how a pass is shared among the threads. Private to this folder.
 *
 * A pass is a chain of phases. A phase is tasks that can run in any order on the pool, and ends when all
 * have. Whatever lies between two phases runs on the thread that runs the stage. bench/phases.c reports on
 * both. Nothing here owns anything. */
#pragma once

#include "device/cpu/pass.h"

/* These two are pool_run and pool_run_ranges with a name. bench/phases.c replaces them at link time to
 * profile each phase, and is all that reads the name. */
void run_phase(const pass *p, const char *name, pool_task *run, void *context, int tasks);
void run_phase_in_ranges(const pass *p, const char *name, pool_range_task *run, void *context, int tasks,
                         int longest);

/* Up to this many rows, a step is bound by memory and by the delays between phases, not by arithmetic. */
#define FEW_STEP_ROWS 16

/* A matrix product, cut into tasks of `unit` weight rows by MATMUL_TOKEN_BLOCK tokens. They are numbered
 * along the weights first, so that a range of them is one stream of weights against the same inputs. */
typedef struct {
    int first_task; /* its number in the phase, which may have several products */
    int rows, tokens, unit;
} product_tasks;

/* The number of the task after the product's last. */
int product_end(const product_tasks *product);

/* What one call of a kernel computes. */
typedef struct {
    int first_row, rows, first_token, tokens;
} product_part;

/* Takes as many tasks off the front of `range` as one call can do, which is up to the last weight row for one
 * block of tokens. The range's first task must be the product's. */
product_part product_take(const product_tasks *product, task_range *range);

/* The first weight row of one of the product's tasks. */
int product_row(const product_tasks *product, int task);

/* The weight rows in a task, for a phase that multiplies `rows` rows of this type in all by at most `tokens`
 * tokens. It is smaller than the kernels like only where threads would otherwise be idle. */
int product_unit(const pass *p, tensor_type type, int rows, int tokens);

/* The most tasks to allow in one range, in a phase of `tasks` such units. A range then has at most
 * `most_rows` weight rows. */
int product_longest(const pass *p, int tasks, int unit, int tokens, int most_rows);
