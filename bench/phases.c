/* Profiles the phases of a CPU step, and works out how well they would feed a number of threads.
 *
 *     phases MODEL THREADS DEPTH ROWS...
 *
 * The step is cut into tasks as it would be for THREADS, but one thread runs and times them all. Each task
 * then goes, in order, to the imagined thread that is free first. So the figures show what the number and
 * size of the tasks allow, on any machine. They leave out memory's bandwidth and the delay of each barrier.
 */
#include "base/numbers.h"
#include "base/random.h"
#include "base/shortage.h"
#include "device/cpu/phase.h"
#include "engine/engine.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MOST_PHASES 32
#define ROUNDS 3

/* Sums over all of a phase's runs in a step. */
typedef struct {
    const char *name;
    int runs, tasks;
    double work, elapsed; /* seconds: on one thread, and on THREADS */
} phase_total;

static struct {
    bool is_on;
    phase_total phases[MOST_PHASES];
    int count;
} profile;

/* The calling thread's own time, which other programs do not add to. */
static double busy_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static phase_total *total_named(const char *name)
{
    for (int i = 0; i < profile.count; i++)
        if (strcmp(profile.phases[i].name, name) == 0)
            return &profile.phases[i];
    profile.phases[profile.count] = (phase_total){.name = name};
    return &profile.phases[profile.count++];
}

typedef struct {
    pool_task *single; /* one of these two */
    pool_range_task *ranged;
    void *context;
} phase;

static void time_phase(const char *name, phase run, int tasks, int threads)
{
    double free_at[POOL_MAX_THREADS] = {0}, elapsed = 0;
    phase_total *total = total_named(name);
    for (int task = 0; task < tasks; task++) {
        double started = busy_seconds();
        if (run.single)
            run.single(run.context, task, 0);
        else
            run.ranged(run.context, (task_range){task, task + 1, task + 1 < tasks}, 0);
        double seconds = busy_seconds() - started, *first_free = free_at;
        for (int i = 1; i < threads; i++)
            first_free = free_at[i] < *first_free ? &free_at[i] : first_free;
        *first_free += seconds;
        elapsed = fmax(elapsed, *first_free);
        total->work += seconds;
    }
    total->runs += tasks > 0;
    total->tasks += tasks;
    total->elapsed += elapsed;
}

/* Time between phases is serial. */
static double last_phase_ended;

static void profile_phase(const pass *p, const char *name, phase run, int tasks)
{
    phase_total *between = total_named("between phases");
    between->elapsed = between->work += busy_seconds() - last_phase_ended;
    time_phase(name, run, tasks, p->threads);
    last_phase_ended = busy_seconds();
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
__typeof__(run_phase) __real_run_phase, __wrap_run_phase;
__typeof__(run_phase_in_ranges) __real_run_phase_in_ranges, __wrap_run_phase_in_ranges;

/* The link puts these two in. */
void __wrap_run_phase(const pass *p, const char *name, pool_task *run, void *context, int tasks)
{
    if (profile.is_on)
        profile_phase(p, name, (phase){.single = run, .context = context}, tasks);
    else
        __real_run_phase(p, name, run, context, tasks);
}

void __wrap_run_phase_in_ranges(const pass *p, const char *name, pool_range_task *run, void *context,
                                int tasks, int longest)
{
    if (profile.is_on)
        profile_phase(p, name, (phase){.ranged = run, .context = context}, tasks);
    else
        __real_run_phase_in_ranges(p, name, run, context, tasks, longest);
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static bool run_step(engine *e, int rows, rng *random, error *err)
{
    if (rows > engine_plan(e)->capacity.step_rows)
        return fail(err, "a step has at most %d rows", engine_plan(e)->capacity.step_rows);
    int outputs = rows <= FEW_STEP_ROWS ? rows : 1;
    int *tokens = calloc((size_t)rows, sizeof *tokens);
    float *logits = calloc((size_t)outputs * (size_t)engine_model(e)->shape.vocabulary, sizeof *logits);
    for (int i = 0; tokens && i < rows; i++)
        tokens[i] = rng_below(random, engine_model(e)->shape.vocabulary);
    last_phase_ended = busy_seconds();
    bool ok = tokens && logits ? engine_step(e, tokens, rows, outputs, logits, err) : out_of_memory(err);
    free(tokens);
    free(logits);
    return ok;
}

static void report(const phase_total *phases, int count, int rows, int threads)
{
    double work = 0, elapsed = 0, serial = 0;
    for (const phase_total *p = phases; p < phases + count; p++) {
        work += p->work;
        elapsed += p->elapsed;
        serial += p->tasks <= p->runs ? p->work : 0;
    }
    printf(
        "\nA step of %d rows: %.2f%% of the work is serial, and %d threads could be %.1f times as fast as "
        "one.\n\n| Phase | Runs | Tasks in each | Of the work | Of the time on %d |\n|---|---|---|---|---|\n",
        rows, 100 * serial / work, threads, work / elapsed, threads);
    for (const phase_total *p = phases; p < phases + count; p++)
        printf("| %s | %d | %d | %.2f%% | %.1f%% |\n", p->name, p->runs, p->tasks / max_int(p->runs, 1),
               100 * p->work / work, 100 * p->elapsed / elapsed);
}

/* An interruption makes one task seem long, so each phase's best round counts. */
static bool profile_step(engine *e, int depth, int rows, error *err)
{
    phase_total best[MOST_PHASES] = {0};
    profile.is_on = false;
    engine_rewind(e, 0);
    for (rng random = {1}; engine_length(e) < depth;)
        if (!run_step(e, min_int(engine_plan(e)->capacity.step_rows, depth - engine_length(e)), &random, err))
            return false;
    profile.is_on = true;
    for (int round = 0; round < ROUNDS; round++) {
        profile.count = 0;
        if (!run_step(e, rows, &(rng){(uint64_t)round}, err))
            return false;
        for (int i = 0; i < profile.count; i++)
            if (round == 0 || profile.phases[i].elapsed < best[i].elapsed)
                best[i] = profile.phases[i];
    }
    report(best, profile.count, rows, engine_plan(e)->capacity.threads);
    return true;
}

static int number(const char *text, int least)
{
    return max_int((int)strtol(text, NULL, 10), least);
}

int main(int argc, char **argv)
{
    error err = {"usage: phases MODEL THREADS DEPTH ROWS..."};
    engine *e = NULL;
    if (argc > 4) {
        engine_options options = ENGINE_DEFAULTS;
        options.path = argv[1];
        options.plan.threads = number(argv[2], 1);
        for (int i = 4; i < argc; i++)
            options.plan.context =
                max_int(options.plan.context, number(argv[3], 0) + ROUNDS * number(argv[i], 1));
        e = engine_open(&options, &err);
    }
    bool ok = e && engine_load(e, &err);
    for (int i = 4; ok && i < argc; i++)
        ok = profile_step(e, number(argv[3], 0), number(argv[i], 1), &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    engine_close(e);
    return !ok;
}
