#include "unit.h"

#include "base/numbers.h"
#include "engine/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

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
        sampler_adjust(&s, logits, history, length, NULL);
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

/* The plain twin: it sorts everything, and works in doubles. */

enum { LARGE = 20011 }; /* several rows of the sampler's fold, and no multiple of its blocks */

static int likeliest_first(const void *a, const void *b)
{
    const sample_candidate *left = a, *right = b;
    return left->logit != right->logit ? (left->logit > right->logit ? -1 : 1) : left->token - right->token;
}

static double weight_of_first(const sample_candidate *sorted, int count, double temperature)
{
    double total = 0;
    for (int i = 0; i < count; i++)
        total += exp(((double)sorted[i].logit - sorted[0].logit) / temperature);
    return total;
}

/* How many of the likeliest tokens the filters keep. */
static int plain_count(const sample_candidate *sorted, sampling s, double top_p)
{
    int count = s.top_k ? s.top_k : LARGE, kept = 0;
    double missing = s.top_p < 1 ? top_p * weight_of_first(sorted, count, 1) : INFINITY;
    for (; kept < count && (kept == 0 || missing > 0); kept++) {
        double weight = exp((double)sorted[kept].logit - sorted[0].logit);
        if (weight < s.min_p)
            break;
        missing -= weight;
    }
    return kept;
}

static void assert_as_plain(const float *logits, const sample_candidate *sorted, sampling settings)
{
    static int ranks[LARGE];
    for (int i = 0; i < LARGE; i++)
        ranks[sorted[i].token] = i;
    sampler s;
    error err;
    assert_true(sampler_open(&s, &settings, LARGE, &err));
    rng same = s.random;
    int token = sampler_draw(&s, logits, NULL), count = s.kept.count;
    assert_in_range(count, plain_count(sorted, settings, settings.top_p - 1e-6),
                    plain_count(sorted, settings, settings.top_p + 1e-6));

    /* It kept just those, and the random number fell within the share of the token that it drew. */
    double total = weight_of_first(sorted, count, settings.temperature), left = rng_uniform(&same), own = -1;
    for (const sample_candidate *one = s.kept.list; one < s.kept.list + count; one++) {
        double share = exp(((double)one->logit - sorted[0].logit) / settings.temperature) / total;
        assert_true(ranks[one->token] < count && one->logit == logits[one->token]);
        own = one->token == token ? share : own;
        left -= own < 0 ? share : 0;
    }
    assert_true(own > 0 && left > -1e-6 && left < own + 1e-6);

    token_logprobs logprobs;
    logprobs_of_draw(&logprobs, &s, token, 5);
    assert_true(fabs(logprobs.chosen.logit - log(own)) < 1e-5 &&
                fabs(logprobs.likeliest[0].logit + log(total)) < 1e-5);
    for (int i = 0; i < logprobs.count; i++)
        assert_int_equal(logprobs.likeliest[i].token, sorted[i].token);
    sampler_close(&s);
}

typedef enum { FLAT, PEAKED, TIED, ALL_EQUAL, RISING, MOSTLY_BANNED, EXTREME, SHAPES } logit_shape;

static float logit_of(logit_shape shape, int token, rng *random)
{
    float noise = (float)(rng_uniform(random) + rng_uniform(random) - 1);
    switch (shape) {
    case FLAT: return 3 * noise;
    case PEAKED: return (float)(-2 * log(1 - rng_uniform(random))) - 5;
    case TIED: return roundf(1.4f * noise); /* which has both zeros */
    case ALL_EQUAL: return -7;
    case RISING: return (float)token / 1000;
    case MOSTLY_BANNED: return token % 97 ? -1e9f : noise;
    default: return token % 1000 ? FLT_MAX * noise : FLT_MAX;
    }
}

TEST(every_setting_draws_as_a_full_sort_would)
{
    static float logits[LARGE];
    static sample_candidate sorted[LARGE];
    const int top_ks[] = {0, 1, 20, 65, 300, 3000, LARGE - 1};
    const double cuts[][2] = {{1, 0}, {0.93, 0}, {0.3, 0}, {0, 0}, {1, 0.05}, {0.9, 0.001}};
    const double temperatures[] = {1, 0.6, 1e-300, 1, 20};
    rng random = {5};
    int64_t seed = 0;
    for (logit_shape shape = FLAT; shape < SHAPES; shape++) {
        for (int i = 0; i < LARGE; i++)
            sorted[i] = (sample_candidate){i, logits[i] = logit_of(shape, i, &random)};
        qsort(sorted, LARGE, sizeof *sorted, likeliest_first);
        for (int k = 0; k < COUNT_OF(top_ks); k++)
            for (int c = 0; c < COUNT_OF(cuts); c++, seed++) {
                sampling s = filtered(temperatures[seed % 5], top_ks[k], cuts[c][0], cuts[c][1]);
                s.seed = seed;
                assert_as_plain(logits, sorted, s);
            }
        token_logprobs logprobs;
        logprobs_of_logits(&logprobs, logits, LARGE, sorted[0].token, 3);
        assert_int_equal(logprobs.likeliest[2].token, sorted[2].token);
        assert_true(shape == EXTREME ||
                    fabs(logprobs.chosen.logit + log(weight_of_first(sorted, LARGE, 1))) < 1e-5);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_distribution),
        cmocka_unit_test(filters_cut_the_tail),
        cmocka_unit_test(filters_come_before_temperature),
        cmocka_unit_test(penalties_see_only_their_window),
        cmocka_unit_test(a_filter_comes_before_top_k),
        cmocka_unit_test(logits_that_are_not_finite_fail),
        cmocka_unit_test(every_setting_draws_as_a_full_sort_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
