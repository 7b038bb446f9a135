/* commands.h - each command, and the options that it takes.
 *
 * options/ parses the command line, and dispatch.c gives a command its part. Every command runs on the main
 * thread, borrows its options, and frees what it opens. Strings point into argv or the environment, and are
 * NULL if they were not given. */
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
    bool print;             /* show the command instead of starting it */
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
    const char *in, *out, *importance; /* paths; the last is of an importance matrix */
    recipe recipe;
    int threads; /* 0 for all */
    bool dry_run, json;
} quantize_options;

bool quantize_main(const quantize_options *o, error *err);

typedef struct {
    engine_options engine;
    const char *text, *base; /* paths: of the text, and of a model to compare with */
    tensor_type base_kv[KV_SIDES];
    bool has_base_kv, json;
    int chunks; /* the most to score; 0 for all */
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

/* 0 for an empty list. */
int list_largest(const number_list *list);

/* What `bench` and `eval` save. */
typedef struct {
    const char *path;
    const char *weights;    /* the model's file, to hash */
    const char *meter;      /* a command that prints watts */
    double price;           /* of a kWh */
    char *const *arguments; /* what follows the command's name; ends with NULL */
} record_options;

typedef struct {
    chat_options chat;
    endpoint remote; /* with a URL, that server is timed instead */
    record_options record;
    number_list prompts, generations, depths;          /* in tokens */
    number_list cpu_expert_layers, step_rows, threads; /* empty unless given */
    int repetitions;
    const char *devices, *kv_types; /* each a list with commas, to try one after another */
    const char *chart;              /* the path of an SVG file to write */
    double bandwidth;               /* GB/s; 0 to measure it, where only the CPU is used */
    bool json, plain_table;
} bench_options;

bool bench_main(const bench_options *o, error *err);

typedef struct {
    endpoint remote;
    record_options record;
    const char *suite, *tau2; /* a suite's name or path; the path of tau2-bench's results */
    int max_tokens, repeats;
    double temperature;
    bool json;
} eval_options;

bool eval_main(const eval_options *o, error *err);

/* Fails unless the new run should be promoted. Either path may be NULL, which is an error. Sets
 * *failure_status to 1 for a verdict against the run, and to 2 for an error. */
bool compare_main(const char *pinned_path, const char *fresh_path, int *failure_status, error *err);

bool check_gpu_main(const gpu_choice *gpus, error *err);

typedef struct {
    engine_options engine;
    const char *tokens, *out; /* paths */
} logits_options;

bool logits_main(const logits_options *o, error *err);

/* What several commands need. */

/* Appends the text as it was typed, whichever editor saved it: with no byte order mark, CRLF as LF, and no
 * final line breaks. It must be UTF-8, and at most `limit` bytes. */
bool read_text_file(const char *path, size_t limit, buffer *out, error *err);

/* To standard output, indented. After a shortage of memory it prints nothing, and main reports that. */
void print_json_and_free(json_object *value);
