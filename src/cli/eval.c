/* eval.c - `lagoon eval`: runs a suite against any OpenAI-compatible server, one request at a time, and
 * judges each reply. Tools are never run. */
#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "cli/commands.h"
#include "measure/energy.h"
#include "measure/record.h"
#include "measure/score.h"
#include "measure/suite.h"

typedef struct {
    int tokens;               /* generated in all replies */
    bool insists_on_thinking; /* requests turn the short-reply guard off */
} eval_progress;

/* Sends one request; the caller owns *answer. Lagoon takes a small limit as a wish for a quick answer, and
 * skips the thinking. Here the limit is only a budget, so then the request is sent again with that guard off.
 * It is not off from the start, because other servers can refuse a field that they do not know. */
static bool ask(const eval_options *o, json_object *body, eval_progress *so_far, json_object **answer,
                long *status, double *seconds, error *reason)
{
    if (so_far->insists_on_thinking)
        json_put_bool(json_put_object(body, "guards"), "short-reply", false);
    double started = clock_seconds();
    bool answered = client_chat(&o->remote, body, answer, status, reason);
    *seconds = clock_seconds() - started;
    so_far->tokens += json_object_get_int(json_get(json_get(*answer, "usage"), "completion_tokens"));
    if (!score_skipped_thinking(*answer))
        return answered;
    if (so_far->insists_on_thinking)
        return fail(reason, "the server skipped the thinking; raise --max-tokens");
    so_far->insists_on_thinking = true;
    json_object_put(*answer);
    return ask(o, body, so_far, answer, status, seconds, reason);
}

/* Adds one case's outcome to the record. Fails only if the server refuses the key. */
static bool run_case(const eval_options *o, const suite *s, json_object *one, int repeat, json_object *record,
                     eval_progress *so_far, error *err)
{
    json_object *body = suite_request(s, one), *answer;
    error reason = {""};
    long status;
    json_share(body, "model", record, "model");
    json_share(body, "max_tokens", record, "max_tokens");
    json_put_real(body, "temperature", o->temperature);
    json_put_integer(body, "seed", repeat);
    double seconds;
    bool answered = ask(o, body, so_far, &answer, &status, &seconds, &reason);
    outcome verdict = answered ? judge(body, json_get(one, "expect"), answer, &reason) : OUTCOME_ERROR;
    json_object *entry =
        score_add(record, json_text(json_get(one, "id")), json_text(json_get(one, "category")), repeat,
                  verdict, verdict == OUTCOME_PASS ? "" : reason.message);
    json_put_real(entry, "latency_s", seconds);
    json_share(entry, "message", json_at(json_get(answer, "choices"), 0), "message");
    json_share(entry, "usage", answer, "usage");
    json_share(entry, "guards", answer, "guards");
    if (verdict != OUTCOME_PASS)
        log_info("%s: %s: %s", json_text(json_get(one, "id")).data, outcome_name(verdict), reason.message);
    json_object_put(answer);
    json_object_put(body);
    return status != 401 || fail(err, "%s", reason.message);
}

static void put_energy(json_object *record, json_object *energy, int tokens, double price)
{
    double joules = energy_put(record, energy), passed = json_object_get_double(json_get(record, "passed"));
    if (joules >= 0 && tokens)
        json_put_real(energy, "joules_per_token", joules / tokens);
    if (joules >= 0 && passed > 0)
        json_put_real(energy, "wh_per_correct", joules / 3600 / passed);
    if (joules >= 0 && passed > 0 && price > 0)
        json_put_real(energy, "cost_per_correct", joules / 3.6e6 / passed * price);
}

static bool run_suite(const eval_options *o, json_object *record, error *err)
{
    suite s;
    bool ok = suite_open(&s, o->suite, err) &&
              client_introduce(&o->remote, record, o->record.path && !o->record.weights, err);
    json_put_string(record, "suite", o->suite);
    json_put_string(record, "suite_sha256", s.sha256.text);
    json_put_integer(record, "max_tokens", o->max_tokens);
    json_put_real(json_put_object(record, "sampler"), "temperature", o->temperature);
    meter *m = ok ? meter_start(o->record.meter) : NULL;
    double started = clock_seconds();
    eval_progress so_far = {0};
    for (int repeat = 0; ok && repeat < o->repeats; repeat++)
        for (size_t i = 0; ok && i < json_length(s.cases); i++)
            ok = run_case(o, &s, json_at(s.cases, i), repeat, record, &so_far, err);
    json_put_real(record, "elapsed_s", clock_seconds() - started);
    if (ok)
        score_total(record, o->repeats);
    put_energy(record, meter_stop(m), so_far.tokens, o->record.price);
    suite_close(&s);
    return ok;
}

static int count_in(json_object *object, const char *key)
{
    return json_object_get_int(json_get(object, key));
}

static void print_summary(json_object *record)
{
    json_object *interval = json_get(record, "interval"), *energy = json_get(record, "energy"),
                *categories = json_get(record, "by_category");
    struct json_object_iter category;
    error line; /* error_set replaces control characters, which a suite's category could hold */
    if (categories)
        json_object_object_foreachC(categories, category)
        {
            error_set(&line, "%-24s %3d of %d", category.key, count_in(category.val, "passed"),
                      count_in(category.val, "n"));
            puts(line.message);
        }
    printf("\npassed %d of %d; 95%% interval %.0f%% to %.0f%%\n", count_in(record, "passed"),
           count_in(record, "n"), 100 * json_object_get_double(json_at(interval, 0)),
           100 * json_object_get_double(json_at(interval, 1)));
    for (outcome o = OUTCOME_WRONG; o < OUTCOME_COUNT; o++)
        printf("%s %d%s", outcome_name(o), count_in(json_get(record, "outcomes"), outcome_name(o)),
               o + 1 < OUTCOME_COUNT ? ", " : "\n");
    if (!json_get(energy, "joules"))
        printf("energy: not measured\n");
    static const char *const FIGURES[][2] = {{"joules_per_token", "J a token"},
                                             {"wh_per_correct", "Wh for each correct answer"},
                                             {"cost_per_correct", "in cost for each correct answer"}};
    buffer gaps = {0};
    energy_describe_gaps(&gaps, energy);
    for (int i = 0; i < COUNT_OF(FIGURES); i++)
        if (json_get(energy, FIGURES[i][0]))
            printf("energy: %.3g %s%s\n", json_object_get_double(json_get(energy, FIGURES[i][0])),
                   FIGURES[i][1], buffer_span(&gaps).data);
    buffer_free(&gaps);
}

bool eval_main(const eval_options *o, error *err)
{
    if (!o->remote.url == !o->tau2)
        return fail(err, "give the server's --url, or tau2-bench's results with --import-tau2");
    json_object *record = record_new("eval", o->record.arguments);
    bool ok = (!o->record.path || record_check_path(o->record.path, err)) &&
              (!o->record.weights || record_add_weights(record, o->record.weights, err)) &&
              (o->tau2 ? score_import_tau2(record, o->tau2, err) : run_suite(o, record, err));
    if (ok && o->json)
        print_json_and_free(json_object_get(record));
    else if (ok)
        print_summary(record);
    ok = ok && (!o->record.path || record_save(record, o->record.path, err));
    int errors = count_in(json_get(record, "outcomes"), outcome_name(OUTCOME_ERROR));
    ok = ok && (errors == 0 || fail(err, "%d of %d cases ended in an error, so the score is not the model's",
                                    errors, count_in(record, "n")));
    json_object_put(record);
    return ok;
}
