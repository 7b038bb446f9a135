/* Takes the path of a file with the shape of XS 2.1 Q4_K_M: 18.9 GiB, and 40 KiB of KV for each token. */
#include "unit.h"

#include "base/numbers.h"
#include "plan/plan.h"

#include <stdlib.h>

static gguf *file;
static model xs;
static kernels table;
static plan made;
static error refusal;

static bool plan_for(size_t gib, int context, load_mode load)
{
    plan_request request = PLAN_DEFAULTS;
    request.context = context;
    request.load = load;
    return plan_make(&made, &xs, &table, &request, &(plan_machine){gib * GIB, 8}, &refusal);
}

TEST(a_large_machine_gets_the_whole_context)
{
    assert_true(plan_for(64, 0, LOAD_AUTO));
    assert_int_equal(made.capacity.context, 262144);
    assert_int_equal(made.capacity.threads, 8);
    assert_int_equal(made.residence, RESIDENCE_MAPPED);
    assert_in_range(made.host.kv_bytes, 10 * GIB + 60 * MIB, 10 * GIB + 90 * MIB);
}

TEST(a_smaller_one_gets_what_fits_beside_the_weights)
{
    assert_true(plan_for(24, 0, LOAD_READ));
    assert_int_equal(made.residence, RESIDENCE_COPIED);
    assert_in_range(made.host.weight_bytes + made.host.kv_bytes + made.host.scratch_bytes, 23 * GIB,
                    24 * GIB);
}

TEST(weights_larger_than_memory_are_paged_and_leave_a_useful_context)
{
    assert_true(plan_for(8, 0, LOAD_AUTO));
    assert_int_equal(made.residence, RESIDENCE_ON_DEMAND);
    assert_int_equal(made.capacity.context, 32768);
    assert_false(plan_for(8, 0, LOAD_READ));
    assert_mentions(refusal.message, "--load-mode mmap");
}

TEST(a_refusal_names_the_largest_context_that_fits)
{
    assert_false(plan_for(24, 262144, LOAD_READ));
    assert_mentions(refusal.message, "; -c ");
    int named = (int)strtol(strstr(refusal.message, "; -c ") + 5, NULL, 10);
    assert_true(plan_for(24, named, LOAD_READ));
    assert_false(plan_for(24, named + 256, LOAD_READ));
}

TEST(scratch_does_not_grow_with_the_context)
{
    assert_true(plan_for(64, 4096, LOAD_AUTO));
    size_t small = made.host.scratch_bytes;
    assert_true(plan_for(64, 262144, LOAD_AUTO));
    assert_int_equal(made.host.scratch_bytes, small);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_machine_gets_the_whole_context),
        cmocka_unit_test(a_smaller_one_gets_what_fits_beside_the_weights),
        cmocka_unit_test(weights_larger_than_memory_are_paged_and_leave_a_useful_context),
        cmocka_unit_test(a_refusal_names_the_largest_context_that_fits),
        cmocka_unit_test(scratch_does_not_grow_with_the_context),
    };
    file = argc == 2 ? gguf_open(argv[1], &refusal) : NULL;
    if (!file || !model_bind(&xs, file, (yarn_override){0}, &refusal) ||
        !kernels_init(&table, NULL, &refusal))
        return 2;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    gguf_close(file);
    return failed;
}
