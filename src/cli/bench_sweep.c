/* bench_sweep.c - sweeping the options that change only the speed, and naming the best of them. */
#include "base/numbers.h"
#include "cli/bench.h"
#include "measure/estimate.h"

#include <assert.h>
#include <math.h>

/* An option that was not given still has one value, its default. */
static int choices_in(const number_list *list)
{
    return max_int(list->count, 1);
}

int bench_setting_count(const bench_options *o)
{
    return choices_in(&o->cpu_expert_layers) * choices_in(&o->step_rows) * choices_in(&o->threads);
}

/* Takes one digit off a setting's index, in which the lists' lengths are the bases. 0 for an empty list. */
static int take_value(const number_list *list, int *index)
{
    int value = list->count ? list->values[*index % list->count] : 0;
    *index /= choices_in(list);
    return value;
}

static void add_to_name(buffer *name, const char *option, const number_list *list, int value)
{
    if (list->count > 1)
        buffer_printf(name, "%s%s %d", name->size ? " " : "", option, value);
}

void bench_apply_setting(const bench_options *o, int index, plan_request *asked, buffer *name)
{
    assert(index >= 0 && index < bench_setting_count(o));
    asked->threads = take_value(&o->threads, &index);
    asked->step_rows = take_value(&o->step_rows, &index);
    int layers = take_value(&o->cpu_expert_layers, &index);
    for (int layer = 0; layer < min_int(layers, SHAPE_MAX_LAYERS); layer++)
        asked->experts_on_host[layer] = true;
    add_to_name(name, "-ncmoe", &o->cpu_expert_layers, layers);
    add_to_name(name, "-ub", &o->step_rows, asked->step_rows);
    add_to_name(name, "-t", &o->threads, asked->threads);
}

/* Judging. */

typedef struct {
    json_object *results; /* [settings][tests] */
    int settings, tests;
} sweep;

/* Tests that are judged together. */
typedef struct {
    int first, end;
} test_range;

static json_object *result_at(const sweep *s, int setting, int test)
{
    return json_at(s->results, (size_t)setting * (size_t)s->tests + (size_t)test);
}

static const char *name_of(const sweep *s, int setting)
{
    return json_text(json_get(result_at(s, setting, 0), "setting")).data;
}

/* The speed of running the tests one after another, in tokens a second; 0 if one of them failed. The
 * variances are carried through both divisions to first order. */
static estimate speed_of(const sweep *s, int setting, test_range tests)
{
    double tokens = 0, seconds = 0, variance = 0; /* of the seconds */
    for (int test = tests.first; test < tests.end; test++) {
        json_object *result = result_at(s, setting, test);
        estimate rate = estimate_of(json_get(result, "samples_ts"));
        if (rate.mean == 0)
            return rate;
        double count = json_object_get_double(json_get(result, "n_prompt")) +
                       json_object_get_double(json_get(result, "n_gen"));
        tokens += count;
        seconds += count / rate.mean;
        variance += rate.variance * pow(count / rate.mean / rate.mean, 2);
    }
    return (estimate){tokens / seconds, variance * pow(tokens / seconds / seconds, 2)};
}

/* Returns the fastest setting, or -1 if all failed. Ends the line with it, and those that may be as fast. */
static int name_fastest(const sweep *s, test_range tests, buffer *line)
{
    int best = -1, rivals = 0;
    estimate top = {0};
    for (int setting = 0; setting < s->settings; setting++) {
        estimate speed = speed_of(s, setting, tests);
        if (speed.mean > top.mean) {
            top = speed;
            best = setting;
        }
    }
    buffer_puts(line, best < 0 ? "none, since each failed a test" : name_of(s, best));
    for (int setting = 0; setting < s->settings; setting++) {
        estimate other = speed_of(s, setting, tests);
        if (setting != best && other.mean > 0 && top.mean - other.mean <= estimate_speed_noise(top, other)) {
            buffer_printf(line, "%s%s", rivals ? ", " : " (within noise of ", name_of(s, setting));
            rivals++;
        }
    }
    buffer_puts(line, rivals ? ")\n" : "\n");
    return best;
}

void bench_judge_settings(json_object *results, int settings, buffer *verdict)
{
    sweep s = {results, settings, (int)json_length(results) / settings};
    for (int test = 0; s.tests > 1 && test < s.tests; test++) {
        buffer_printf(verdict, "fastest for %s: ", bench_test_name(result_at(&s, 0, test)).message);
        name_fastest(&s, (test_range){test, test + 1}, verdict);
    }
    buffer_puts(verdict, "best setting: ");
    int best = name_fastest(&s, (test_range){0, s.tests}, verdict);
    for (int setting = 0; setting < settings; setting++)
        for (int test = 0; test < s.tests; test++)
            json_put_bool(result_at(&s, setting, test), "best_setting", setting == best);
}
