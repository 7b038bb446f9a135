/* score.c - counting outcomes, and mapping tau2-bench's simulations to them. */
#include "measure/score.h"

#include "base/numbers.h"
#include "hub/sha256.h"
#include "measure/record.h"

#include <math.h>

#define Z_95 1.96 /* the normal distribution's 97.5th percentile */

json_object *score_add(json_object *record, span id, span category, int repeat, outcome o, const char *reason)
{
    json_object *results = json_get(record, "results"),
                *entry = json_push_object(results ? results : json_put_array(record, "results"));
    json_put_text(entry, "id", id);
    json_put_text(entry, "category", category);
    json_put_integer(entry, "repeat", repeat);
    json_put_bool(entry, "pass", o == OUTCOME_PASS);
    json_put_string(entry, "outcome", outcome_name(o));
    json_put_string(entry, "reason", reason);
    return entry;
}

bool score_skipped_thinking(json_object *reply)
{
    for (size_t i = 0; i < json_length(json_get(reply, "guards")); i++)
        if (span_is(json_text(json_at(json_get(reply, "guards"), i)), "short-reply"))
            return true;
    return false;
}

static void increase(json_object *object, const char *key, int amount)
{
    json_put_integer(object, key, json_object_get_int(json_get(object, key)) + amount);
}

/* Wilson's score interval, for the number of cases and not of results: asking the same case again does not
 * make it another. */
static void put_interval(json_object *record, double rate, double cases)
{
    double pull = Z_95 * Z_95 / cases, middle = (rate + pull / 2) / (1 + pull);
    double half = sqrt(pull * (rate * (1 - rate) + pull / 4)) / (1 + pull);
    json_object *interval = json_put_array(record, "interval");
    json_push(interval, json_new_real(fmax(middle - half, 0)));
    json_push(interval, json_new_real(fmin(middle + half, 1)));
}

void score_total(json_object *record, int repeats)
{
    json_object *results = json_get(record, "results"), *outcomes = json_put_object(record, "outcomes");
    json_object *categories = json_put_object(record, "by_category"),
                *rates = json_put_array(record, "rate_of_each_repeat");
    int count = (int)json_length(results), passed = 0;
    for (outcome o = OUTCOME_PASS; o < OUTCOME_COUNT; o++)
        json_put_integer(outcomes, outcome_name(o), 0);
    for (int repeat = 0; repeat < repeats; repeat++) {
        int asked = 0, right = 0;
        for (size_t i = 0; i < (size_t)count; i++) {
            json_object *entry = json_at(results, i);
            const char *name = json_text(json_get(entry, "category")).data;
            bool passes = json_object_get_boolean(json_get(entry, "pass"));
            if (json_object_get_int(json_get(entry, "repeat")) != repeat)
                continue;
            json_object *category =
                json_get(categories, name) ? json_get(categories, name) : json_put_object(categories, name);
            increase(category, "n", 1);
            increase(category, "passed", passes ? 1 : 0);
            increase(outcomes, json_text(json_get(entry, "outcome")).data, 1);
            asked++;
            if (passes)
                right++;
        }
        json_push(rates, json_new_real((double)right / max_int(asked, 1)));
        passed += right;
    }
    json_put_integer(record, "n", count);
    json_put_integer(record, "passed", passed);
    json_put_integer(record, "repeats", repeats);
    put_interval(record, (double)passed / count, (double)count / repeats);
}

/* `ending` is a simulation's termination_reason. Tasks that tau2's own machinery failed count as errors here,
 * although its mean leaves them out. */
static outcome tau2_failure(span ending)
{
    if (span_is(ending, "infrastructure_error"))
        return OUTCOME_ERROR;
    return span_is(ending, "max_steps") ? OUTCOME_CUT : OUTCOME_WRONG;
}

bool score_import_tau2(json_object *record, const char *path, error *err)
{
    json_object *file;
    if (!json_load(path, &file, err))
        return false;
    json_object *runs = json_get(file, "simulations"), *info = json_get(file, "info"),
                *agent = json_get(info, "agent_info");
    span domain = json_text(json_get(json_get(info, "environment_info"), "domain_name"));
    int repeats = 1;
    for (size_t i = 0; i < json_length(runs); i++) {
        json_object *run = json_at(runs, i);
        span ending = json_text(json_get(run, "termination_reason"));
        bool rewarded = json_object_get_double(json_get(json_get(run, "reward_info"), "reward")) > 0.999;
        int trial = min_int(max_int(json_object_get_int(json_get(run, "trial")), 0), 999);
        outcome o = rewarded ? OUTCOME_PASS : tau2_failure(ending);
        json_share(score_add(record, json_text(json_get(run, "task_id")), domain, trial, o,
                             rewarded ? "" : ending.data),
                   "latency_s", run, "duration");
        repeats = max_int(repeats, trial + 1);
    }
    buffer tasks = {0};
    json_write(&tasks, json_get(file, "tasks"));
    json_put_string(record, "suite", "tau2");
    json_put_string(record, "suite_sha256", sha256_of(buffer_span(&tasks)).text);
    json_share(record, "model", agent, "llm");
    json_share(record, "max_tokens", json_get(agent, "llm_args"), "max_tokens");
    json_share(record, "tau2_commit", info, "git_commit");
    /* Only chosen members are copied, since llm_args also holds the API key. */
    json_object *sampler = json_put_object(record, "sampler");
    json_share(sampler, "temperature", json_get(agent, "llm_args"), "temperature");
    json_share(sampler, "max_steps", info, "max_steps");
    json_share(sampler, "customer", json_get(info, "user_info"), "llm");
    bool ok = json_length(runs) || fail(err, "%s: it has no 'simulations'; give tau2's results.json", path);
    if (ok)
        score_total(record, repeats);
    buffer_free(&tasks);
    json_object_put(file);
    return ok;
}
