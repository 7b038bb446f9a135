/* phase.h - how a pass is shared among the threads. Private to this folder.
 *
 * A pass is a chain of phases. A phase is tasks that can run in any order, and ends when all have. Whatever
 * lies between two phases runs on one thread. bench/phases.c reports on both. */
#pragma once

#include "device/cpu/pass.h"

/* `name` is for profiles. */
void run_phase(const pass *p, const char *name, pool_task *run, void *context, int tasks);
void run_phase_in_ranges(const pass *p, const char *name, pool_range_task *run, void *context, int tasks,
                         int longest);

/* Up to this many rows, a step is bound by memory and by the delays between phases, not by arithmetic. */
#define FEW_STEP_ROWS 16

/* A matrix product, cut into tasks of `unit` weight rows by MATMUL_TOKEN_BLOCK tokens. They are numbered
 * along the weights first, so that a range of them is one stream of weights against the same inputs. */
typedef struct {
    int first_task; /* in the phase, which may have several products */
    int rows, tokens, unit;
} product_tasks;

/* The number of the task after the product's last. */
int product_end(const product_tasks *product);

/* What one call of a kernel computes. */
typedef struct {
    int first_row, rows, first_token, tokens;
} product_part;

/* Takes as many tasks off the front of `range` as one call can do. The first must be the product's. */
product_part product_take(const product_tasks *product, task_range *range);

/* The first weight row of one of the product's tasks. */
int product_row(const product_tasks *product, int task);

/* The unit for a phase that multiplies `rows` weight rows of this type in all, by at most `tokens` tokens. */
int product_unit(const pass *p, tensor_type type, int rows, int tokens);

/* The longest range to allow in a phase of `tasks` such units, so that it has at most `most_rows` rows. */
int product_longest(const pass *p, int tasks, int unit, int tokens, int most_rows);
