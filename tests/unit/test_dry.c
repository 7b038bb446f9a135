#include "unit.h"

#include "base/numbers.h"
#include "base/random.h"
#include "engine/dry.h"
#include "text/vocabulary.h"

#include <math.h>

enum { A, B, C, LINE, COLON_A, LESS, END, TOKENS };

static char TEXTS[] = "abc\n:a<end>x";
static size_t OFFSETS[TOKENS + 1] = {0, 1, 2, 3, 4, 6, 7, 12};
static const vocabulary WORDS = {TOKENS, {TEXTS, sizeof TEXTS - 1}, OFFSETS};

static void assert_penalties(dry_settings d, const int *history, int length, const double expected[TOKENS])
{
    float logits[TOKENS] = {0};
    int scratch[TOKENS] = {0};
    dry_penalise(&d, &WORDS, history, length, logits, scratch);
    for (int token = 0; token < TOKENS; token++) {
        assert_true(fabs(logits[token] + expected[token]) <= 1e-6 * expected[token]);
        assert_int_equal(scratch[token], 0);
    }
}

static dry_settings doubling(void)
{
    dry_settings d = DRY_DEFAULTS;
    d.multiplier = 1;
    d.base = 2;
    return d;
}

TEST(the_penalty_grows_with_the_repeat)
{
    const int history[] = {A, B, C, C, B, C, LESS, A, B, C};
    dry_settings d = doubling();
    assert_penalties(d, history, 10, (double[TOKENS]){[C] = 2, [LESS] = 1});
    d.allowed_length = 1;
    assert_penalties(d, history, 10, (double[TOKENS]){[B] = 1, [C] = 4, [LESS] = 2});
    d.window = 6;
    assert_penalties(d, history, 10, (double[TOKENS]){[LESS] = 2});
    d.window = 0;
    assert_penalties(d, history, 10, (double[TOKENS]){0});
}

TEST(breakers_end_a_repeat_and_are_not_penalised)
{
    dry_settings d = doubling();
    assert_penalties(d, (int[]){COLON_A, A, B, C, COLON_A, A, B}, 7, (double[TOKENS]){[C] = 1});
    assert_penalties(d, (int[]){A, B, LINE, A, B}, 5, (double[TOKENS]){0});
    const int tagged[] = {LESS, END, A, B, C, LESS, END, A, B};
    assert_penalties(d, tagged, 9, (double[TOKENS]){[C] = 4});
    d.breakers = (span){"<end>", 6}; /* in two tokens, and ending within the second */
    assert_penalties(d, tagged, 9, (double[TOKENS]){[C] = 1});
    assert_penalties(d, (int[]){END, A, B, C, END, A, B}, 7, (double[TOKENS]){[C] = 2});
}

TEST(repeats_are_those_that_a_plain_search_finds)
{
    rng random = {1};
    for (int round = 0; round < 2000; round++) {
        int history[60], length = 1 + round % COUNT_OF(history), unbroken = 0;
        for (int i = 0; i < length; i++) {
            history[i] =
                rng_uniform(&random) < 0.04 ? LINE : (int)(rng_uniform(&random) * (1.1 + round % 3 * 0.9));
            unbroken = history[i] == LINE ? 0 : unbroken + 1;
        }
        dry_settings d = doubling();
        d.allowed_length = round % 7;
        double expected[TOKENS] = {0};
        for (int next = 1; next < length; next++) {
            int count = 0;
            while (count < min_int(next, unbroken) &&
                   history[next - 1 - count] == history[length - 1 - count])
                count++;
            if (count >= d.allowed_length && history[next] != LINE)
                expected[history[next]] = fmax(expected[history[next]], pow(2, count - d.allowed_length));
        }
        assert_penalties(d, history, length, expected);
    }
}

TEST(an_endless_repeat_leaves_the_logits_finite)
{
    static const int history[3 * DRY_LONGEST_REPEAT];
    dry_settings d = doubling();
    d.window = -1;
    d.base = 100;
    assert_penalties(d, history, COUNT_OF(history), (double[TOKENS]){[A] = 1e30});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_penalty_grows_with_the_repeat),
        cmocka_unit_test(breakers_end_a_repeat_and_are_not_penalised),
        cmocka_unit_test(repeats_are_those_that_a_plain_search_finds),
        cmocka_unit_test(an_endless_repeat_leaves_the_logits_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
