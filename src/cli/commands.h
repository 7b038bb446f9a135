/* commands.h - each command, and the options that it takes. All run on the main thread.
 *
 * options/ parses the command line, and dispatch.c gives a command its part. Strings point into argv. */
#pragma once

#include "convert/recipe.h"
#include "hub/hub.h"
#include "measure/client.h"
#include "server/server.h"

enum { EXIT_OK, EXIT_FAILED, EXIT_USAGE };

#define NO_MODEL_NAMED "name a model with -m FILE or -hf xs, or try --demo"

bool serve_main(const chat_options *chosen, const server_options *server, error *err);

typedef struct {
    const char *agent;
    endpoint remote;
    char *const *arguments; /* the agent's own, which follow `--`; may be NULL */
    bool print;
} launch_options;

bool launch_main(const launch_options *o, error *err);

typedef struct {
    chat_options chat;
    const char *prompt, *prompt_file, *system;
} run_options;

bool run_main(const run_options *o, error *err);

typedef struct {
    engine_options engine;
    const char *assumed; /* another machine, as typed; may be NULL */
    bool json;
} plan_options;

bool plan_main(const plan_options *o, error *err);

bool pull_main(const hub_request *wanted, error *err);

typedef struct {
    const char *path;
    bool hash, json;
} inspect_options;

bool inspect_main(const inspect_options *o, error *err);

typedef struct {
    const char *in, *out, *importance;
    recipe recipe;
    int threads; /* 0 for all */
    bool dry_run, json;
} quantize_options;

bool quantize_main(const quantize_options *o, error *err);

typedef struct {
    engine_options engine;
    const char *text, *base;
    tensor_type base_kv[KV_SIDES];
    bool has_base_kv, json;
    int chunks;
} perplexity_options;

bool perplexity_main(const perplexity_options *o, error *err);

typedef struct {
    const char *folder, *action; /* each NULL for its default */
    bool json;
} cache_command_options;

bool cache_main(const cache_command_options *o, error *err);

#define MAX_LIST 64

typedef struct {
    int count, values[MAX_LIST];
} number_list;

int list_largest(const number_list *list);

/* What `bench` and `eval` save. */
typedef struct {
    const char *path, *weights, *meter;
    double price;
    char *const *arguments; /* the whole command line */
} record_options;

typedef struct {
    chat_options chat;
    endpoint remote; /* with a URL, that server is timed instead */
    record_options record;
    number_list prompts, generations, depths;
    number_list cpu_expert_layers, step_rows, threads; /* empty unless given */
    int repetitions;
    const char *devices, *kv_types, *chart;
    double bandwidth;
    bool json, plain_table;
} bench_options;

bool bench_main(const bench_options *o, error *err);

typedef struct {
    endpoint remote;
    record_options record;
    const char *suite, *tau2;
    int max_tokens, repeats;
    double temperature;
    bool json;
} eval_options;

bool eval_main(const eval_options *o, error *err);

/* Either path may be NULL, which is an error. Sets *failure_status, to tell a verdict from an error. */
bool compare_main(const char *pinned_path, const char *fresh_path, int *failure_status, error *err);

bool check_gpu_main(const gpu_choice *gpus, error *err);

typedef struct {
    engine_options engine;
    const char *tokens, *out;
} logits_options;

bool logits_main(const logits_options *o, error *err);

/* What several commands need. */

/* The text as it was typed, whichever editor saved it: no byte order mark, CRLF as LF, no final line breaks.
 */
bool read_text_file(const char *path, size_t limit, buffer *out, error *err);

/* To standard output, indented. */
void print_json_and_free(json_object *value);
