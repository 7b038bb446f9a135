/* main.c - the table of commands, and what they all do first and last. Only this file ends the program. */
#include "base/log.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/dispatch.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

typedef struct {
    const char *name;
    command_flag flag;
    const char *usage, *summary;
} command;

static const command COMMANDS[] = {
    {"serve", SERVE, "-m FILE", "Serve the OpenAI, Anthropic and llama-server protocols"},
    {"launch", LAUNCH, "claude|codex|opencode|aider|hermes|crush",
     "Start a coding agent, set up for a running server"},
    {"run", RUN, "-m FILE [-p TEXT]", "Answer one prompt, or chat in the terminal"},
    {"plan", PLAN, "-m FILE", "Show what would go where, and whether it fits"},
    {"pull", PULL, "xs|s|OWNER/NAME[:QUANT]", "Download a model from Hugging Face"},
    {"inspect", INSPECT, "FILE", "Show what a file is, and what it costs to run"},
    {"quantize", QUANTIZE, "IN OUT", "Write a model with some tensors in other types"},
    {"perplexity", PERPLEXITY, "-m FILE -f TEXT", "Score a model on a text, or against another"},
    {"cache", CACHE, "[list|clear]", "List or clear the prompts that are kept on disk"},
    {"bench", BENCH, "-m FILE", "Time prefill and decode, here or on any server"},
    {"eval", EVAL, "--url URL", "Check a server's tool calls and answers"},
    {"compare", COMPARE, "PINNED NEW", "Say whether a new run beats a pinned one"},
    {"check-gpu", CHECK_GPU, "[-dev CUDA0]", "Check and time the kernels on an NVIDIA card"},
    {"logits", LOGITS, "-m FILE --tokens FILE --out FILE", "Write the logits of every position"},
};

static void print_overview(FILE *to)
{
    fprintf(to, "Lagoon runs poolside's Laguna models from GGUF files.\n\nUsage: lagoon COMMAND -m FILE "
                "[options]\n\n");
    for (int i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(to, "  %-12s%s\n", COMMANDS[i].name, COMMANDS[i].summary);
    fprintf(to, "\n`lagoon COMMAND --help` lists a command's options; `lagoon --version` shows the build.\n");
}

static void print_version(void)
{
    printf("lagoon " LAGOON_VERSION "\n");
    gpus_print_versions(stdout);
    printf("kernels:");
    for (int i = 0; kernels_name(i); i++)
        if (kernels_init(&(kernels){0}, kernels_name(i), &(error){0}))
            printf(" %s", kernels_name(i));
    printf("\n");
}

void print_json_and_free(json_object *value)
{
    const char *text = json_object_to_json_string_ext(
        value, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
    if (!text)
        shortage_note();
    else if (no_shortage(NULL))
        puts(text);
    json_object_put(value);
}

/* Downloads the model that -hf names, unless -m names one too. The options then point into `downloaded`. */
static bool find_model(options *o, file_path *downloaded, error *err)
{
    if (!o->hub.model || o->chat.engine.path)
        return true;
    o->chat.engine.path = downloaded->text;
    o->server.alias = o->server.alias ? o->server.alias : o->hub.model;
    return hub_get(&o->hub, false, downloaded, err);
}

static bool find_draft(options *o, file_path *downloaded, error *err)
{
    hub_request wanted = {o->draft.repository, .token = o->hub.token, .offline = o->hub.offline,
                          .wants_draft = true};
    if (!wanted.model || o->chat.engine.draft.path)
        return true;
    o->chat.engine.draft.path = downloaded->text;
    return hub_get(&wanted, false, downloaded, err);
}

/* Does what the options ask, and checks that all of its output was written. */
static bool carry_out(command_flag flag, options *o, int *failure_status, error *err)
{
    static file_path downloaded, downloaded_draft; /* static, because the options outlive this call */
    bool ok;
    if (o->list_devices)
        ok = gpus_print(&o->chat.engine.gpus, stdout, err);
    else
        ok = find_model(o, &downloaded, err) && find_draft(o, &downloaded_draft, err) &&
             dispatch_command(flag, o, failure_status, err) && no_shortage(err);
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        return fail(err, "cannot write the output: %s", strerror(errno));
    return ok;
}

/* Returns the exit status. */
static int run_command(const command *c, char **arguments)
{
    options o;
    error err;
    if (!options_parse(&o, c->flag, arguments, &err)) {
        fprintf(stderr, "lagoon %s: %s\n", c->name, err.message);
        return EXIT_USAGE;
    }
    int failure_status = EXIT_FAILED;
    if (o.version) {
        print_version();
        return EXIT_OK;
    }
    if (o.help) {
        printf("%s.\n\nUsage: lagoon %s %s [options]\n\n", c->summary, c->name, c->usage);
        options_print_help(c->flag);
        return EXIT_OK;
    }
    int nodes = c->flag & WITH_ENGINE ? machine_interleave_memory() : 0;
    if (nodes)
        log_info("memory: interleaved over %d NUMA nodes", nodes);
    if (carry_out(c->flag, &o, &failure_status, &err))
        return EXIT_OK;
    fprintf(stderr, "lagoon: %s\n", no_shortage(NULL) ? err.message : "not enough memory");
    return failure_status;
}

int main(int argc, char **argv)
{
    log_set_level(LOG_EVERYTHING);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file sizes is then an error like any other */
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    span word = span_of(argv[1]);
    for (int i = 0; i < COUNT_OF(COMMANDS); i++)
        if (span_is(word, COMMANDS[i].name))
            return run_command(&COMMANDS[i], argv + 2);
    if (span_is(word, "--help") || span_is(word, "-h") || span_is(word, "help")) {
        print_overview(stdout);
    } else if (argv[1][0] == '-') { /* no command is `serve`, to stand in for llama-server in a script */
        return run_command(&COMMANDS[0], argv + 1);
    } else {
        fprintf(stderr, "lagoon: unknown command '%.*s'; --help lists them\n", SPAN_ARGS(word));
        return EXIT_USAGE;
    }
    return EXIT_OK;
}
