/* gpu.c - the options that share a model out among GPUs and the CPU. */
#include "base/numbers.h"
#include "cli/options/table.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <limits.h>
#include <pcre2.h>

bool set_gpu_layers(const option *self, options *o, const char *value, error *err)
{
    const char *number = value;
    if (strcmp(value, "auto") == 0)
        number = "-1";
    else if (strcmp(value, "all") == 0 || strcmp(value, "-2") == 0) /* -2 is llama.cpp's number for all */
        number = "999";
    return set_integer(self, o, number, err) ||
           fail(err, "'%.60s' is not auto, all or a number of layers", value);
}

/* The numbers are separated by commas or slashes, as in llama.cpp. */
static bool set_per_gpu(const option *self, options *o, const char *value, error *err)
{
    per_gpu *list = option_field(self, o);
    for (*list = (per_gpu){0}; list->count < MAX_GPUS; value++) {
        span item = {value, strcspn(value, ",/")};
        if (!parse_number(item, self->range, false, &list->values[list->count], err))
            return false;
        list->count++;
        value += item.size;
        if (!*value)
            return true;
    }
    return fail(err, "more than %d values", MAX_GPUS);
}

/* Without a value, it is all layers. */
static bool set_cpu_experts(const option *self, options *o, const char *value, error *err)
{
    double layers = SHAPE_MAX_LAYERS;
    if (value && !parse_number(span_of(value), self->range, true, &layers, err))
        return false;
    for (int l = 0; l < min_int((int)layers, SHAPE_MAX_LAYERS); l++)
        o->chat.engine.plan.experts_on_host[l] = true;
    return true;
}

/* No file is open yet, so the pattern is tried on every name that routed experts can have. A layer's experts
 * stay together, so a match with any of their tensors moves them all. */
static bool override_tensors(plan_request *r, span pattern, error *err)
{
    static const char *const PARTS[] = {"gate", "up", "gate_up", "down"};
    int cause, matched = 0;
    size_t at;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern.data, pattern.size, 0, &cause, &at, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    for (int i = 0; code && match && i < SHAPE_MAX_LAYERS * COUNT_OF(PARTS); i++) {
        char name[64];
        snprintf(name, sizeof name, "blk.%d.ffn_%s_exps.weight", i / COUNT_OF(PARTS),
                 PARTS[i % COUNT_OF(PARTS)]);
        if (pcre2_match(code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) >= 0) {
            r->experts_on_host[i / COUNT_OF(PARTS)] = true;
            matched++;
        }
    }
    bool valid = code != NULL;
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    if (valid && !matched)
        log_info("--override-tensor: '%.*s' has no effect, since it matches no routed experts",
                 SPAN_ARGS(pattern));
    return valid || fail(err, "'%.*s' is not a regular expression", SPAN_ARGS(pattern));
}

static bool set_overrides(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    for (span list = span_of(value); list.size;) {
        span target = span_take_until(&list, ','), pattern = span_take_until(&target, '=');
        if (!target.size)
            return fail(err, "'%.*s' is not PATTERN=CPU", SPAN_ARGS(pattern));
        if (!span_is(target, "CPU"))
            log_info("--override-tensor: the planner places what was meant for %.*s", SPAN_ARGS(target));
        else if (!override_tensors(&o->chat.engine.plan, pattern, err))
            return false;
    }
    return true;
}

static bool set_split_mode(const option *self, options *o, const char *value, error *err)
{
    int index;
    if (!option_choose(value, "none|layer|row|tensor", &index, err))
        return false;
    if (index > 1)
        log_info("%s: GPUs are always split by layers", self->names);
    o->chat.engine.gpus.only_one = index == 0;
    return true;
}

#define PLANNED(member) AT(chat.engine.plan.member)

/* clang-format off */
const option GPU_OPTIONS[] = {
    {"--list-devices", NULL, WITH_ENGINE, set_true, AT(list_devices), .help = "show the devices, and exit"},
    {"-dev, --device", "NAME,...", WITH_ENGINE | CHECK_GPU, set_string, AT(chat.engine.gpus.names), .help = "the devices to use, or none [every GPU]"},
    {"--rpc", "HOST:PORT,...", WITH_ENGINE, set_string, AT(chat.engine.gpus.workers), .help = "other machines' ggml RPC workers; not authenticated"},
    {"-ngl, --gpu-layers, --n-gpu-layers", "N|auto|all", WITH_ENGINE, set_gpu_layers, PLANNED(gpu_layers), {AUTOMATIC, INT_MAX},
     "layers on the GPUs, the head included [auto]"},
    {"-ts, --tensor-split", "X,...", WITH_ENGINE, set_per_gpu, PLANNED(split), {0, 1e9}, "each GPU's share of the bytes [by free memory]"},
    {"-sm, --split-mode", "none|layer", WITH_ENGINE, set_split_mode, .help = "none uses only --main-gpu [layer]"},
    {"-mg, --main-gpu", "N", WITH_ENGINE, set_integer, AT(chat.engine.gpus.main), {0, MAX_GPUS - 1}, "[0]"},
    {"-cmoe, --cpu-moe", NULL, WITH_ENGINE, set_cpu_experts, .help = "keep all routed experts in RAM"},
    {"-ncmoe, --n-cpu-moe", "N", UNSWEPT, set_cpu_experts, 0, {0, INT_MAX}, "the same, for the first N layers"},
    {"-ot, --override-tensor", "PATTERN=CPU,...", WITH_ENGINE, set_overrides, .help = "the same, for the layers whose experts match"},
    {"--moe-cache-mib", "N", WITH_ENGINE, set_integer, PLANNED(cache_mib), {AUTOMATIC, INT_MAX},
     "each GPU's cache of those experts; 0 for none [what is spare]"},
    {"--moe-stream-rows", "N", WITH_ENGINE, set_integer, PLANNED(stream_rows), {0, INT_MAX},
     "steps this long run those experts on the GPU [measured]"},
    {"-fit, --fit", "[on|off]", WITH_ENGINE, set_switch, PLANNED(fit), .help = "move weights to RAM if they do not fit [on]"},
    {"-fitt, --fit-target", "MIB,...", WITH_ENGINE, set_per_gpu, PLANNED(margins_mib), {0, 1e9}, "memory to leave free on each GPU [1024]"},
    {"-fitc, --fit-ctx", "N", WITH_ENGINE, set_integer, PLANNED(least_context), {0, SHAPE_MAX_CONTEXT},
     "the least context that fitting may choose [32768]"},
    {0},
};
/* clang-format on */
