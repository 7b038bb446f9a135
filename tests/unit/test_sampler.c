#include "unit.h"

#include "engine/sampler.h"

#include <math.h>

enum { VOCABULARY = 400, LIKELY = 4, DRAWS = 4000 };

/* Tokens 0, 100, 200 and 300 have these probabilities, and the rest next to none. */
static const double PROBABILITIES[LIKELY] = {0.1, 0.4, 0.2, 0.3};

static const token_filter *filter;

static void assert_shares(sampling settings, const int *history, int length, const double weights[LIKELY])
{
    sampler s;
    error err;
    int counts[VOCABULARY] = {0};
    settings.seed = 1;
    assert_true(sampler_open(&s, &settings, VOCABULARY, &err));
    for (int draw = 0; draw < DRAWS; draw++) {
        float logits[VOCABULARY];
        for (int i = 0; i < VOCABULARY; i++)
            logits[i] = i % 100 ? -80 : (float)log(PROBABILITIES[i / 100]);
        sampler_adjust(&s, logits, history, length);
        counts[sampler_draw(&s, logits, filter)]++;
    }
    for (size_t i = 0; i < LIKELY; i++) {
        double share = weights[i] / (weights[0] + weights[1] + weights[2] + weights[3]);
        assert_true(fabs(counts[100 * i] - share * DRAWS) <= 4 * sqrt(DRAWS * share * (1 - share)));
    }
    sampler_close(&s);
}

static sampling filtered(double temperature, int top_k, double top_p, double min_p)
{
    return (sampling){temperature, top_k, top_p, min_p, .repeat_penalty = 1};
}

TEST(draws_follow_the_distribution)
{
    assert_shares(SAMPLING_DEFAULTS, NULL, 0, PROBABILITIES);
    assert_shares(filtered(1, 0, 1, 0), NULL, 0, PROBABILITIES);
    assert_shares(filtered(1, 350, 1, 0), NULL, 0, PROBABILITIES);
    assert_shares(filtered(0.5, 20, 1, 0), NULL, 0, (double[]){1, 16, 4, 9});
    assert_shares(filtered(0, 20, 1, 0), NULL, 0, (double[]){0, 1, 0, 0});
}

TEST(filters_cut_the_tail)
{
    assert_shares(filtered(1, 2, 1, 0), NULL, 0, (double[]){0, 4, 0, 3});
    assert_shares(filtered(1, 0, 0.75, 0), NULL, 0, (double[]){0, 4, 2, 3});
    assert_shares(filtered(1, 20, 0, 0), NULL, 0, (double[]){0, 1, 0, 0});
    assert_shares(filtered(1, 0, 1, 0.6), NULL, 0, (double[]){0, 4, 0, 3});
    assert_shares(filtered(1, 0, 1, 1), NULL, 0, (double[]){0, 1, 0, 0});
}

TEST(filters_come_before_temperature)
{
    assert_shares(filtered(0.5, 20, 0.75, 0), NULL, 0, (double[]){0, 16, 4, 9});
}

TEST(penalties_see_only_their_window)
{
    const int history[] = {0, 100, 100, 300};
    sampling s = SAMPLING_DEFAULTS;
    s.penalty_window = 3;
    s.frequency_penalty = log(2);
    assert_shares(s, history, 4, (double[]){1, 1, 2, 1.5});
    s.frequency_penalty = 0;
    s.presence_penalty = log(4);
    assert_shares(s, history, 4, (double[]){1, 1, 2, 0.75});
    s.presence_penalty = 0;
    s.repeat_penalty = 2;
    s.penalty_window = -1;
    assert_shares(s, history, 4, (double[]){0.01, 0.16, 0.2, 0.09});
}

static bool is_not(void *refused, int token)
{
    return token != *(int *)refused;
}

TEST(a_filter_comes_before_top_k)
{
    filter = &(token_filter){is_not, &(int){100}};
    assert_shares(filtered(1, 2, 1, 0), NULL, 0, (double[]){0, 0, 2, 3});
    assert_shares(filtered(1, 0, 1, 0), NULL, 0, (double[]){1, 0, 2, 3});
    filter = NULL;
}

TEST(logits_that_are_not_finite_fail)
{
    error err;
    assert_true(logits_are_finite((float[]){1, -3e38f, 0}, 3, &err));
    assert_false(logits_are_finite((float[]){1, NAN, 0}, 3, &err));
    assert_false(logits_are_finite((float[]){1, 0, INFINITY}, 3, &err));
    assert_mentions(err.message, "not finite");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_distribution),   cmocka_unit_test(filters_cut_the_tail),
        cmocka_unit_test(filters_come_before_temperature), cmocka_unit_test(penalties_see_only_their_window),
        cmocka_unit_test(a_filter_comes_before_top_k),     cmocka_unit_test(logits_that_are_not_finite_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
