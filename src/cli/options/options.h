/* options.h - the command line. Tables give every option's spellings, meaning and help.
 *
 * The main thread parses it, before any other thread starts. Nothing here needs freeing. */
#pragma once

#include "cli/commands.h"

/* One bit for each command, so that an option can name a set of them. */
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

/* The commands that plan a model. */
#define WITH_ENGINE (SERVE | RUN | BENCH | LOGITS | PLAN | PERPLEXITY)

#define MAX_BIAS_OPTIONS 1024

/* All that a command line can say. Only the parser, main.c and dispatch.c see it whole. `chat` points into
 * `sampling`, so it must not outlive this. */
typedef struct {
    chat_options chat;
    server_options server;
    run_options run;
    bench_options bench;
    endpoint remote;
    eval_options eval;
    record_options record;
    bool plain_table;
    logits_options logits;
    plan_options plan;
    struct {
        bool by_model;          /* --spec-type allows a draft model */
        const char *repository; /* from which to download one */
    } draft;
    struct { /* what the default sampling borrows */
        sample_candidate biases[MAX_BIAS_OPTIONS];
        const char *breakers[DRY_MAX_BREAKERS]; /* as typed */
        int breaker_count;
        bool replaces_breakers, keeps_escapes;
        char breaker_bytes[DRY_MAX_BREAKERS * (DRY_LONGEST_BREAKER + 1)]; /* as the sampler takes them */
        char left_out[8]; /* llama.cpp's letters for the samplers that --samplers leaves out */
    } sampling;
    hub_request hub;
    quantize_options quantize;
    perplexity_options perplexity;
    launch_options launch;
    bool hash; /* `inspect --sha256` */
    const char *log_file;
    span spelling;           /* the name or variable by which the option being read was given */
    const char *operands[2]; /* the words that are not options */
    bool json, help, version, list_devices;
} options;

/* `arguments` is what follows the command's name, and ends with NULL. They override LLAMA_ARG_ variables. */
bool options_parse(options *o, command_flag command, char **arguments, error *err);

void options_print_help(command_flag command);
