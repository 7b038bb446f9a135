#include "unit.h"

#include "base/half.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "base/utf8.h"

#include <math.h>
#include <stdatomic.h>
#include <time.h>

TEST(f16_round_trips_and_rounds_to_even)
{
    for (uint16_t half = 0; half < 0x7bff; half++) {
        float value = f16_to_float(half), middle = (value + f16_to_float(half + 1)) / 2;
        assert_int_equal(f16_from_float(value), half);
        assert_int_equal(f16_from_float(-value), half | 0x8000);
        assert_int_equal(f16_from_float(middle), half + half % 2);
        assert_int_equal(f16_from_float(nextafterf(middle, INFINITY)), half + 1);
    }
    assert_true(f16_to_float(0x3c00) == 1 && f16_to_float(1) == 0x1p-24f);
    assert_true(f16_to_float(f16_from_float(1e6f)) == F16_MAX);
    assert_true(isnan(f16_to_float(f16_from_float(NAN))));
}

TEST(utf8_repair_replaces_maximal_subparts)
{
    static const char *const CASES[][2] = {
        {"é€😀", "é€😀"},          {"\xc0\x80", "��"},           {"\xed\xa0\x80", "���"},
        {"\xf0\x9f\x98z", "�z"}, {"\xf4\x90\x80\x80", "����"}, {"z\xe2\x82", "z�"},
    };
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        buffer out = {0};
        utf8_repair(&out, span_of(CASES[i][0]), false);
        assert_string_equal(out.data, CASES[i][1]);
        assert_int_equal(utf8_is_valid(span_of(CASES[i][0])), i == 0);
        buffer_free(&out);
    }
    buffer out = {0};
    assert_int_equal(utf8_repair(&out, span_of("z\xe2\x82"), true), 1);
    buffer_free(&out);
}

TEST(errors_are_one_line)
{
    error err;
    error_set(&err, "tensor %s", "a\nb\033[2J");
    error_set(&err, "file: %s", err.message);
    assert_string_equal(err.message, "file: tensor a?b?[2J");
    error_set(&err, "%s",
              "\u00e9\xc2\x9b"
              "2J\u00a0");
    assert_string_equal(err.message, "\u00e9??2J\u00a0");
}

enum { THREADS = 9, TASKS = 50 };

static void count_task(void *context, int task, int thread)
{
    atomic_fetch_add((atomic_int *)context + task, thread < THREADS ? 1 : 1000);
}

TEST(pool_runs_each_task_once)
{
    error err;
    pool *p = pool_open(THREADS, &err);
    for (int round = 0; round < 3000; round++) {
        atomic_int counts[TASKS] = {0};
        if (round % 1000 == 0) /* let the workers fall asleep */
            nanosleep(&(struct timespec){0, 20000000}, NULL);
        pool_run(p, count_task, counts, round % TASKS);
        for (int task = 0; task < TASKS; task++)
            assert_int_equal(counts[task], task < round % TASKS);
    }
    pool_close(p);
}

typedef struct {
    atomic_int counts[TASKS];
    atomic_int longest, false_promises;
} range_record;

static void record_range(void *context, task_range range, int thread)
{
    (void)thread;
    range_record *r = context;
    for (int task = range.first; task < range.end; task++)
        atomic_fetch_add(&r->counts[task], 1);
    for (int seen = 0; seen < range.end - range.first;)
        atomic_compare_exchange_strong(&r->longest, &seen, range.end - range.first);
    atomic_fetch_add(&r->false_promises, range.goes_on && range.end == TASKS);
}

TEST(pool_ranges_cover_the_tasks_and_keep_to_their_limit)
{
    error err;
    for (int threads = 1; threads <= THREADS; threads++) {
        pool *p = pool_open(threads, &err);
        for (int round = 0; round < 300; round++) {
            range_record r = {0};
            pool_run_ranges(p, record_range, &r, TASKS, 1 + round % 5);
            for (int task = 0; task < TASKS; task++)
                assert_int_equal(r.counts[task], 1);
            assert_in_range(r.longest, 1, 1 + round % 5);
            assert_int_equal(r.false_promises, 0);
        }
        pool_close(p);
    }
}

/* The first task to begin waits for all the others, some of which were dealt to its own thread. */
static void hold_up_first(void *context, int task, int thread)
{
    (void)task;
    (void)thread;
    atomic_int *begun = context;
    bool is_first = atomic_fetch_add(&begun[0], 1) == 0;
    for (int waits = 0; is_first && waits < 20000 && atomic_load(&begun[0]) < TASKS; waits++)
        nanosleep(&(struct timespec){0, 1000000}, NULL);
    if (is_first)
        atomic_store(&begun[1], atomic_load(&begun[0]));
}

TEST(pool_takes_work_from_a_thread_that_is_held_up)
{
    error err;
    pool *p = pool_open(THREADS, &err);
    atomic_int begun[2] = {0};
    pool_run(p, hold_up_first, begun, TASKS);
    assert_int_equal(begun[1], TASKS);
    pool_close(p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(f16_round_trips_and_rounds_to_even),
        cmocka_unit_test(utf8_repair_replaces_maximal_subparts),
        cmocka_unit_test(errors_are_one_line),
        cmocka_unit_test(pool_runs_each_task_once),
        cmocka_unit_test(pool_ranges_cover_the_tasks_and_keep_to_their_limit),
        cmocka_unit_test(pool_takes_work_from_a_thread_that_is_held_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
