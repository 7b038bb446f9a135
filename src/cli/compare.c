/* compare.c - `lagoon compare`: says whether a new run should replace a pinned one.
 *
 * It first refuses records that did not measure the same thing. A run of `eval` is then promoted if it passes
 * no less, within noise. A run of `bench` is promoted if it is faster in some test and slower in none. */
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/commands.h"
#include "measure/estimate.h"
#include "measure/record.h"
#include "measure/score.h"

static bool same(json_object *pinned, json_object *fresh, const char *key, error *err)
{
    json_object *a = json_get(pinned, key), *b = json_get(fresh, key);
    return json_object_equal(a, b) || fail(err, "their %s differs: %.200s and %.200s", key,
                                           json_object_to_json_string(a), json_object_to_json_string(b));
}

/* What a run did with one task. */
enum { TIMES_RUN, TIMES_FAILED_TO_RUN, TASK_FACTS };

static int fact_of(json_object *tasks, const char *id, size_t fact)
{
    return json_object_get_int(json_at(json_get(tasks, id), fact));
}

/* An object from each task's id to an array of its facts. */
static json_object *tasks_of(json_object *record)
{
    json_object *tasks = json_new_object(), *results = json_get(record, "results");
    for (size_t i = 0; i < json_length(results); i++) {
        const char *id = json_text(json_get(json_at(results, i), "id")).data;
        bool is_error = span_is(json_text(json_get(json_at(results, i), "outcome")), "error");
        int facts[TASK_FACTS] = {[TIMES_RUN] = fact_of(tasks, id, TIMES_RUN) + 1,
                                 [TIMES_FAILED_TO_RUN] = fact_of(tasks, id, TIMES_FAILED_TO_RUN)};
        if (is_error)
            facts[TIMES_FAILED_TO_RUN]++;
        json_object *row = json_put_array(tasks, id);
        for (int fact = 0; fact < TASK_FACTS; fact++)
            json_push(row, json_new_integer(facts[fact]));
    }
    return tasks;
}

/* Each of a run's tasks must be in every repeat of it, and in the other run. */
static bool check_tasks(json_object *record, const char *name, json_object *own, json_object *other,
                        error *err)
{
    int repeats = json_object_get_int(json_get(record, "repeats"));
    struct json_object_iter task;
    if (json_length(json_get(record, "rate_of_each_repeat")) == 0)
        return fail(err, "the %s run has no score", name);
    json_object_object_foreachC(own, task)
    {
        if (!json_get(other, task.key))
            return fail(err, "their tasks differ: only the %s run has '%.100s' (%d tasks against %d)", name,
                        task.key, json_object_object_length(own), json_object_object_length(other));
        if (fact_of(own, task.key, TIMES_RUN) != repeats)
            return fail(err, "the %s run has the task '%.100s' %d times in %d repeats", name, task.key,
                        fact_of(own, task.key, TIMES_RUN), repeats);
    }
    return true;
}

/* Both are from tasks_of. An error counts as a failure. In the new run that can only hold it back, but in the
 * pinned one it would lower the bar, unless the new run never completed that task either. */
static bool check_errors(json_object *pinned, json_object *fresh, error *err)
{
    bool any_ran = json_object_object_length(pinned) == 0;
    struct json_object_iter task;
    json_object_object_foreachC(pinned, task)
    {
        int errors = fact_of(pinned, task.key, TIMES_FAILED_TO_RUN);
        if (errors && fact_of(fresh, task.key, TIMES_FAILED_TO_RUN) < fact_of(fresh, task.key, TIMES_RUN))
            return fail(err, "the task '%.100s' ended in an error in the pinned run", task.key);
        any_ran |= errors == 0;
    }
    return any_ran || fail(err, "all their tasks ended in errors");
}

static bool skipped_thinking(json_object *record)
{
    json_object *results = json_get(record, "results");
    for (size_t i = 0; i < json_length(results); i++)
        if (score_skipped_thinking(json_at(results, i)))
            return true;
    return false;
}

static bool ran_the_same_tasks(json_object *pinned, json_object *fresh, error *err)
{
    json_object *before = tasks_of(pinned), *after = tasks_of(fresh);
    bool ok = ((before && after) || out_of_memory(err)) && no_shortage(err) &&
              check_tasks(pinned, "pinned", before, after, err) &&
              check_tasks(fresh, "new", after, before, err) && check_errors(before, after, err) &&
              (skipped_thinking(pinned) == skipped_thinking(fresh) ||
               fail(err, "in one of them, the short-reply guard turned thinking off"));
    json_object_put(before);
    json_object_put(after);
    return ok;
}

static bool compare_scores(json_object *pinned, json_object *fresh, bool *promote, error *err)
{
    if (!same(pinned, fresh, "suite_sha256", err) || !same(pinned, fresh, "max_tokens", err) ||
        !same(pinned, fresh, "sampler", err) || !ran_the_same_tasks(pinned, fresh, err))
        return false;
    estimate before = estimate_of(json_get(pinned, "rate_of_each_repeat")),
             after = estimate_of(json_get(fresh, "rate_of_each_repeat"));
    double noise = estimate_noise(before, after);
    bool is_sampled = json_object_get_double(json_get(json_get(pinned, "sampler"), "temperature")) > 0;
    if (is_sampled && min_int(json_object_get_int(json_get(pinned, "repeats")),
                              json_object_get_int(json_get(fresh, "repeats"))) < 2)
        return fail(err, "a sampled run needs --repeat 2 or more, to show its noise");
    printf("passed: %.1f%% pinned, %.1f%% new, noise %.1f points\n", 100 * before.mean, 100 * after.mean,
           100 * noise);
    *promote = after.mean >= before.mean - noise - 1e-9;
    return true;
}

static json_object *same_test(json_object *results, json_object *wanted)
{
    for (size_t i = 0; i < json_length(results); i++)
        if (json_object_equal(json_get(json_at(results, i), "test"), json_get(wanted, "test")))
            return json_at(results, i);
    return NULL;
}

/* A test that failed has no samples, and so a mean of 0. */
static const char *change_in_words(estimate before, estimate after, double noise)
{
    double gain = after.mean - before.mean;
    if (after.mean == 0)
        return "failed";
    if (before.mean == 0)
        return "failed in the pinned run";
    if (gain > noise)
        return "faster";
    return gain < -noise ? "slower" : "within noise";
}

static bool compare_speeds(json_object *pinned, json_object *fresh, bool *promote, error *err)
{
    json_object *tests = json_get(pinned, "results");
    bool any_faster = false, any_slower = false;
    if (!same(pinned, fresh, "hardware", err))
        return false;
    for (size_t i = 0; i < json_length(json_get(fresh, "results")); i++) {
        json_object *new = json_at(json_get(fresh, "results"), i);
        if (!same_test(tests, new))
            return fail(err, "the pinned run lacks the test %s", json_text(json_get(new, "test")).data);
    }
    for (size_t i = 0; i < json_length(tests); i++) {
        json_object *old = json_at(tests, i), *new = same_test(json_get(fresh, "results"), old);
        if (!new)
            return fail(err, "the new run lacks the test %s", json_text(json_get(old, "test")).data);
        if (json_length(json_get(old, "samples_ts")) == 1 || json_length(json_get(new, "samples_ts")) == 1)
            return fail(err, "a run needs -r 2 or more, to show its noise");
    }
    for (size_t i = 0; i < json_length(tests); i++) {
        json_object *old = json_at(tests, i);
        estimate before = estimate_of(json_get(old, "samples_ts")),
                 after = estimate_of(json_get(same_test(json_get(fresh, "results"), old), "samples_ts"));
        double gain = after.mean - before.mean, noise = estimate_speed_noise(before, after);
        error line; /* error_set replaces control characters, which a record could hold */
        error_set(&line, "%-32s %10.2f to %10.2f tokens/s  %s", json_text(json_get(old, "test")).data,
                  before.mean, after.mean, change_in_words(before, after, noise));
        puts(line.message);
        any_faster |= gain > noise && before.mean > 0;
        any_slower |= gain < -noise || (after.mean == 0 && before.mean > 0);
    }
    if (!json_object_equal(json_get(pinned, "method"), json_get(fresh, "method")))
        puts("note: one run timed whole requests, and the other only the model's steps");
    *promote = any_faster && !any_slower;
    return true;
}

static bool have_same_weights(json_object *a, json_object *b)
{
    bool equal = json_length(a) == json_length(b) && json_length(a) > 0;
    for (size_t i = 0; equal && i < json_length(a); i++)
        equal = json_object_equal(json_get(json_at(a, i), "sha256"), json_get(json_at(b, i), "sha256"));
    return equal;
}

static bool compare_records(json_object *pinned, json_object *fresh, bool is_eval, bool *promote, error *err)
{
    if (!same(pinned, fresh, "kind", err))
        return false;
    if (is_eval)
        return compare_scores(pinned, fresh, promote, err);
    return compare_speeds(pinned, fresh, promote, err);
}

bool compare_main(const char *pinned_path, const char *fresh_path, int *failure_status, error *err)
{
    json_object *pinned = NULL, *fresh = NULL;
    bool promote = false;
    bool ok = (fresh_path || fail(err, "name the pinned record, and then the new one")) &&
              record_load(pinned_path, &pinned, err) && record_load(fresh_path, &fresh, err);
    bool is_eval = span_is(json_text(json_get(pinned, "kind")), "eval");
    if (ok && !compare_records(pinned, fresh, is_eval, &promote, err))
        ok = fail(err, "the runs are not comparable: %s", err->message);
    if (ok && !have_same_weights(json_get(pinned, "weights"), json_get(fresh, "weights")))
        printf("note: the weights differ, or are not known\n");
    if (ok)
        printf("%s\n", promote ? "promote" : "do not promote");
    *failure_status = ok ? 1 : 2;
    json_object_put(pinned);
    json_object_put(fresh);
    return ok && (promote || fail(err, is_eval ? "the new run passes less"
                                               : "the new run is not faster, or is slower somewhere"));
}
