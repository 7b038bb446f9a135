/* options.h - the command line. Tables give every option's spellings, meaning and help. */
#pragma once

#include "convert/recipe.h"
#include "hub/hub.h"
#include "measure/client.h"
#include "server/server.h"

enum { EXIT_OK, EXIT_FAILED, EXIT_USAGE };

#define NO_MODEL_NAMED "name a model with -m FILE or -hf xs, or try --demo"

typedef enum {
    SERVE = 1,
    RUN = 2,
    BENCH = 4,
    LOGITS = 8,
    PLAN = 16,
    CACHE = 32,
    PULL = 64,
    INSPECT = 128,
    QUANTIZE = 256,
    PERPLEXITY = 512,
    EVAL = 1024,
    COMPARE = 2048,
    CHECK_GPU = 4096,
    LAUNCH = 8192
} command_flag;

#define WITH_ENGINE (SERVE | RUN | BENCH | LOGITS | PLAN | PERPLEXITY)

#define MAX_LIST 64
#define MAX_BIAS_OPTIONS 1024

typedef struct {
    int count, values[MAX_LIST];
} number_list;

int list_largest(const number_list *list);

/* Strings point into argv. A copy must not outlive its original. */
typedef struct {
    chat_options chat;
    server_options server;
    struct {
        const char *prompt, *prompt_file, *system;
    } run;
    struct {
        number_list prompts, generations, depths;
        number_list cpu_expert_layers, step_rows, threads; /* empty unless given */
        int repetitions;
        const char *devices, *kv_types, *chart;
        double bandwidth;
    } bench;
    endpoint remote;
    struct {
        const char *suite, *tau2;
        int max_tokens, repeats;
        double temperature;
    } eval;
    struct {
        const char *path, *weights, *meter;
        double price;
    } record;
    char *const *arguments;
    int *failure_status; /* a command may change it */
    bool plain_table;
    struct {
        const char *tokens, *out;
    } logits;
    struct {
        const char *assumed;
    } plan;
    struct {
        bool by_model;
        const char *repository;
    } draft;
    struct { /* what the default sampling borrows */
        sample_candidate biases[MAX_BIAS_OPTIONS];
        const char *breakers[DRY_MAX_BREAKERS]; /* as typed */
        int breaker_count;
        bool replaces_breakers, keeps_escapes;
        char breaker_bytes[DRY_MAX_BREAKERS * (DRY_LONGEST_BREAKER + 1)];
        char left_out[8]; /* by --samplers, as llama.cpp's letters for them */
    } sampling;
    hub_request hub;
    struct {
        recipe recipe;
        const char *importance;
        bool dry_run;
    } quantize;
    struct {
        const char *text, *base;
        tensor_type base_kv[KV_SIDES];
        bool has_base_kv;
        int chunks;
    } perplexity;
    struct {
        char *const *arguments; /* the agent's own, which follow `--`; may be NULL */
        bool print;
    } launch;
    bool hash;
    const char *log_file;
    span spelling;           /* of the option being read */
    const char *operands[2]; /* the words that are not options */
    bool json, help, version, list_devices;
} options;

/* `arguments` is what follows the command's name, and ends with NULL. They override LLAMA_ARG_ variables. */
bool options_parse(options *o, command_flag command, char **arguments, error *err);

void options_print_help(command_flag command);

/* The commands. */
bool serve_main(const options *o, error *err);
bool launch_main(const options *o, error *err);
bool run_main(const options *o, error *err);
bool bench_main(const options *o, error *err);
bool logits_main(const options *o, error *err);
bool check_gpu_main(const options *o, error *err);
bool plan_main(const options *o, error *err);
bool cache_main(const options *o, error *err);
bool eval_main(const options *o, error *err);
bool compare_main(const options *o, error *err);
bool pull_main(const options *o, error *err);
bool inspect_main(const options *o, error *err);
bool quantize_main(const options *o, error *err);
bool perplexity_main(const options *o, error *err);

/* The text as it was typed, whichever editor saved it: no byte order mark, CRLF as LF, no final line breaks.
 */
bool read_text_file(const char *path, size_t limit, buffer *out, error *err);

/* To standard output, indented. */
void print_json_and_free(json_object *value);
