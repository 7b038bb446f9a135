#include "unit.h"

#include "base/numbers.h"
#include "model/rope.h"

#include <math.h>

TEST(yarn_matches_the_published_models)
{
    static const int PAIRS[] = {1, 9, 10, 17, 31};
    static const struct {
        rope_settings settings;
        double frequencies[COUNT_OF(PAIRS)], scale;
    } MODELS[] = {
        {{64, 5e5, 32, 8192, 32, 1}, {0.663601, 0.0249554, 0.0147779, 1.30344e-4, 9.41831e-8}, 1.3465736},
        {{64, 5e5, 128, 8192, 32, 1}, {0.663601, 0.0249554, 0.0147348, 1.10792e-4, 2.35458e-8}, 1.4852030},
        {{64, 5e5, 32, 8192, 64, 1}, {0.663601, 0.0205599, 0.0121851, 1.11977e-4, 9.41831e-8}, 1.3465736},
        {{64, 5e5, 32, 4096, 64, 1}, {0.663601, 0.0161643, 0.0092682, 2.93273e-5, 9.41831e-8}, 1.3465736},
        {{128, 5e5, 64, 4096, 64, 1}, {0.814617, 0.157973, 0.128687, 0.0220186, 1.08503e-4}, 1.4158883},
    };
    for (int m = 0; m < COUNT_OF(MODELS); m++) {
        rope r;
        rope_init(&r, &MODELS[m].settings);
        assert_true(fabs(r.scale - MODELS[m].scale) < 1e-7);
        for (int i = 0; i < COUNT_OF(PAIRS); i++)
            assert_true(fabs(r.frequencies[PAIRS[i]] / MODELS[m].frequencies[i] - 1) < 1e-5);
    }
}

static double score(const rope *r, int query_position, int key_position)
{
    float query[SHAPE_HEAD_SIZE], key[SHAPE_HEAD_SIZE];
    rope_angles angles;
    double dot = 0;
    for (int i = 0; i < SHAPE_HEAD_SIZE; i++) {
        query[i] = sinf((float)(i * i));
        key[i] = cosf((float)(3 * i * i));
    }
    rope_angles_at(&angles, r, query_position);
    rope_apply(query, r, &angles);
    rope_angles_at(&angles, r, key_position);
    rope_apply(key, r, &angles);
    for (int i = 0; i < SHAPE_HEAD_SIZE; i++)
        dot += (double)query[i] * (double)key[i];
    return dot;
}

TEST(scores_depend_only_on_distance_at_a_million_tokens)
{
    rope r;
    rope_init(&r, &(rope_settings){64, 5e5, 128, 8192, 32, 1});
    assert_true(fabs(score(&r, 1048575, 1048568) - score(&r, 7, 0)) < 1e-5);
    assert_true(fabs(score(&r, 8, 0) - score(&r, 7, 0)) > 1e-2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(yarn_matches_the_published_models),
        cmocka_unit_test(scores_depend_only_on_distance_at_a_million_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
