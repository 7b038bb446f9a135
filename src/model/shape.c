#include "model/shape.h"

#include "base/log.h"
#include "base/numbers.h"

#include <math.h>
#include <stdio.h>

#define REQUIRED NAN
#define MAX_WIDTH (1 << 17)

/* Reads go on after a failure and give their lower bound; the first failure is the one reported. */
typedef struct {
    const gguf *file;
    error *err;
    bool failed;
} metadata;

/* ollama's converter spells these keys its own way. */
static const char *const ALIASES[][2] = {
    {"rope.freq_base_swa", "rope.swa.freq_base"},
    {"rope.dimension_count_swa", "rope.swa.dimension_count"},
    {"rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast"},
    {"rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow"},
    {"rope.scaling.yarn_attn_factor", "rope.scaling.attn_factor"},
    {"attention.sliding_window_pattern", "attention.layer_types"},
};

static const gguf_value *find_spelling(const gguf *file, const char *key)
{
    char full[96];
    snprintf(full, sizeof full, "laguna.%s", key);
    return gguf_find(file, full);
}

/* Of two spellings, an array wins: it says more than a scalar. */
static const gguf_value *find(const gguf *file, const char *key)
{
    const gguf_value *v = find_spelling(file, key);
    for (int i = 0; i < COUNT_OF(ALIASES); i++) {
        const gguf_value *alias = strcmp(key, ALIASES[i][0]) == 0 ? find_spelling(file, ALIASES[i][1]) : NULL;
        if (alias && (!v || (alias->is_array && !v->is_array)))
            v = alias;
    }
    return v;
}

static void reject(metadata *m, const char *key, const char *problem)
{
    if (!m->failed)
        error_set(m->err, "%s: laguna.%s %s", m->file->path, key, problem);
    m->failed = true;
}

/* A scalar, or the given layer's element of an array. */
static double layer_real(metadata *m, const char *key, int layer, double absent, double low, double high)
{
    const gguf_value *v = find(m->file, key);
    double value = absent;
    char problem[96];
    if (!v && !isnan(absent))
        return absent;
    if (!v)
        snprintf(problem, sizeof problem, "is missing");
    else if (!gguf_number(v, v->is_array ? (size_t)layer : 0, &value))
        snprintf(problem, sizeof problem, "is not a number%s", v->is_array ? " for each layer" : "");
    else if (value >= low && value <= high)
        return value;
    else if (low == high)
        snprintf(problem, sizeof problem, "is %.10g, and only %.10g is supported", value, low);
    else
        snprintf(problem, sizeof problem, "is %.10g, outside %.10g to %.10g", value, low, high);
    reject(m, key, problem);
    return low;
}

static double real(metadata *m, const char *key, double absent, double low, double high)
{
    return layer_real(m, key, 0, absent, low, high);
}

static int whole(metadata *m, const char *key, double absent, int low, int high)
{
    return (int)real(m, key, absent, low, high);
}

static int width(metadata *m, const char *key, double absent)
{
    int value = whole(m, key, absent, 32, MAX_WIDTH);
    if (value % 32)
        reject(m, key, "is not a multiple of 32");
    return value;
}

static bool is_sliding(metadata *m, const shape *s, int layer)
{
    const char *key = "attention.sliding_window_pattern";
    const gguf_value *pattern = find(m->file, key);
    if (s->window == 0)
        return false;
    if (pattern && pattern->is_array)
        return layer_real(m, key, layer, REQUIRED, -INFINITY, INFINITY) != 0;
    int period = whole(m, key, 4, 0, SHAPE_MAX_LAYERS);
    return period == 0 || layer % period != 0;
}

static void read_layers(metadata *m, shape *s)
{
    s->layer_count = whole(m, "block_count", REQUIRED, 1, SHAPE_MAX_LAYERS);
    s->kv_heads = whole(m, "attention.head_count_kv", REQUIRED, 1, 64);
    s->window = whole(m, "attention.sliding_window", 0, 0, SHAPE_MAX_CONTEXT);
    whole(m, "attention.key_length", SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE);
    whole(m, "attention.value_length", SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE);
    const gguf_value *leading = find(m->file, "leading_dense_block_count");
    int dense = leading ? whole(m, "leading_dense_block_count", REQUIRED, 0, SHAPE_MAX_LAYERS) : 0;
    for (int l = 0; l < s->layer_count; l++) {
        layer_shape *layer = &s->layers[l];
        char router[48];
        snprintf(router, sizeof router, "blk.%d.ffn_gate_inp.weight", l);
        layer->dense = leading ? l < dense : !gguf_find_tensor(m->file, router);
        layer->sliding = is_sliding(m, s, l);
        layer->heads = (int)layer_real(m, "attention.head_count", l, REQUIRED, s->kv_heads,
                                       s->kv_heads * SHAPE_MAX_GROUP);
        layer_real(m, "attention.head_count_kv", l, REQUIRED, s->kv_heads, s->kv_heads);
        if (layer->heads % s->kv_heads)
            reject(m, "attention.head_count", "is not a multiple of the KV head count");
    }
}

static void read_feed_forward(metadata *m, shape *s)
{
    int dense_layers = 0;
    for (int l = 0; l < s->layer_count; l++)
        dense_layers += s->layers[l].dense;
    if (dense_layers > 0)
        s->dense_width = width(m, "feed_forward_length", REQUIRED);
    if (dense_layers == s->layer_count)
        return;
    s->experts = whole(m, "expert_count", REQUIRED, 1, SHAPE_MAX_EXPERTS);
    s->experts_used = whole(m, "expert_used_count", REQUIRED, 1, min_int(s->experts, 64));
    s->expert_width = width(m, "expert_feed_forward_length", REQUIRED);
    s->shared_width = width(m, "expert_shared_feed_forward_length", s->expert_width);
    s->routed_scale = (float)real(m, "expert_weights_scale", 1, 1e-6, 1e6);
    s->normalize_routing = whole(m, "expert_weights_norm", 1, 0, 1);
    whole(m, "expert_shared_count", 1, 1, 1);
    whole(m, "expert_gating_func", 2, 2, 2); /* sigmoid */
}

static int rotated_dims(metadata *m, const char *key, int usual)
{
    int dims = whole(m, key, usual, 2, SHAPE_HEAD_SIZE);
    if (dims % 2)
        reject(m, key, "is odd");
    if (dims != usual && !m->failed)
        log_warning("%s: laguna.%s is %d, but published models use %d; if answers are poor, get a newer file",
                    m->file->path, key, dims, usual);
    return dims;
}

static void read_yarn(metadata *m, shape *s, yarn_override yarn)
{
    rope_settings *rope = &s->global_rope;
    span type = gguf_string(m->file, "laguna.rope.scaling.type");
    double stored = span_is(type, "none") ? 1 : real(m, "rope.scaling.factor", 1, 1, 4096);
    if (stored != 1 && type.size && !span_is(type, "yarn"))
        reject(m, "rope.scaling.type", "is not yarn");
    rope->factor = yarn.factor > 0 ? yarn.factor : stored;
    rope->original_context =
        yarn.original_context
            ? yarn.original_context
            : whole(m, "rope.scaling.original_context_length",
                    stored == 1 ? (double)s->context : (double)REQUIRED, 1, SHAPE_MAX_CONTEXT);
    rope->beta_fast = real(m, "rope.scaling.yarn_beta_fast", 32, 1e-3, 1e6);
    rope->beta_slow = real(m, "rope.scaling.yarn_beta_slow", 1, 1e-3, 1e6);
    if (yarn.factor > 0 || yarn.original_context)
        s->context = (int)fmin(rope->factor * rope->original_context, SHAPE_MAX_CONTEXT);

    /* Converters store either the finished scale or a multiplier of it, so the scale is always derived. */
    double attention = real(m, "rope.scaling.yarn_attn_factor", 1, -INFINITY, INFINITY);
    if (attention != 1 && fabs(attention - (1 + 0.1 * log(stored))) > 1e-3 && !m->failed)
        log_warning("%s: ignoring its YaRN attention factor of %g, which is neither 1 nor the derived %g",
                    m->file->path, attention, 1 + 0.1 * log(stored));
}

static void read_rope(metadata *m, shape *s, yarn_override yarn)
{
    s->context = min_int(whole(m, "context_length", REQUIRED, 1, 1 << 30), SHAPE_MAX_CONTEXT);
    s->global_rope.dims =
        rotated_dims(m, "rope.dimension_count", s->window ? SHAPE_HEAD_SIZE / 2 : SHAPE_HEAD_SIZE);
    s->global_rope.base = real(m, "rope.freq_base", REQUIRED, 2, 1e12);
    read_yarn(m, s, yarn);
    s->sliding_rope = (rope_settings){.dims = SHAPE_HEAD_SIZE, .base = 10000, .factor = 1};
    if (s->window) {
        s->sliding_rope.dims = rotated_dims(m, "rope.dimension_count_swa", SHAPE_HEAD_SIZE);
        s->sliding_rope.base = real(m, "rope.freq_base_swa", 10000, 2, 1e12);
    }
}

static bool check_architecture(const gguf *file, error *err)
{
    span architecture = gguf_string(file, "general.architecture");
    if (span_is(architecture, "laguna"))
        return true;
    if (architecture.size == 0)
        return fail(err, "%s: not a Laguna model: it names no architecture", file->path);
    return fail(err, "%s: not a Laguna model: its architecture is '%.*s'", file->path,
                SPAN_ARGS(architecture));
}

bool shape_read(shape *s, const gguf *file, yarn_override yarn, error *err)
{
    *s = (shape){0};
    if (!check_architecture(file, err))
        return false;
    metadata m = {file, err, false};
    s->hidden = width(&m, "embedding_length", REQUIRED);
    s->epsilon = (float)real(&m, "attention.layer_norm_rms_epsilon", 1e-6, 1e-12, 1);
    read_layers(&m, s);
    read_feed_forward(&m, s);
    read_rope(&m, s, yarn);
    if (m.failed)
        return false;
    const gguf_tensor *embedding = gguf_find_tensor(file, "token_embd.weight");
    if (!embedding)
        return fail(err, "%s: tensor token_embd.weight is missing", file->path);
    if (embedding->dims[1] < 1 || embedding->dims[1] > 1 << 22)
        return fail(err, "%s: tensor token_embd.weight has an impossible number of rows", file->path);
    s->vocabulary = (int)embedding->dims[1];
    return true;
}

int shape_sliding_layers(const shape *s)
{
    int count = 0;
    for (int l = 0; l < s->layer_count; l++)
        count += s->layers[l].sliding;
    return count;
}

family shape_family(const shape *s, const gguf *file)
{
    error ignored;
    metadata m = {file, &ignored, false};
    /* From the file, since an override may have changed the shape's. */
    double original = real(&m, "rope.scaling.original_context_length", 0, 0, INFINITY);
    if (s->window == 0)
        return s->hidden == 4096 ? FAMILY_M_1 : FAMILY_OTHER;
    if (s->hidden == 2048)
        return original == 4096 ? FAMILY_XS_2 : FAMILY_XS_2_1;
    return s->hidden == 3072 ? FAMILY_S_2_1 : FAMILY_OTHER;
}

const char *family_name(family f)
{
    static const char *const NAMES[] = {"Laguna", "Laguna S 2.1", "Laguna XS 2.1", "Laguna XS.2",
                                        "Laguna M.1"};
    return NAMES[f];
}
