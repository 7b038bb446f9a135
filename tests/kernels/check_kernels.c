/* Usage: check_kernels [--time] [INSTRUCTION SET] */
#include "check.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define GUARD ((size_t)65536)

static struct {
    char *base;
    size_t size;
} mappings[64];
static int mapping_count;

void *guarded(size_t size)
{
    size_t usable = round_up(size, GUARD);
    char *base = mmap(NULL, usable + GUARD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED || mprotect(base + usable, GUARD, PROT_NONE) != 0 ||
        mapping_count == COUNT_OF(mappings))
        abort();
    mappings[mapping_count].base = base;
    mappings[mapping_count++].size = usable + GUARD;
    return base + usable - size;
}

void harness_release(void)
{
    for (; mapping_count > 0; mapping_count--)
        munmap(mappings[mapping_count - 1].base, mappings[mapping_count - 1].size);
}

float *random_floats(harness *h, size_t count, float magnitude)
{
    float *values = guarded(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = magnitude * (float)(2 * rng_uniform(&h->random) - 1);
    return values;
}

void expect(harness *h, bool ok, const char *format, ...)
{
    h->checks++;
    if (ok)
        return;
    h->failures++;
    va_list args;
    va_start(args, format);
    printf("FAILED %s: ", h->tested->name);
    vprintf(format, args);
    printf("\n");
    va_end(args);
}

bool is_close(const float *got, const float *expected, size_t count, double tolerance)
{
    double difference = 0, length = 0;
    for (size_t i = 0; i < count; i++) {
        difference += pow((double)got[i] - (double)expected[i], 2);
        length += pow(expected[i], 2);
    }
    return isfinite(length) && sqrt(difference) <= tolerance * sqrt(length);
}

static double best_seconds(timed_call *run, const kernels *k, void *context)
{
    double best = INFINITY, deadline = clock_seconds() + 0.15;
    for (int calls = 1; clock_seconds() < deadline;) {
        double started = clock_seconds();
        for (int i = 0; i < calls; i++)
            run(k, context);
        double taken = clock_seconds() - started;
        best = fmin(best, taken / calls);
        calls *= taken < 1e-3 ? 2 : 1;
    }
    return best;
}

void time_both(const harness *h, const char *name, timed_call *run, void *context, double work,
               const char *unit)
{
    if (!h->timing)
        return;
    double plain = best_seconds(run, h->portable, context), fast = best_seconds(run, h->tested, context);
    printf("%-12s %-28s %8.2f G%s/s %6.1fx portable\n", h->tested->name, name, work / fast / 1e9, unit,
           plain / fast);
}

int main(int argc, char **argv)
{
    bool timing = argc > 1 && strcmp(argv[1], "--time") == 0;
    const char *only = argv[1 + timing];
    kernels portable, tested;
    error err;
    int failures = 0;
    if (!kernels_init(&portable, "portable", &err) || (only && !kernels_init(&tested, only, &err))) {
        printf("%s\n", err.message);
        return 1;
    }
    for (int i = 0; kernels_name(i); i++) {
        if ((only && strcmp(only, kernels_name(i)) != 0) || !kernels_init(&tested, kernels_name(i), &err))
            continue;
        harness h = {.portable = &portable, .tested = &tested, .timing = timing && i > 0};
        check_matmul(&h);
        check_rowwise(&h);
        check_attention(&h);
        printf("%s: %d checks, %d failed\n", tested.name, h.checks, h.failures);
        failures += h.failures;
    }
    return failures > 0;
}
