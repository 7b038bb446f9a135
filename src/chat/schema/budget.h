/* budget.h - a bound on the work, and so on the memory, of compiling one request's schemas.
 *
 * Schemas come from clients, and small ones can expand without end. Every loop whose length a schema chooses
 * pays from the budget, and stops when it is spent. A step stands for about ten nanoseconds of work, or
 * four bytes kept. A budget belongs to its schema_set, and is used by the thread that compiles that. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SCHEMA_STEPS 20000000

typedef struct {
    int64_t left;
} work_budget;

#define FULL_BUDGET ((work_budget){SCHEMA_STEPS})

static inline bool budget_is_spent(const work_budget *b)
{
    return b->left < 0;
}

/* False once it is spent. */
static inline bool budget_pay(work_budget *b, size_t steps)
{
    b->left -= (int64_t)steps;
    return !budget_is_spent(b);
}
