/* Takes the paths of full-size models. Seeded machines are planned, and then again with more memory. */
#include "unit.h"

#include "base/numbers.h"
#include "base/random.h"
#include "plan/plan.h"

#define MACHINES 400

static char **paths;
static model planned;
static kernels table;

static plan plan_for(const plan_machine *machine, plan_request request)
{
    plan made;
    request.sequences = AUTOMATIC;
    plan_make(&made, &planned, &table, &request, machine, &(error){0});
    return made;
}

static size_t draw_mib(rng *r, int least, int most)
{
    double skew = rng_uniform(r);
    return (size_t)(least + skew * skew * (most - least)) * MIB;
}

static plan_machine draw_machine(rng *r, const gpu_sizing *sizing)
{
    plan_machine m = {draw_mib(r, 12000, 140000), 16, .gpu_count = 1 + (rng_below(r, 4) == 0)};
    for (int g = 0; g < m.gpu_count; g++)
        m.gpus[g] = (plan_gpu){.sizing = sizing, .free_memory = draw_mib(r, 11000, 50000)};
    return m;
}

static plan_machine with_more(rng *r, plan_machine m)
{
    int which = rng_below(r, m.gpu_count + 1);
    *(which == m.gpu_count ? &m.free_memory : &m.gpus[which].free_memory) += draw_mib(r, 200, 16000);
    return m;
}

/* A plan is worse if it pages more, or has less context, or decodes slower with no more context and no longer
 * steps. ggml cannot lend its context's memory, so there less context is right where it buys speed. Memory is
 * dealt in whole layers of experts, which leaves speeds a little uneven. */
static bool is_worse(const plan *more, const plan *less, bool lends)
{
    double speedup = more->estimate.tokens_per_second / less->estimate.tokens_per_second;
    if (!more->fits || more->paged_bytes > less->paged_bytes)
        return true;
    if (more->capacity.context < less->capacity.context)
        return lends || speedup <= 1;
    return !less->paged_bytes && more->capacity.context == less->capacity.context &&
           more->capacity.step_rows <= less->capacity.step_rows && speedup < 0.95;
}

static void describe(const plan_machine *m, const plan *p)
{
    print_message("RAM=%zu,GPU0=%zu,GPU1=%zu: context %d, steps of %d, %zu MiB paged, %.1f tokens/s\n",
                  m->free_memory / MIB, m->gpus[0].free_memory / MIB, m->gpus[1].free_memory / MIB,
                  p->capacity.context, p->capacity.step_rows, p->paged_bytes / MIB,
                  p->estimate.tokens_per_second);
}

/* The most frugal plan that keeps a useful context. */
static bool could_avoid_paging(const plan_machine *m)
{
    plan_request frugal = PLAN_DEFAULTS;
    frugal.context = 32768;
    frugal.step_rows = 512;
    frugal.cache_mib = 0;
    return plan_for(m, frugal).paged_bytes == 0;
}

static int count_faults(const gpu_sizing *sizing, int *paging)
{
    rng r = {7};
    int faults = 0;
    for (int i = 0; i < MACHINES; i++) {
        plan_machine small = draw_machine(&r, sizing), large = with_more(&r, small);
        plan less = plan_for(&small, (plan_request)PLAN_DEFAULTS),
             more = plan_for(&large, (plan_request)PLAN_DEFAULTS);
        *paging += less.paged_bytes > 0;
        if (less.fits && !is_worse(&more, &less, sizing->lends_kv) &&
            !(less.paged_bytes && could_avoid_paging(&small)))
            continue;
        describe(&small, &less);
        describe(&large, &more);
        faults++;
    }
    return faults;
}

TEST(more_memory_never_gives_a_worse_plan_and_nothing_is_paged_that_could_fit)
{
    int paging = 0, faults = 0;
    for (char **path = paths; *path; path++) {
        gguf *file = gguf_open(*path, &(error){0});
        assert_true(file && model_bind(&planned, file, (yarn_override){0}, &(error){0}));
        faults += count_faults(&CUDA_SIZING, &paging);
        faults += count_faults(&GGML_SIZING, &paging);
        gguf_close(file);
    }
    assert_int_equal(faults, 0);
    assert_true(paging > MACHINES / 10);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_memory_never_gives_a_worse_plan_and_nothing_is_paged_that_could_fit)};
    paths = argv + 1;
    return argc > 1 && kernels_init(&table, NULL, &(error){0}) ? cmocka_run_group_tests(tests, NULL, NULL)
                                                               : 2;
}
