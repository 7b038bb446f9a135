/* The options of single commands. */
#include "cli/option_table.h"

static bool set_output(const option *self, options *o, const char *value, error *err)
{
    int index;
    o->json = strcmp(value, "json") == 0;
    return option_choose(value, self->argument, &index, err);
}

/* clang-format off */
const option COMMAND_OPTIONS[] = {
    {"-p, --prompt", "TEXT", RUN, set_string, AT(run.prompt), .help = "answer this and exit, instead of chatting"},
    {"-f, --file", "FILE", RUN, set_string, AT(run.prompt_file), .help = "the same, with the text from a UTF-8 file"},
    {"-sys, --system-prompt", "TEXT", RUN, set_string, AT(run.system), .help = "the system message"},
    {"-p, --n-prompt", "N,...", BENCH, set_list, AT(bench.prompts), {0, SHAPE_MAX_CONTEXT},
     "prompt lengths to time; 0 for none [512]"},
    {"-n, --n-gen", "N,...", BENCH, set_list, AT(bench.generations), {0, SHAPE_MAX_CONTEXT},
     "reply lengths to time; 0 for none [128]"},
    {"-d, --n-depth", "N,...", BENCH, set_list, AT(bench.depths), {0, SHAPE_MAX_CONTEXT},
     "tokens already in the context [0]"},
    {"-r, --repetitions", "N", BENCH, set_integer, AT(bench.repetitions), {1, 1000}, "runs of each test [5]"},
    {"-o, --output", "md|json", BENCH, set_output, .help = "a Markdown table, or llama-bench's JSON [md]"},
    {"--tokens", "FILE", LOGITS, set_string, AT(logits.tokens), .help = "token ids, separated by white space"},
    {"--out", "FILE", LOGITS, set_string, AT(logits.out), .help = "gets a row of little-endian f32 for each token"},
    {"--assume", "NAME=MIB,...", PLAN, set_string, AT(plan.assumed),
     .help = "plan for another machine: CUDA0=32768,RAM=63488 or CUDA0=shared,RAM=131072"},
    {"-o, --output", "table|json", PLAN | CACHE, set_output, .help = "[table]"},
    {"--version", NULL, ALL, set_true, AT(version), .help = "show the build, and exit"},
    {"-h, --help, --usage", NULL, ALL | CACHE, set_true, AT(help), .help = "show this"},
    {0},
};
/* clang-format on */
