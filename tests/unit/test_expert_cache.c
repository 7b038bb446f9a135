#include "unit.h"

#include "base/random.h"
#include "device/gpu/sharing.h"
#include "plan/costs.h"

#include <math.h>

enum { EXPERTS = 256, USED = 10, FRAMES = 64, MOST = 8 };

static const shape ONE_LAYER = {.layer_count = 1, .experts = EXPERTS, .experts_used = USED};

/* Skewed as the planner assumes. `subject` decides which experts are the hot ones. */
static void draw(rng *random, int subject, expert_choice *choices)
{
    for (int i = 0; i < USED; i++) {
        int rank = (int)(EXPERTS * (1 - pow(rng_uniform(random), 1 / 2.2)));
        choices[i].expert = (rank * 37 + subject) % EXPERTS;
    }
}

static void refill_all(expert_cache *c)
{
    refill chosen[MOST];
    for (int count; (count = expert_cache_choose(c, chosen, MOST));)
        while (count--)
            expert_cache_filled(c, chosen[count]);
}

static double hit_rate(expert_cache *c, rng *random, int subject, int tokens)
{
    c->counts.hits = c->counts.misses = c->counts.refills = 0;
    for (int token = 0; token < tokens; token++) {
        expert_choice choices[USED];
        draw(random, subject, choices);
        expert_cache_use(c, 0, choices, 1);
        refill_all(c);
    }
    return (double)c->counts.hits / (double)(c->counts.hits + c->counts.misses);
}

static expert_cache opened(int frames)
{
    expert_cache c;
    assert_true(expert_cache_open(&c, &ONE_LAYER, NULL, &(error){0}));
    expert_cache_hold(&c, 0, 0, frames);
    return c;
}

TEST(it_settles_near_the_best_choice_and_follows_a_change)
{
    expert_cache c = opened(FRAMES);
    rng random = {1};
    double best = costs_hit_rate((double)FRAMES / EXPERTS);
    for (int subject = 0; subject < 200; subject += 100) {
        assert_true(hit_rate(&c, &random, subject, 20) < 0.75 * best);
        hit_rate(&c, &random, subject, 400);
        assert_true(hit_rate(&c, &random, subject, 2000) > 0.9 * best);
        assert_true(c.counts.refills < c.counts.misses / 100);
    }
    expert_cache_close(&c);
}

TEST(a_prompt_warms_it)
{
    static expert_choice prompt[2048][USED];
    expert_cache c = opened(FRAMES);
    rng random = {2};
    for (int row = 0; row < 2048; row++)
        draw(&random, 7, prompt[row]);
    expert_cache_use(&c, 0, prompt[0], 2048);
    refill_all(&c);
    assert_true(hit_rate(&c, &random, 7, 100) > 0.85 * costs_hit_rate((double)FRAMES / EXPERTS));
    expert_cache_close(&c);
}

TEST(a_frame_is_not_used_while_it_is_refilled)
{
    expert_cache c = opened(USED + 2);
    expert_choice choices[USED];
    refill chosen[MOST];
    for (int i = 0; i < USED; i++)
        choices[i].expert = 100 + i;
    for (int token = 0; token < 5; token++)
        expert_cache_use(&c, 0, choices, 1);
    assert_int_equal(expert_cache_choose(&c, chosen, MOST), 2);
    assert_int_equal(expert_cache_frame(&c, 0, chosen[0].expert), NO_FRAME);
    assert_int_equal(expert_cache_frame(&c, 0, chosen[0].frame), NO_FRAME); /* the expert that was there */
    expert_cache_filled(&c, chosen[0]);
    assert_int_equal(expert_cache_frame(&c, 0, chosen[0].expert), chosen[0].frame);
    expert_cache_close(&c);
}

TEST(measured_speeds_decide_between_cache_layers_and_streaming)
{
    static model s = {.shape = {.layer_count = 1,
                                .experts = EXPERTS,
                                .experts_used = USED,
                                .hidden = 3072,
                                .expert_width = 1024}};
    s.layers[0].experts.gate = (matrix){.rows = 3 * 1024, .row_bytes = 1728};
    plan_machine desktop = {.cores = 16, .read_rate = 60e9, .multiply_rate = 1.5e12};
    plan_gpu quick = {.sizing = &GGML_SIZING, .handoff_seconds = 50e-6, .upload_rate = 50e9},
             slow = {.sizing = &GGML_SIZING, .handoff_seconds = 2e-3, .upload_rate = 3e9};
    assert_true(costs_favour_cache(&s, &desktop, &quick, 0.25));
    assert_false(costs_favour_cache(&s, &desktop, &slow, 0.25));
    assert_in_range(costs_stream_rows(&s, &desktop, &quick, 4096), 400, 480);
    assert_int_equal(costs_stream_rows(&s, &desktop, &slow, 4096), NEVER_STREAM);
}

TEST(the_cpu_takes_the_least_chosen_experts_until_both_end_together)
{
    const expert_costs costs = {.upload = 300, .read = 100, .multiply = 10};
    expert_demand missing[40];
    for (int i = 0; i < 40; i++)
        missing[i] = (expert_demand){i, i % 2 ? 2 : 200};
    /* Twenty take the CPU 100 each, and one more 2,000. The bus has 19 left, at 300. */
    assert_int_equal(sharing_split(missing, 40, 0, costs, true), 21);
    for (int i = 0; i < 20; i++)
        assert_int_equal(missing[i].expert % 2, 1);
    /* Copying an expert costs the CPU 200, so it has no time for a long one. */
    assert_int_equal(sharing_split(missing, 40, 0, costs, false), 20);
    assert_int_equal(sharing_split(missing, 40, 30, costs, true), 25);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_settles_near_the_best_choice_and_follows_a_change),
        cmocka_unit_test(a_prompt_warms_it),
        cmocka_unit_test(the_cpu_takes_the_least_chosen_experts_until_both_end_together),
        cmocka_unit_test(a_frame_is_not_used_while_it_is_refilled),
        cmocka_unit_test(measured_speeds_decide_between_cache_layers_and_streaming),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
