/* The controller against a made-up machine, so that nothing depends on this one's speed. */
#include "unit.h"

#include "base/random.h"
#include "engine/speculation/controller.h"
#include "engine/speculation/lookup.h"

#include <math.h>

static double step_seconds(int rows, double slope)
{
    return 0.02 * (1 + slope * pow(rows - 1, 0.85));
}

static double rate_of(int length, double chance, double slope)
{
    return (1 - pow(chance, length + 1)) / (1 - chance) /
           (step_seconds(length + 1, slope) + (length ? 0.004 : 0));
}

/* The mean rate of its choices as a share of the best, with times that are off by up to a fifth. */
static double share_of_best(double chance, double slope)
{
    timings steps = {.slope = 0.25}, drafting = {.unit = 0.004};
    track_record record = {0};
    rng random = {1};
    double best = 0, total = 0;
    for (int length = 0; length <= MAX_DRAFT; length++)
        best = fmax(best, rate_of(length, chance, slope));
    for (int round = 0; round < 400; round++) {
        int length =
            controller_choose_length((step_outlook){&steps, 1, 1, 0, MAX_DRAFT}, &record, &drafting).count;
        timings_add(&steps, length + 1, step_seconds(length + 1, slope) * (0.8 + 0.4 * rng_uniform(&random)));
        bool right = true;
        for (int i = 0; right && (i < length || i < 2); i++)
            record_add(&record, 0, right = rng_uniform(&random) < chance);
        total += rate_of(length, chance, slope) / 400;
    }
    return total / best;
}

TEST(it_finds_the_best_length)
{
    for (int tenths = 0; tenths <= 9; tenths++) {
        assert_true(share_of_best(tenths / 10.0, 0.6) > 0.94);
        assert_true(share_of_best(tenths / 10.0, 0.2) > 0.94);
    }
}

TEST(bounds_hold_and_confidence_cuts_a_draft_short)
{
    timings steps = {.unit = 1, .slope = 0.2};
    track_record record = {0};
    for (int i = 0; i < 100; i++)
        record_add(&record, (float)(i % 2), i % 2);
    proposal p = {6, .confidences = {1, 1, 1, 0, 1, 1}};
    assert_int_equal(controller_choose_part((step_outlook){&steps, 1, 1, 0, 15}, &record, &p, 0).count, 3);
    assert_int_equal(controller_choose_part((step_outlook){&steps, 1, 1, 0, 2}, &record, &p, 0).count, 2);
    assert_int_equal(controller_choose_part((step_outlook){&steps, 1, 1, 5, 5}, &record, &p, 0).count, 5);
    p.confidences[0] = 0;
    assert_int_equal(controller_choose_part((step_outlook){&steps, 1, 1, 0, 15}, &record, &p, 0).count, 0);
}

TEST(lookup_copies_from_the_longest_match)
{
    const int text[] = {9, 1, 2, 3, 4, 5, 8, 1, 2, 3, 6, 9, 1, 2, 3}, cycle[] = {7, 8, 7, 8, 7};
    assert_memory_equal(lookup_propose(text, 15, 3, &(int){0}).tokens, ((int[]){4, 5, 8}), 3 * sizeof(int));
    assert_int_equal(lookup_propose(text, 14, 3, &(int){0}).tokens[0], 3);
    assert_int_equal(lookup_propose(text, 9, 3, &(int){0}).count, 0);
    assert_memory_equal(lookup_propose(cycle, 5, 5, &(int){0}).tokens, ((int[]){8, 7, 8, 7, 8}),
                        5 * sizeof(int));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_finds_the_best_length),
                                       cmocka_unit_test(bounds_hold_and_confidence_cuts_a_draft_short),
                                       cmocka_unit_test(lookup_copies_from_the_longest_match)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
