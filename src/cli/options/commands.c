/* commands.c - the options that belong to one command or a few. One name can have an entry for
 * each command. */
#include "cli/options/table.h"

#include <ctype.h>
#include <limits.h>

static bool set_output(const option *self, options *o, const char *value, error *err)
{
    int index;
    o->json = strcmp(value, "json") == 0;
    o->plain_table = strcmp(value, "table") == 0;
    return option_choose(value, self->argument, &index, err);
}

static bool set_kv_types(const option *self, options *o, const char *value, error *err)
{
    for (span list = span_of(value); list.size;)
        if (word_index("f16|q8_0|q4_0", "|", span_take_until(&list, ',')) < 0)
            return fail(err, "'%.60s' is not a list of f16, q8_0 and q4_0", value);
    return set_string(self, o, value, err);
}

static bool set_matrix(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    o->bench.depths = (number_list){3, {0, 32768, 131072}};
    return set_kv_types(self, o, "f16,q8_0", err);
}

static bool set_preset(const option *self, options *o, const char *value, error *err)
{
    int index;
    char lower[64] = ""; /* file names have Q4_K_M */
    for (size_t i = 0; value[i] && i + 1 < sizeof lower; i++)
        lower[i] = (char)tolower((unsigned char)value[i]);
    bool known = option_choose(lower, self->argument, &index, err);
    o->quantize.recipe.preset =
        (preset)(index + 1); /* PRESET_NAMES follows the enum, from after PRESET_NONE */
    return known;
}

static bool add_override(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    recipe *r = &o->quantize.recipe;
    const char *equals = strrchr(value, '=');
    tensor_type type;
    if (!equals || !type_named(equals + 1, &type))
        return fail(err, "'%.60s' is not PATTERN=TYPE, with a type such as q8_0 or iq4_xs", value);
    if (r->override_count == MAX_OVERRIDES)
        return fail(err, "it can be given at most %d times", MAX_OVERRIDES);
    r->overrides[r->override_count++] = (type_override){{value, (size_t)(equals - value)}, type};
    return true;
}

static bool set_base_kv(const option *self, options *o, const char *value, error *err)
{
    bool known = set_kv_type(self, o, value, err);
    o->perplexity.base_kv[KV_VALUES] = o->perplexity.base_kv[KV_KEYS];
    o->perplexity.has_base_kv = true;
    return known;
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
    {"-ub, --ubatch-size", "N,...", BENCH, set_sweep, AT(bench.step_rows), {1, 65536},
     "prompt tokens in one step, each in turn; a range is 256-4096*2 [512; more on a GPU]"},
    {"-t, --threads", "N,...", BENCH, set_sweep, AT(bench.threads), {-1, POOL_MAX_THREADS},
     "each in turn; a range is 4-8 [the physical cores]"},
    {"-ncmoe, --n-cpu-moe", "N,...", BENCH, set_sweep, AT(bench.cpu_expert_layers), {0, INT_MAX},
     "first layers whose experts stay in RAM, each in turn; a range is 0-48+8 [0]"},
    {"-r, --repetitions", "N", BENCH, set_integer, AT(bench.repetitions), {1, 1000}, "runs of each test [5]"},
    {"--devices", "NAME,...", BENCH, set_string, AT(bench.devices), .help = "each in turn; none is the CPU, and A/B is both"},
    {"--kv-types", "TYPE,...", BENCH, set_kv_types, AT(bench.kv_types), .help = "each in turn"},
    {"--matrix", NULL, BENCH, set_matrix, AT(bench.kv_types), .help = "the same as -d 0,32768,131072 --kv-types f16,q8_0"},
    {"--bandwidth", "GB/S", BENCH, set_real, AT(bench.bandwidth), {0, 1e6}, "the memory's limit [measured, on the CPU]"},
    {"--chart", "FILE", BENCH, set_output_path, AT(bench.chart), .help = "an SVG of speed against depth"},
    {"-o, --output", "md|table|json", BENCH, set_output, .help = "the JSON has llama-bench's main fields [md]"},
    {"--url", "URL", BENCH | EVAL, set_string, AT(remote.url), .help = "an OpenAI-compatible server"},
    {"--api-key", "KEY", BENCH | EVAL, set_string, AT(remote.key), .help = "its key"},
    {"-a, --alias", "NAME", BENCH | EVAL, set_string, AT(remote.model), .help = "the model to ask it for [its first]"},
    {"--url", "URL", LAUNCH, set_string, AT(remote.url), .help = "the server [http://127.0.0.1:8080]"},
    {"--api-key", "KEY", LAUNCH, set_string, AT(remote.key), .help = "its key [$LAGOON_API_KEY]"},
    {"-a, --alias", "NAME", LAUNCH, set_string, AT(remote.model), .help = "which of its models [the first]"},
    {"--print", NULL, LAUNCH, set_true, AT(launch.print), .help = "show the settings as a shell command, and start nothing"},
    {"--", NULL, LAUNCH, set_nothing, .help = "what follows goes to the agent"},
    {"--suite", "agent|hermes|FILE", EVAL, set_string, AT(eval.suite), .help = "[agent]"},
    {"--max-tokens", "N", EVAL, set_integer, AT(eval.max_tokens), {1, 1e7}, "for each reply, thinking included [8192]"},
    {"--temp, --temperature", "X", EVAL, set_real, AT(eval.temperature), {0, 100}, "[0]"},
    {"-r, --repeat", "N", EVAL, set_integer, AT(eval.repeats), {1, 1000}, "runs of the suite, each with its own seed [1]"},
    {"--import-tau2", "FILE", EVAL, set_string, AT(eval.tau2), .help = "take tau2-bench's results.json instead"},
    {"--out", "FILE", BENCH | EVAL, set_output_path, AT(record.path), .help = "save a record, for `lagoon compare`"},
    {"--weights", "FILE", BENCH | EVAL, set_string, AT(record.weights), .help = "the server's model, to hash [its own, if local]"},
    {"--meter", "COMMAND", BENCH | EVAL, set_string, AT(record.meter), .help = "prints watts, in place of the machine's sensors"},
    {"--price", "X", EVAL, set_real, AT(record.price), {0, 1e9}, "of a kWh"},
    {"--tokens", "FILE", LOGITS, set_string, AT(logits.tokens), .help = "token ids, separated by white space"},
    {"--out", "FILE", LOGITS, set_output_path, AT(logits.out), .help = "gets a row of little-endian f32 for each token"},
    {"--assume", "NAME=MIB,...", PLAN, set_string, AT(plan.assumed),
     .help = "plan for another machine: CUDA0=32768,RAM=63488 or CUDA0=shared,RAM=131072"},
    {"--sha256", NULL, INSPECT, set_true, AT(hash), .help = "read the whole file, and say which published one it is"},
    {"--preset", PRESET_NAMES, QUANTIZE, set_preset, .help = "attn-q8 converts only float attention"},
    {"--tensor-type", "PATTERN=TYPE", QUANTIZE, add_override, .help = "for matrices whose names match; the first given wins"},
    {"--imatrix", "FILE", QUANTIZE, set_string, AT(quantize.importance), .help = "an importance matrix from llama.cpp"},
    {"--allow-requantize", NULL, QUANTIZE, set_true, AT(quantize.recipe.allow_requantizing), .help = "also from quantized types"},
    {"--dry-run", NULL, QUANTIZE, set_true, AT(quantize.dry_run), .help = "only report the types and sizes"},
    {"-f, --file", "FILE", PERPLEXITY, set_string, AT(perplexity.text), .help = "the text, in UTF-8; -c is a chunk's length [512]"},
    {"--chunks", "N", PERPLEXITY, set_integer, AT(perplexity.chunks), {0, 1e9}, "at most so many [all]"},
    {"--base", "FILE", PERPLEXITY, set_string, AT(perplexity.base), .help = "compare with this model"},
    {"--base-kv", "f16|q8_0|q4_0", PERPLEXITY, set_base_kv, AT(perplexity.base_kv), .help = "compare with this KV type [f16]"},
    {"-o, --output", "table|json", PLAN | CACHE | INSPECT | QUANTIZE | PERPLEXITY | EVAL, set_output, .help = "[table]"},
    {"--version", NULL, WITH_ENGINE, set_true, AT(version), .help = "show the build, and exit"},
    {"-h, --help, --usage", NULL, ~0u, set_true, AT(help), .help = "show this"},
    {0},
};
/* clang-format on */
