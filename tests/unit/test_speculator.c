/* Whole replies on made-up machines. The link puts these functions in place of the clock and the draft model.
 */
#include "unit.h"

#include "base/random.h"
#include "engine/speculation/speculator.h"

#include <math.h>
#include <time.h>

#define REPLY 512
#define REPLIES 100

/* In steps of one row. */
typedef struct {
    double row, draft;
    double leap; /* from one row to any more, as when another kernel takes over */
} machine;

static const machine MACHINES[] = {{0.23, 0.7}, {0.27, 0.25}, {0.06, 0.15}, {0.15, 0.2, 0.8}};

static struct {
    machine machine;
    double now, chance;
    rng noise;
    int text[REPLY + MAX_DRAFT + 1]; /* 1 where the draft model is wrong, else 0 */
} world;

static double spend(double steps)
{
    double seconds = 0.02 * steps * (0.8 + 0.4 * rng_uniform(&world.noise));
    world.now += seconds;
    return seconds;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);
bool __wrap_drafter_catch_up(drafter *d, int slot, int length, error *err);
bool __wrap_drafter_propose(drafter *d, int slot, int anchor, int count, proposal *out, error *err);

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    (void)clock;
    *now = (struct timespec){(time_t)world.now, (long)(fmod(world.now, 1) * 1e9)};
    return 0;
}

bool __wrap_drafter_catch_up(drafter *d, int slot, int length, error *err)
{
    (void)d, (void)slot, (void)length, (void)err;
    return true;
}

bool __wrap_drafter_propose(drafter *d, int slot, int anchor, int count, proposal *out, error *err)
{
    (void)d, (void)slot, (void)anchor, (void)err;
    spend(world.machine.draft * (1 + 0.06 * (count - 1)));
    *out = (proposal){count};
    return true;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static void run_reply(int least, int most)
{
    speculator *s =
        speculator_open(&(speculation_options){false, least, most}, (drafter *)&world, MAX_DRAFT, 1);
    for (int length = 1; length < REPLY;) {
        step_outlook outlook = {.rows = 1, .tokens = 1, .most = REPLY - length - 1};
        int count = speculator_draft(s, 0, world.text, length, &outlook).count;
        speculator_time(s, 1 + count,
                        spend(1 + world.machine.row * count + (count ? world.machine.leap : 0)));
        do
            speculator_observe(s, 0, world.text[length]);
        while (world.text[length++] == 0 && count-- > 0);
    }
    speculator_close(s);
}

/* Each reply starts with nothing learnt. */
static double seconds_for(machine m, double chance, int least, int most)
{
    rng random = {1};
    world.machine = m;
    world.now = 0;
    for (int reply = 0; reply < REPLIES; reply++) {
        for (int i = 0; i < REPLY; i++)
            world.text[i] = rng_uniform(&random) >= chance;
        run_reply(least, most);
    }
    return world.now;
}

static double share_of_best(machine m, double chance)
{
    double best = INFINITY;
    for (int length = 0; length <= MAX_DRAFT; length++)
        best = fmin(best, seconds_for(m, chance, length, length));
    return best / seconds_for(m, chance, 0, MAX_DRAFT);
}

TEST(a_draft_model_that_is_never_right_costs_little)
{
    for (size_t m = 0; m < sizeof MACHINES / sizeof *MACHINES; m++)
        assert_true(share_of_best(MACHINES[m], 0) > 0.985);
}

TEST(a_draft_model_that_was_wrong_for_long_is_taken_up_again)
{
    enum { WRONG_STEPS = 2000, PATIENCE = 600 };
    for (size_t m = 0; m < sizeof MACHINES / sizeof *MACHINES; m++) {
        speculator *s =
            speculator_open(&(speculation_options){false, 0, MAX_DRAFT}, (drafter *)&world, MAX_DRAFT, 1);
        int count = 0;
        world.machine = MACHINES[m];
        for (int at = 0; at < WRONG_STEPS + PATIENCE; at++) {
            count = speculator_draft(s, 0, world.text, 1,
                                     &(step_outlook){.rows = 1, .tokens = 1, .most = MAX_DRAFT})
                        .count;
            speculator_time(s, 1 + count, spend(1 + world.machine.row * count));
            for (int i = 0; i <= (at < WRONG_STEPS ? 0 : count); i++)
                speculator_observe(s, 0, at < WRONG_STEPS);
        }
        assert_true(count > 1);
        speculator_close(s);
    }
}

TEST(a_first_reply_comes_close_to_the_best_fixed_length)
{
    for (size_t m = 0; m < sizeof MACHINES / sizeof *MACHINES; m++)
        for (int tenths = 3; tenths <= 9; tenths++)
            assert_true(share_of_best(MACHINES[m], tenths / 10.0) > 0.94);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_draft_model_that_is_never_right_costs_little),
        cmocka_unit_test(a_draft_model_that_was_wrong_for_long_is_taken_up_again),
        cmocka_unit_test(a_first_reply_comes_close_to_the_best_fixed_length)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
