/* Times steps of a few rows beside a plain read of memory, and says how near they come to it.
 *
 *     ceilings MODEL ROUNDS ROWS...
 *
 * A step's bytes are its distinct weights. Reads and steps take turns of some milliseconds, so that a machine
 * whose bandwidth drifts treats them alike. */
#include "base/clock.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/shortage.h"
#include "device/cpu/routing.h"
#include "engine/engine.h"
#include "kernels/simd/inline.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_ROWS 16
#define MOST_SIZES 8
#define READ_BYTES (256 * MIB)
#define READ_TASKS 64
#define LEAD 4096

/* Which is quickest depends on the processor, so the best total counts. */
typedef enum { NO_PREFETCH, TO_SECOND_LEVEL, TO_FIRST_LEVEL, READ_WAYS } read_way;

typedef struct {
    const uint8_t *start;
    read_way way;
} reading;

static struct {
    int layer;
    size_t bytes;
} routed;

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
void __real_route_by_expert(pass *p, int *starts);
void __wrap_route_by_expert(pass *p, int *starts);

/* The link puts this in, to count the experts that a step really uses. */
void __wrap_route_by_expert(pass *p, int *starts)
{
    __real_route_by_expert(p, starts);
    while (p->model->shape.layers[routed.layer].dense)
        routed.layer++;
    for (int e = 0; e < p->model->shape.experts; e++)
        if (starts[e + 1] > starts[e])
            routed.bytes += feed_forward_bytes(&p->model->layers[routed.layer].experts);
    routed.layer++;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static void read_part(void *context, int task, int thread)
{
    (void)thread;
    reading r = *(const reading *)context;
    const uint8_t *at = r.start + (size_t)task * (READ_BYTES / READ_TASKS);
    for (const uint8_t *end = at + READ_BYTES / READ_TASKS; at < end; at += CACHE_LINE) {
        if (r.way == TO_SECOND_LEVEL)
            __builtin_prefetch(at + LEAD, 0, 2);
        if (r.way == TO_FIRST_LEVEL)
            __builtin_prefetch(at + LEAD, 0, 3);
        (void)*(const volatile uint8_t *)at;
    }
}

/* The reads are of the model's own memory, so that the pages are of the same kind. */
static double readable_bytes(const model *m)
{
    return (double)(m->layers[m->shape.layer_count - 1].query.data - m->layers[0].query.data);
}

static double time_read(const engine *e, read_way way, rng *random)
{
    size_t offset = (size_t)(rng_uniform(random) * (readable_bytes(engine_model(e)) - (double)READ_BYTES));
    reading r = {engine_model(e)->layers[0].query.data + offset, way};
    double started = clock_seconds();
    pool_run(engine_pool(e), read_part, &r, READ_TASKS);
    return clock_seconds() - started;
}

static void count_bytes(void *total, const void *data, size_t bytes)
{
    (void)data;
    *(size_t *)total += bytes;
}

typedef struct {
    int rows;
    double seconds, bytes;
} total;

static bool time_step(engine *e, total *t, float *logits, rng *random, error *err)
{
    int tokens[MOST_ROWS];
    for (int i = 0; i < t->rows; i++)
        tokens[i] = rng_below(random, engine_model(e)->shape.vocabulary);
    if (engine_length(e) + t->rows > engine_plan(e)->capacity.context)
        engine_rewind(e, 0);
    routed.layer = 0;
    routed.bytes = 0;
    double started = clock_seconds();
    bool ok = engine_step(e, tokens, t->rows, t->rows, logits, err);
    t->seconds += clock_seconds() - started;
    size_t bytes = routed.bytes;
    for (int layer = 0; layer < engine_model(e)->shape.layer_count; layer++)
        model_visit_layer(engine_model(e), layer, count_bytes, &bytes);
    model_visit_head(engine_model(e), count_bytes, &bytes);
    t->bytes += (double)bytes;
    return ok;
}

static bool compare(engine *e, int rounds, total *steps, int count, error *err)
{
    if (readable_bytes(engine_model(e)) < (double)READ_BYTES)
        return fail(err, "the model is too small to time memory with");
    float *logits = calloc((size_t)MOST_ROWS * (size_t)engine_model(e)->shape.vocabulary, sizeof *logits);
    double reads[READ_WAYS] = {0}, bandwidth = 0;
    rng random = {1};
    bool ok = logits || out_of_memory(err);
    for (int round = 0; ok && round < rounds; round++) {
        for (read_way way = 0; way < READ_WAYS; way++)
            reads[way] += time_read(e, way, &random);
        for (int i = 0; ok && i < count; i++)
            ok = time_step(e, &steps[i], logits, &random, err);
    }
    for (read_way way = 0; way < READ_WAYS; way++)
        bandwidth = fmax(bandwidth, (double)READ_BYTES * rounds / reads[way]);
    for (const total *t = steps; ok && t < steps + count; t++)
        printf("%2d rows: %6.1f ms, %5.0f MB, %.0f%% of %.1f GB/s, %.2f times the read\n", t->rows,
               t->seconds / rounds * 1e3, t->bytes / rounds / 1e6, 100 * t->bytes / t->seconds / bandwidth,
               bandwidth / 1e9, t->seconds * bandwidth / t->bytes);
    free(logits);
    return ok;
}

int main(int argc, char **argv)
{
    error err = {"usage: ceilings MODEL ROUNDS ROWS..."};
    total steps[MOST_SIZES] = {0};
    int count = min_int(argc - 3, MOST_SIZES);
    for (int i = 0; i < count; i++)
        steps[i].rows = max_int(min_int((int)strtol(argv[3 + i], NULL, 10), MOST_ROWS), 1);
    engine_options options = ENGINE_DEFAULTS;
    options.path = argv[1];
    options.plan.load = LOAD_READ;
    options.plan.context = 64; /* so that keys and values hardly count */
    engine *e = count > 0 ? engine_open(&options, &err) : NULL;
    bool ok = e && engine_load(e, &err) && compare(e, (int)strtol(argv[2], NULL, 10), steps, count, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    engine_close(e);
    return !ok;
}
