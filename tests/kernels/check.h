/* check.h - the harness that compares each kernel with its portable twin, and times both. */
#pragma once

#include "base/random.h"
#include "kernels/kernels.h"

typedef struct {
    const kernels *portable, *tested;
    rng random;
    bool timing;
    int checks, failures;
} harness;

/* Zeroed memory that ends at an unreadable page, so that any overrun faults. It lasts until harness_release.
 */
void *guarded(size_t size);
void harness_release(void);

float *random_floats(harness *h, size_t count, float magnitude);

void expect(harness *h, bool ok, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Whether the difference is at most `tolerance` of the expected vector's length. */
bool is_close(const float *got, const float *expected, size_t count, double tolerance);

/* With timing on, prints how fast `run` is under both tables. `work` is in the given unit, for one call. */
typedef void timed_call(const kernels *k, void *context);
void time_both(const harness *h, const char *name, timed_call *run, void *context, double work,
               const char *unit);

void check_matmul(harness *h);
void check_rowwise(harness *h);
void check_attention(harness *h);
