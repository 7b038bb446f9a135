/* Takes the path of a small model that has window layers, and optionally the devices to run it on.
 * Two more numbers keep its experts in RAM, and are --moe-cache-mib and --moe-stream-rows. */
#include "unit.h"

#include "base/numbers.h"
#include "base/random.h"
#include "engine/engine.h"

#include <stdlib.h>

enum { SEQUENCES = 3, LENGTH = 700, STEP_ROWS = 300 };

static const char *model_path, *device_name = "none";
static plan_request request = PLAN_DEFAULTS;

static engine *open_engine(int count, int context)
{
    error err;
    engine_options options = ENGINE_DEFAULTS;
    options.path = model_path;
    options.gpus.names = device_name;
    options.plan = request;
    options.plan.sequences = count;
    options.plan.context = context;
    options.plan.step_rows = STEP_ROWS;
    engine *e = engine_open(&options, &err);
    assert_non_null(e);
    assert_true(engine_load(e, &err));
    return e;
}

static int token_at(int sequence, int position)
{
    return (int)(mix_bits((uint64_t)sequence << 32 | (uint64_t)position) % 300);
}

static size_t row_bytes(const engine *e)
{
    return (size_t)engine_model(e)->shape.vocabulary * sizeof(float);
}

/* [sequence][position][vocabulary], each sequence evaluated alone. */
static int evaluate_alone(void **state)
{
    engine *e = open_engine(1, LENGTH);
    char *logits = malloc(row_bytes(e) * SEQUENCES * LENGTH), *at = logits;
    for (int sequence = 0; sequence < SEQUENCES; sequence++)
        for (engine_rewind(e, 0); engine_length(e) < LENGTH; at += 100 * row_bytes(e)) {
            int tokens[100];
            for (int i = 0; i < 100; i++)
                tokens[i] = token_at(sequence, engine_length(e) + i);
            assert_true(engine_step(e, tokens, 100, 100, (float *)at, &(error){0}));
        }
    engine_close(e);
    *state = logits;
    return 0;
}

static int free_state(void **state)
{
    free(*state);
    return 0;
}

static int rows_compared, rows_apart;

/* The CPU gives the same bits. Elsewhere, rounding can flip a near-tied choice of expert in a few rows. */
static void assert_alike(const engine *e, const void *got, const void *expected)
{
    const float *a = got, *b = expected;
    double difference = 0, size = 0;
    for (int i = 0; i < engine_model(e)->shape.vocabulary; i++) {
        difference += (double)(a[i] - b[i]) * (a[i] - b[i]);
        size += (double)b[i] * b[i];
    }
    rows_compared++;
    rows_apart += !(difference < 1e-4 * size);
    assert_true(plan_uses_gpu(engine_plan(e)) ? rows_apart <= 3 + rows_compared / 100
                                              : memcmp(got, expected, row_bytes(e)) == 0);
}

static void run_and_compare(engine *e, const step_row *rows, int count, const char *alone)
{
    char *logits = malloc(row_bytes(e) * STEP_ROWS), *got = logits;
    assert_true(engine_device(e)->run(engine_device(e), &(step){rows, count, (float *)logits}, &(error){0}));
    for (const step_row *r = rows; r < rows + count; r++)
        if (r->wants_logits) {
            assert_alike(e, got, alone + row_bytes(e) * (size_t)(r->sequence * LENGTH + r->position));
            got += row_bytes(e);
        }
    free(logits);
}

TEST(mixed_steps_and_rewinds_give_the_same_bits)
{
    engine *e = open_engine(SEQUENCES, SEQUENCES * LENGTH);
    rng random = {3};
    int lengths[SEQUENCES] = {0}, kept = 0, lost = 0;
    for (int round = 0; round < 80; round++) {
        step_row rows[STEP_ROWS];
        int count = 0, most = round % 3 ? 5 : STEP_ROWS / SEQUENCES;
        for (int s = 0; s < SEQUENCES; s++) {
            if (rng_below(&random, 8) == 0) {
                int wanted = max_int(lengths[s] - rng_below(&random, rng_below(&random, 2) ? 20 : 300), 0);
                lengths[s] = engine_device(e)->rewind(engine_device(e), s, wanted);
                assert_true(lengths[s] == wanted || lengths[s] == 0);
                *(lengths[s] == wanted ? &kept : &lost) += wanted > 0;
            }
            for (int n = rng_below(&random, most + 1); n > 0 && lengths[s] < LENGTH; n--, lengths[s]++)
                rows[count++] =
                    (step_row){s, lengths[s], token_at(s, lengths[s]), rng_below(&random, 3) == 0};
        }
        run_and_compare(e, rows, count, *state);
    }
    assert_true(kept > 3 && lost > 0);
    engine_close(e);
}

TEST(every_rewind_that_is_granted_is_exact)
{
    engine *e = open_engine(1, LENGTH);
    step_row rows[STEP_ROWS];
    for (int i = 0; i < STEP_ROWS; i++)
        rows[i] = (step_row){0, i, token_at(0, i), false};
    run_and_compare(e, rows, STEP_ROWS, *state);
    int length = STEP_ROWS - 1;
    for (; length > 0 && engine_device(e)->rewind(engine_device(e), 0, length) == length; length--)
        run_and_compare(e, &(step_row){0, length, token_at(0, length), true}, 1, *state);
    assert_in_range(length, 1, STEP_ROWS - ATTENTION_CHUNK);
    engine_close(e);
}

static void assert_refused(engine *e, const step *s, const char *cause)
{
    error err;
    assert_false(engine_device(e)->run(engine_device(e), s, &err));
    assert_mentions(err.message, cause);
}

TEST(bad_steps_are_refused)
{
    engine *e = open_engine(2, 4);
    atomic_bool interrupt = true;
    assert_refused(e, &(step){(step_row[]){{0, 1, 5}}, 1}, "does not continue");
    assert_refused(e, &(step){(step_row[]){{2, 0, 5}}, 1}, "no sequence");
    assert_refused(e, &(step){(step_row[]){{0, 0, 1 << 20}}, 1}, "outside the vocabulary");
    assert_refused(e, &(step){(step_row[]){{0, 0, 5}, {1, 0, 5}, {0, 0, 5}}, 3}, "not adjacent");
    assert_refused(e, &(step){(step_row[]){{0, 0, 5}}, 1, NULL, &interrupt}, "interrupted");
    run_and_compare(e, (step_row[]){{0, 0, 5}, {0, 1, 5}, {1, 0, 5}}, 3, *state);
    assert_refused(e, &(step){(step_row[]){{0, 2, 5}, {1, 1, 5}}, 2}, "full");
    engine_close(e);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mixed_steps_and_rewinds_give_the_same_bits),
        cmocka_unit_test(every_rewind_that_is_granted_is_exact),
        cmocka_unit_test(bad_steps_are_refused),
    };
    model_path = argv[1];
    device_name = argc >= 3 ? argv[2] : device_name;
    if (argc == 5) {
        memset(request.experts_on_host, true, sizeof request.experts_on_host);
        request.cache_mib = (int)strtol(argv[3], NULL, 10);
        request.stream_rows = (int)strtol(argv[4], NULL, 10);
    } else if (strchr(device_name, ',')) {
        request.split = (per_gpu){2, {2, 3}};
    }
    return argc >= 2 ? cmocka_run_group_tests(tests, evaluate_alone, free_state) : 2;
}
