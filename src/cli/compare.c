/* Says whether a new run should replace a pinned one. */
#include "base/numbers.h"
#include "cli/options.h"
#include "measure/record.h"

#include <math.h>

/* Two runs of one program differ by about this much, even where the repetitions within each agree. */
#define LEAST_SPEED_NOISE 0.02
#define STANDARD_ERRORS 2

typedef struct {
    double mean, variance; /* of the mean */
} estimate;

static estimate estimate_of(json_object *samples)
{
    double count = (double)json_length(samples), sum = 0, squares = 0;
    for (size_t i = 0; i < json_length(samples); i++) {
        sum += json_object_get_double(json_at(samples, i));
        squares += pow(json_object_get_double(json_at(samples, i)), 2);
    }
    return (estimate){sum / fmax(count, 1),
                      count > 1 ? fmax(squares - sum * sum / count, 0) / (count - 1) / count : 0};
}

static bool same(json_object *pinned, json_object *fresh, const char *key, error *err)
{
    json_object *a = json_get(pinned, key), *b = json_get(fresh, key);
    return json_object_equal(a, b) || fail(err, "their %s differs: %.200s and %.200s", key,
                                           json_object_to_json_string(a), json_object_to_json_string(b));
}

static bool compare_scores(json_object *pinned, json_object *fresh, bool *promote, error *err)
{
    if (!same(pinned, fresh, "suite_sha256", err) || !same(pinned, fresh, "max_tokens", err) ||
        !same(pinned, fresh, "sampler", err))
        return false;
    estimate before = estimate_of(json_get(pinned, "rate_of_each_repeat")),
             after = estimate_of(json_get(fresh, "rate_of_each_repeat"));
    double noise = STANDARD_ERRORS * sqrt(before.variance + after.variance);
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

static bool compare_speeds(json_object *pinned, json_object *fresh, bool *promote, error *err)
{
    json_object *tests = json_get(pinned, "results");
    int faster = 0, slower = 0;
    if (!same(pinned, fresh, "hardware", err))
        return false;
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
        double gain = after.mean - before.mean,
               noise = fmax(STANDARD_ERRORS * sqrt(before.variance + after.variance),
                            LEAST_SPEED_NOISE * before.mean);
        error line;
        error_set(&line, "%-32s %10.2f to %10.2f tokens/s  %s", json_text(json_get(old, "test")).data,
                  before.mean, after.mean,
                  after.mean == 0 ? "failed"
                  : gain > noise  ? "faster"
                  : gain < -noise ? "slower"
                                  : "within noise");
        puts(line.message);
        faster += gain > noise;
        slower += gain < -noise || (after.mean == 0 && before.mean > 0);
    }
    *promote = faster > 0 && slower == 0;
    return true;
}

static bool have_same_weights(json_object *a, json_object *b)
{
    bool equal = json_length(a) == json_length(b) && json_length(a) > 0;
    for (size_t i = 0; equal && i < json_length(a); i++)
        equal = json_object_equal(json_get(json_at(a, i), "sha256"), json_get(json_at(b, i), "sha256"));
    return equal;
}

bool compare_main(const options *o, error *err)
{
    json_object *pinned = NULL, *fresh = NULL;
    bool promote = false,
         ok = (o->operands[1] || fail(err, "name the pinned record, and then the new one")) &&
              record_load(o->operands[0], &pinned, err) && record_load(o->operands[1], &fresh, err);
    bool is_eval = span_is(json_text(json_get(pinned, "kind")), "eval");
    ok = ok && ((same(pinned, fresh, "kind", err) &&
                 (is_eval ? compare_scores : compare_speeds)(pinned, fresh, &promote, err)) ||
                fail(err, "the runs are not comparable: %s", err->message));
    if (ok && !have_same_weights(json_get(pinned, "weights"), json_get(fresh, "weights")))
        printf("note: the weights differ, or are not known\n");
    if (ok)
        printf("%s\n", promote ? "promote" : "do not promote");
    *o->failure_status = ok ? 1 : 2;
    json_object_put(pinned);
    json_object_put(fresh);
    return ok && (promote || fail(err, is_eval ? "the new run passes less"
                                               : "the new run is not faster, or is slower somewhere"));
}
