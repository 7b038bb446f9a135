/* engine.c - the options that choose a model and fit it onto the machine. */
#include "base/log.h"
#include "cli/demo.h"
#include "cli/options/table.h"

static bool set_demo(const option *self, options *o, const char *value, error *err)
{
    (void)value;
    static file_path found; /* the options borrow it for good */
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
    o->chat.engine.quantizes_attention = strcmp(value, "q8_0") == 0;
    return option_choose(value, self->argument, &(int){0}, err);
}

/* llama.cpp's other types become the nearest of ours. For those of 5 bits that is the finer one, since a
 * shortage of memory is reported and a loss of quality is not. */
bool set_kv_type(const option *self, options *o, const char *value, error *err)
{
    static const tensor_type TYPES[] = {TYPE_F16,  TYPE_Q8_0, TYPE_Q4_0, TYPE_F16, TYPE_F16,
                                        TYPE_Q8_0, TYPE_Q8_0, TYPE_Q4_0, TYPE_Q4_0};
    int index;
    if (!option_choose(value, "f16|q8_0|q4_0|f32|bf16|q5_1|q5_0|q4_1|iq4_nl", &index, err))
        return false;
    *(tensor_type *)option_field(self, o) = TYPES[index];
    if (word_index(self->argument, "|", span_of(value)) < 0)
        log_info("%.*s: there is no %s cache here, so it is %s", SPAN_ARGS(o->spelling), value,
                 type_find(TYPES[index])->name);
    return true;
}

static bool set_frequency_scale(const option *self, options *o, const char *value, error *err)
{
    double *factor = option_field(self, o);
    if (!set_real(self, o, value, err))
        return false;
    *factor = 1 / *factor;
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
    return set_load_mode(self, o, value && strcmp(value, "off") == 0 ? "none" : "mmap", err);
}

#define ENGINE(member) AT(chat.engine.member)

/* clang-format off */
const option ENGINE_OPTIONS[] = {
    {"-m, --model", "FILE", MODEL_READERS, set_string, ENGINE(path), .help = "a Laguna GGUF file, or any part of a split one"},
    {"-hf, -hfr, --hf-repo", "OWNER/NAME[:QUANT]", MODEL_READERS, set_string, AT(hub.model),
     .help = "or one from Hugging Face, downloaded once; xs and s are poolside's"},
    {"-hff, --hf-file", "FILE", MODEL_READERS | PULL, set_string, AT(hub.file), .help = "which file of that repository"},
    {"-hft, --hf-token", "TOKEN", MODEL_READERS | PULL, set_string, AT(hub.token), .help = "for a gated one [$HF_TOKEN, which other users cannot see]"},
    {"--revision", "REVISION", MODEL_READERS | PULL, set_string, AT(hub.revision), .help = "its commit, tag or branch [main]"},
    {"--offline", NULL, MODEL_READERS | PULL, set_true, AT(hub.offline), .help = "use only what is downloaded"},
    {"--demo", NULL, MODEL_READERS, set_demo, ENGINE(path), .help = "use the bundled toy model instead"},
    {"-c, --ctx-size", "N", CHAT | LOGITS | PERPLEXITY, set_integer, ENGINE(plan.context), {0, SHAPE_MAX_CONTEXT},
     "context in tokens [the most that fits]"},
    {"-c, --ctx-size", "N", BENCH, set_integer, ENGINE(plan.context), {0, SHAPE_MAX_CONTEXT},
     "plan for at least this context, as the server will [what the tests need]"},
    {"-t, --threads", "N", UNSWEPT | QUANTIZE, set_threads, ENGINE(plan.threads), {-1, POOL_MAX_THREADS}, "[the physical cores]"},
    {"-ub, --ubatch-size", "N", UNSWEPT, set_integer, ENGINE(plan.step_rows), {1, 65536}, "prompt tokens in one step [512; more on a GPU]"},
    {"-ctk, --cache-type-k", "f16|q8_0|q4_0", WITH_ENGINE, set_kv_type, ENGINE(plan.kv_types[KV_KEYS]), .help = "cached keys [f16]"},
    {"-ctv, --cache-type-v", "f16|q8_0|q4_0", WITH_ENGINE, set_kv_type, ENGINE(plan.kv_types[KV_VALUES]), .help = "cached values [f16]"},
    {"--attn-type", "q8_0|file", WITH_ENGINE, set_attention_type, .help = "convert float attention weights as they load [file]"},
    {"-lm, --load-mode", "MODE", WITH_ENGINE, set_load_mode, .help = "auto, mmap, none (read into huge pages), mlock or mmap+mlock [auto]"},
    {"--no-mmap", NULL, WITH_ENGINE, set_no_mmap, .help = "the same as --load-mode none"},
    {"--mmap, -mmp", "[on|off]", WITH_ENGINE, set_mmap, .help = "the same as --load-mode mmap; if off, none"},
    {"--mlock", NULL, WITH_ENGINE, set_true, ENGINE(plan.lock), .help = "keep the weights from being paged out"},
    {"--rope-scale", "X", WITH_ENGINE, set_real, ENGINE(yarn.factor), {1, 4096}, "the YaRN factor; 128 takes S to 1M tokens [the file's]"},
    {"--rope-freq-scale", "X", WITH_ENGINE, set_frequency_scale, ENGINE(yarn.factor), {1.0 / 4096, 1}, "the same as --rope-scale 1/X"},
    {"--yarn-orig-ctx", "N", WITH_ENGINE, set_integer, ENGINE(yarn.original_context), {0, SHAPE_MAX_CONTEXT},
     "the context that YaRN extends [the file's]"},
    {"--kernels", "NAME", WITH_ENGINE, set_string, ENGINE(kernels), .help = "an instruction set from `lagoon --version` [the best]"},
    {"--rope-scaling", "yarn", WITH_ENGINE, require_choice, .help = "there is no other kind"},
    {0},
};
/* clang-format on */
