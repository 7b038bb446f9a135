/* The options that choose a model and fit it onto the machine. */
#include "cli/demo.h"
#include "cli/options/table.h"

static bool set_demo(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    static file_path found;
    return demo_find(&found, "demo.gguf", err) && set_string(self, o, found.text, err);
}

bool set_threads(const option *self, options *o, const char *value, error *err)
{
    int *threads = option_field(self, o);
    if (!set_integer(self, o, value, err))
        return false;
    *threads = *threads < 0 ? 0 : *threads; /* llama.cpp's "automatic" */
    return true;
}

static bool set_attention_type(const option *self, options *o, const char *value, error *err)
{
    o->chat.engine.narrow_attention = strcmp(value, "q8_0") == 0;
    return option_choose(value, self->argument, &(int){0}, err);
}

bool set_kv_type(const option *self, options *o, const char *value, error *err)
{
    static const tensor_type TYPES[] = {TYPE_F16, TYPE_Q8_0, TYPE_Q4_0};
    int index;
    if (!option_choose(value, self->argument, &index, err))
        return false;
    *(tensor_type *)option_field(self, o) = TYPES[index];
    return true;
}

static bool set_load_mode(const option *self, options *o, const char *value, error *err)
{
    (void)self;
    static const load_mode MODES[] = {LOAD_AUTO, LOAD_MAP, LOAD_READ, LOAD_READ, LOAD_READ, LOAD_MAP};
    int index;
    if (!option_choose(value, "auto|mmap|none|dio|mlock|mmap+mlock", &index, err))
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

#define ENGINE(member) AT(chat.engine.member)

/* clang-format off */
const option ENGINE_OPTIONS[] = {
    {"-m, --model", "FILE", MODEL_READERS, set_string, ENGINE(path), .help = "a Laguna GGUF file, or any part of a split one"},
    {"-hf, -hfr, --hf-repo", "OWNER/NAME[:QUANT]", MODEL_READERS, set_string, AT(hub.model),
     .help = "or one from Hugging Face, downloaded once; xs and s are poolside's"},
    {"-hff, --hf-file", "FILE", MODEL_READERS | PULL, set_string, AT(hub.file), .help = "which file of that repository"},
    {"--revision", "REVISION", MODEL_READERS | PULL, set_string, AT(hub.revision), .help = "its commit, tag or branch [main]"},
    {"--offline", NULL, MODEL_READERS | PULL, set_true, AT(hub.offline), .help = "use only what is downloaded"},
    {"--demo", NULL, MODEL_READERS, set_demo, ENGINE(path), .help = "use the bundled toy model instead"},
    {"-c, --ctx-size", "N", CHAT | LOGITS | PERPLEXITY, set_integer, ENGINE(plan.context), {0, SHAPE_MAX_CONTEXT},
     "context in tokens [the most that fits]"},
    {"-t, --threads", "N", WITH_ENGINE | QUANTIZE, set_threads, ENGINE(plan.threads), {-1, POOL_MAX_THREADS}, "[the physical cores]"},
    {"-ub, --ubatch-size", "N", WITH_ENGINE, set_integer, ENGINE(plan.step_rows), {1, 65536}, "prompt tokens in one step [512; more on a GPU]"},
    {"-ctk, --cache-type-k", "f16|q8_0|q4_0", WITH_ENGINE, set_kv_type, ENGINE(plan.kv_types[KV_KEYS]), .help = "cached keys [f16]"},
    {"-ctv, --cache-type-v", "f16|q8_0|q4_0", WITH_ENGINE, set_kv_type, ENGINE(plan.kv_types[KV_VALUES]), .help = "cached values [f16]"},
    {"--attn-type", "q8_0|file", WITH_ENGINE, set_attention_type, .help = "convert float attention weights as they load [file]"},
    {"-lm, --load-mode", "MODE", WITH_ENGINE, set_load_mode, .help = "mmap, none (read into huge pages), mlock or mmap+mlock [mmap]"},
    {"--no-mmap", NULL, WITH_ENGINE, set_no_mmap, .help = "the same as --load-mode none"},
    {"--mmap, -mmp", "[0|1]", WITH_ENGINE, set_mmap, .help = "the same as --load-mode mmap; with 0, none"},
    {"--mlock", NULL, WITH_ENGINE, set_true, ENGINE(plan.lock), .help = "keep the weights from being paged out"},
    {"--rope-scale", "X", WITH_ENGINE, set_real, ENGINE(yarn.factor), {1, 4096}, "the YaRN factor; 128 takes S to 1M tokens [the file's]"},
    {"--yarn-orig-ctx", "N", WITH_ENGINE, set_integer, ENGINE(yarn.original_context), {0, SHAPE_MAX_CONTEXT},
     "the context that YaRN extends [the file's]"},
    {"--kernels", "NAME", WITH_ENGINE, set_string, ENGINE(kernels), .help = "an instruction set from `lagoon --version` [the best]"},
    {"--rope-scaling", "yarn", WITH_ENGINE, .set = require_choice},
    {"--yarn-attn-factor", "X", WITH_ENGINE, refuse, 0, {-1, -1}, "the attention scale follows from --rope-scale"},
    {"--override-kv", "KEY=TYPE:VALUE", WITH_ENGINE, refuse, 0, {1, 0}, "-c, --rope-scale and --yarn-orig-ctx set the context and its scaling"},
    {"--numa", "POLICY", WITH_ENGINE, .set = set_nothing},
    {"--no-warmup, --warmup", NULL, CHAT, .set = set_nothing},
    {"-fa, --flash-attn", "[on|off|auto|0|1]", WITH_ENGINE, .set = set_nothing},
    {"-b, --batch-size", "N", WITH_ENGINE, .set = set_nothing},
    {"-tb, --threads-batch", "N", WITH_ENGINE, .set = set_nothing},
    {0},
};
/* clang-format on */
