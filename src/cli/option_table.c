#include "cli/option_table.h"

#include "base/log.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

int word_index(const char *list, const char *separator, span word)
{
    for (int index = 0;; index++) {
        const char *end = strstr(list, separator);
        if (span_equal(word, end ? (span){list, (size_t)(end - list)} : span_of(list)))
            return index;
        if (!end)
            return -1;
        list = end + strlen(separator);
    }
}

static void *field(const option *self, options *o)
{
    return (char *)o + self->offset;
}

static bool parse_number(span text, limits range, bool whole, double *out, error *err)
{
    char *end;
    *out = strtod(text.data, &end);
    return (text.size && end == text.data + text.size && *out >= range.low && *out <= range.high &&
            (!whole || *out == floor(*out))) ||
           fail(err, "'%.*s' is not a %snumber from %.10g to %.10g", SPAN_ARGS(text), whole ? "whole " : "",
                range.low, range.high);
}

static bool choose(const char *value, const char *choices, int *index, error *err)
{
    *index = word_index(choices, "|", span_of(value));
    return *index >= 0 || fail(err, "'%.60s' is not one of %s", value, choices);
}

static bool set_string(const option *self, options *o, const char *value, error *err)
{
    (void)err;
    *(const char **)field(self, o) = value;
    return true;
}

static bool set_true(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    (void)err;
    *(bool *)field(self, o) = true;
    return true;
}

static bool set_real(const option *self, options *o, const char *value, error *err)
{
    return parse_number(span_of(value), self->range, false, field(self, o), err);
}

static bool set_integer(const option *self, options *o, const char *value, error *err)
{
    double number;
    if (!parse_number(span_of(value), self->range, true, &number, err))
        return false;
    *(int *)field(self, o) = (int)number;
    return true;
}

static bool set_list(const option *self, options *o, const char *value, error *err)
{
    number_list *list = field(self, o);
    for (list->count = 0; list->count < MAX_LIST; value++) {
        double number;
        span item = {value, strcspn(value, ",")};
        if (!parse_number(item, self->range, true, &number, err))
            return false;
        list->values[list->count++] = (int)number;
        value += item.size;
        if (!*value)
            return true;
    }
    return fail(err, "more than %d values", MAX_LIST);
}

static bool set_threads(const option *self, options *o, const char *value, error *err)
{
    if (!set_integer(self, o, value, err))
        return false;
    if (o->chat.engine.plan.threads < 0) /* llama.cpp's "automatic" */
        o->chat.engine.plan.threads = 0;
    return true;
}

static bool set_seed(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    char *end;
    errno = 0;
    o->chat.defaults.sampling.seed = strtoll(value, &end, 10);
    return (end != value && !*end && errno == 0) || fail(err, "'%.60s' is not a whole number", value);
}

static bool set_kv_type(const option *self, options *o, const char *value, error *err)
{
    static const tensor_type TYPES[] = {TYPE_F16, TYPE_Q8_0, TYPE_Q4_0};
    int index;
    if (!choose(value, self->argument, &index, err))
        return false;
    *(tensor_type *)field(self, o) = TYPES[index];
    return true;
}

static bool set_load_mode(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    static const load_mode MODES[] = {LOAD_AUTO, LOAD_MAP, LOAD_READ, LOAD_READ, LOAD_READ, LOAD_MAP};
    int index;
    if (!choose(value, "auto|mmap|none|dio|mlock|mmap+mlock", &index, err))
        return false;
    o->chat.engine.plan.load = MODES[index];
    o->chat.engine.plan.lock |= strstr(value, "mlock") != NULL;
    return true;
}

static bool set_no_mmap(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    return set_load_mode(self, o, "none", err);
}

static bool set_mmap(const option *self, options *o, const char *value, error *err)
{
    return set_load_mode(self, o, value && strcmp(value, "0") == 0 ? "none" : "mmap", err);
}

static bool set_reasoning(const option *self, options *o, const char *value, error *err)
{
    int index;
    o->chat.defaults.thinking = strcmp(value, "off") != 0;
    return choose(value, self->argument, &index, err);
}

static bool set_template_variables(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    json_object *variables;
    request_defaults *d = &o->chat.defaults;
    bool ok = json_parse(span_of(value), &variables, err) &&
              (json_object_is_type(variables, json_type_object) || fail(err, "not a JSON object")) &&
              request_read_template_variables(variables, &d->thinking, &d->preserve_thinking, err);
    json_object_put(variables);
    return ok;
}

static bool set_output(const option *self, options *o, const char *value, error *err)
{
    int index;
    o->bench.json = strcmp(value, "json") == 0;
    return choose(value, self->argument, &index, err);
}

/* For an option whose only supported values are what we do anyway. */
static bool require_choice(const option *self, options *o, const char *value, error *err)
{
    (void)o;
    int index;
    return choose(value, self->argument, &index, err);
}

static bool ignore(const option *self, options *o, const char *value, error *err)
{
    (void)o;
    (void)value;
    (void)err;
    log_info("%s: accepted, but has no effect here", self->names);
    return true;
}

#define ALL (SERVE | RUN | BENCH | LOGITS)
#define CHAT (SERVE | RUN)
#define AT(member) offsetof(options, member)
#define ENGINE(member) AT(chat.engine.member)
#define SAMPLING(member) AT(chat.defaults.sampling.member)

/* clang-format off */
const option OPTIONS[] = {
    {"-m, --model", "FILE", ALL, set_string, ENGINE(path), .help = "a Laguna GGUF file, or any part of a split one"},

    {"--host", "ADDRESS", SERVE, set_string, AT(server.host), .help = "where to listen [127.0.0.1]"},
    {"--port", "N", SERVE, set_integer, AT(server.port), {0, 65535}, "0 takes a free one [8080]"},
    {"-a, --alias", "NAME", SERVE, set_string, AT(server.alias), .help = "the model's id in the API [its path]"},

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

    {"-c, --ctx-size", "N", CHAT | LOGITS, set_integer, ENGINE(plan.context), {0, SHAPE_MAX_CONTEXT},
     "context in tokens [the most that fits]"},
    {"-n, --predict, --n-predict", "N", CHAT, set_integer, AT(chat.defaults.max_tokens), {NO_LIMIT, INT_MAX},
     "the most tokens in a reply [-1: no limit]"},
    {"-rea, --reasoning", "on|off|auto", CHAT, set_reasoning, .help = "think before answering [on]"},
    {"--chat-template", "NAME", CHAT, set_string, AT(chat.format), .help = "v4, v5, v8 or v8-preserve [from the file]"},
    {"--chat-template-kwargs", "JSON", CHAT, set_template_variables, .help = "enable_thinking and preserve_thinking"},
    {"--temp, --temperature", "X", CHAT, set_real, SAMPLING(temperature), TEMPERATURE_LIMITS, "0 is greedy [1.0]"},
    {"--top-k", "N", CHAT, set_integer, SAMPLING(top_k), {-1, INT_MAX}, "0 keeps all tokens [20]"},
    {"--top-p", "X", CHAT, set_real, SAMPLING(top_p), SHARE_LIMITS, "1 keeps all tokens [1.0]"},
    {"--min-p", "X", CHAT, set_real, SAMPLING(min_p), SHARE_LIMITS, "0 keeps all tokens [0]"},
    {"--repeat-penalty", "X", CHAT, set_real, SAMPLING(repeat_penalty), REPEAT_PENALTY_LIMITS, "1 is off [1.0]"},
    {"--presence-penalty", "X", CHAT, set_real, SAMPLING(presence_penalty), PENALTY_LIMITS, "0 is off [0]"},
    {"--frequency-penalty", "X", CHAT, set_real, SAMPLING(frequency_penalty), PENALTY_LIMITS, "0 is off [0]"},
    {"--repeat-last-n", "N", CHAT, set_integer, SAMPLING(penalty_window), {-1, INT_MAX},
     "recent tokens that penalties see; -1 for all [64]"},
    {"-s, --seed", "N", CHAT, set_seed, .help = "makes sampling repeatable [-1: random]"},

    {"-t, --threads", "N", ALL, set_threads, ENGINE(plan.threads), {-1, POOL_MAX_THREADS}, "[the physical cores]"},
    {"-ub, --ubatch-size", "N", ALL, set_integer, ENGINE(plan.step_rows), {1, 65536}, "prompt tokens in one step [512]"},
    {"-ctk, --cache-type-k", "f16|q8_0|q4_0", ALL, set_kv_type, ENGINE(plan.kv_types[KV_KEYS]), .help = "cached keys [f16]"},
    {"-ctv, --cache-type-v", "f16|q8_0|q4_0", ALL, set_kv_type, ENGINE(plan.kv_types[KV_VALUES]), .help = "cached values [f16]"},
    {"-lm, --load-mode", "MODE", ALL, set_load_mode, .help = "mmap, none (read into huge pages), mlock or mmap+mlock [mmap]"},
    {"--no-mmap", NULL, ALL, set_no_mmap, .help = "the same as --load-mode none"},
    {"--mmap, -mmp", "[0|1]", ALL, set_mmap, .help = "the same as --load-mode mmap; with 0, none"},
    {"--mlock", NULL, ALL, set_true, ENGINE(plan.lock), .help = "keep the weights from being paged out"},
    {"--rope-scale", "X", ALL, set_real, ENGINE(yarn.factor), {1, 4096}, "the YaRN factor; 128 takes S to 1M tokens [the file's]"},
    {"--yarn-orig-ctx", "N", ALL, set_integer, ENGINE(yarn.original_context), {0, SHAPE_MAX_CONTEXT},
     "the context that YaRN extends [the file's]"},
    {"--kernels", "NAME", ALL, set_string, ENGINE(kernels), .help = "an instruction set from `lagoon --version` [the best]"},
    {"-h, --help", NULL, ALL, set_true, AT(help), .help = "show this"},

    {"--rope-scaling", "yarn", ALL, .set = require_choice},
    {"--reasoning-format", "auto|deepseek", CHAT, .set = require_choice},
    {"--jinja", NULL, CHAT, .set = ignore},
    {"--no-warmup", NULL, CHAT, .set = ignore},
    {"-fa, --flash-attn", "[on|off|auto|0|1]", ALL, .set = ignore},
    {"-b, --batch-size", "N", ALL, .set = ignore},
    {"-tb, --threads-batch", "N", ALL, .set = ignore},
    {"-np, --parallel", "N", SERVE, .set = ignore},
    {"-ngl, --gpu-layers, --n-gpu-layers", "N", ALL, .set = ignore},
    {0},
};
/* clang-format on */
