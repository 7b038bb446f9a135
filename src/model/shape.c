/* shape.c - reads a shape from the keys under `laguna.`.
 *
 * Each read gives the value for an absent key, and then the least and the greatest that are allowed. A read
 * whose result is dropped only checks that the file asks for nothing that the forward pass lacks. */
#include "model/shape.h"

#include "base/log.h"
#include "base/numbers.h"
#include "model/metadata.h"

#include <math.h>
#include <stdio.h>

#define MAX_EXPERTS_USED 64
#define MAX_VOCABULARY (1 << 22)
#define GATING_SIGMOID 2 /* llama.cpp's number for it */

/* The pattern is either a flag for each layer, or a period whose first layer is global. Most files have
 * neither, and then every fourth layer is global. A period of 0 makes none global. */
static bool is_sliding(metadata *m, const shape *s, int layer)
{
    const char *key = "attention.sliding_window_pattern";
    const gguf_value *pattern = metadata_find(m, key);
    if (s->window == 0)
        return false;
    if (pattern && pattern->is_array)
        return metadata_of_layer(m, key, layer, REQUIRED, -INFINITY, INFINITY) != 0;
    int period = metadata_whole(m, key, 4, 0, SHAPE_MAX_LAYERS);
    return period == 0 || layer % period != 0;
}

static void read_layers(metadata *m, shape *s)
{
    s->layer_count = metadata_whole(m, "block_count", REQUIRED, 1, SHAPE_MAX_LAYERS);
    s->kv_heads = metadata_whole(m, "attention.head_count_kv", REQUIRED, 1, SHAPE_MAX_KV_HEADS);
    s->window = metadata_whole(m, "attention.sliding_window", 0, 0, SHAPE_MAX_CONTEXT);
    metadata_whole(m, "attention.key_length", SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE);
    metadata_whole(m, "attention.value_length", SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE);
    const gguf_value *leading = metadata_find(m, "leading_dense_block_count");
    int dense = leading ? metadata_whole(m, "leading_dense_block_count", REQUIRED, 0, SHAPE_MAX_LAYERS) : 0;
    for (int l = 0; l < s->layer_count; l++) {
        layer_shape *layer = &s->layers[l];
        char router[48];
        snprintf(router, sizeof router, "blk.%d.ffn_gate_inp.weight", l);
        /* Where the file does not count its dense layers, they are those with no router. */
        layer->dense = leading ? l < dense : !gguf_find_tensor(m->file, router);
        layer->sliding = is_sliding(m, s, l);
        layer->heads = (int)metadata_of_layer(m, "attention.head_count", l, REQUIRED, s->kv_heads,
                                              s->kv_heads * SHAPE_MAX_GROUP);
        metadata_of_layer(m, "attention.head_count_kv", l, REQUIRED, s->kv_heads, s->kv_heads);
        if (layer->heads % s->kv_heads)
            metadata_reject(m, "attention.head_count", "is not a multiple of the KV head count");
    }
}

static void read_feed_forward(metadata *m, shape *s)
{
    int dense_layers = 0;
    for (int l = 0; l < s->layer_count; l++)
        dense_layers += s->layers[l].dense;
    if (dense_layers > 0)
        s->dense_width = metadata_width(m, "feed_forward_length", REQUIRED);
    if (dense_layers == s->layer_count)
        return;
    s->experts = metadata_whole(m, "expert_count", REQUIRED, 1, SHAPE_MAX_EXPERTS);
    s->experts_used =
        metadata_whole(m, "expert_used_count", REQUIRED, 1, min_int(s->experts, MAX_EXPERTS_USED));
    s->expert_width = metadata_width(m, "expert_feed_forward_length", REQUIRED);
    s->shared_width = metadata_width(m, "expert_shared_feed_forward_length", s->expert_width);
    s->routed_scale = (float)metadata_real(m, "expert_weights_scale", 1, 1e-6, 1e6);
    s->normalize_routing = metadata_whole(m, "expert_weights_norm", 1, 0, 1);
    metadata_whole(m, "expert_shared_count", 1, 1, 1);
    metadata_whole(m, "expert_gating_func", GATING_SIGMOID, GATING_SIGMOID, GATING_SIGMOID);
}

/* How many of a head's values RoPE turns. An unusual number is obeyed, with a warning. */
static int rotated_dims(metadata *m, const char *key, int usual)
{
    int dims = metadata_whole(m, key, usual, 2, SHAPE_HEAD_SIZE);
    if (dims % 2)
        metadata_reject(m, key, "is odd");
    if (dims != usual && !m->failed)
        log_warning("%s: laguna.%s is %d, but published models use %d; if answers are poor, get a newer file",
                    m->file->path, key, dims, usual);
    return dims;
}

/* YaRN applies only to global layers. An override also sets the context, to what the stretched
 * RoPE reaches. */
static void read_yarn(metadata *m, shape *s, yarn_override yarn)
{
    rope_settings *rope = &s->global_rope;
    span type = gguf_string(m->file, "laguna.rope.scaling.type");
    double stored = span_is(type, "none") ? 1 : metadata_real(m, "rope.scaling.factor", 1, 1, 4096);
    if (stored != 1 && type.size && !span_is(type, "yarn"))
        metadata_reject(m, "rope.scaling.type", "is not yarn");
    rope->factor = yarn.factor > 0 ? yarn.factor : stored;
    rope->original_context = yarn.original_context;
    if (!yarn.original_context) {
        /* A file that is not stretched need not give it, since it is then the file's whole context. */
        double absent = stored == 1 ? (double)s->context : (double)REQUIRED;
        rope->original_context =
            metadata_whole(m, "rope.scaling.original_context_length", absent, 1, SHAPE_MAX_CONTEXT);
    }
    rope->beta_fast = metadata_real(m, "rope.scaling.yarn_beta_fast", 32, 1e-3, 1e6);
    rope->beta_slow = metadata_real(m, "rope.scaling.yarn_beta_slow", 1, 1e-3, 1e6);
    if (yarn.factor > 0 || yarn.original_context)
        s->context = (int)fmin(rope->factor * rope->original_context, SHAPE_MAX_CONTEXT);

    /* Converters store either the finished scale or a multiplier of it, so the scale is always derived. */
    double attention = metadata_real(m, "rope.scaling.yarn_attn_factor", 1, -INFINITY, INFINITY);
    if (attention != 1 && fabs(attention - (1 + 0.1 * log(stored))) > 1e-3 && !m->failed)
        log_warning("%s: ignoring its YaRN attention factor of %g, which is neither 1 nor the derived %g",
                    m->file->path, attention, 1 + 0.1 * log(stored));
}

static void read_rope(metadata *m, shape *s, yarn_override yarn)
{
    s->context = min_int(metadata_whole(m, "context_length", REQUIRED, 1, 1 << 30), SHAPE_MAX_CONTEXT);
    s->global_rope.dims =
        rotated_dims(m, "rope.dimension_count", s->window ? SHAPE_HEAD_SIZE / 2 : SHAPE_HEAD_SIZE);
    s->global_rope.base = metadata_real(m, "rope.freq_base", REQUIRED, 2, 1e12);
    read_yarn(m, s, yarn);
    s->sliding_rope = (rope_settings){.dims = SHAPE_HEAD_SIZE, .base = 10000, .factor = 1};
    if (s->window) {
        s->sliding_rope.dims = rotated_dims(m, "rope.dimension_count_swa", SHAPE_HEAD_SIZE);
        s->sliding_rope.base = metadata_real(m, "rope.freq_base_swa", 10000, 2, 1e12);
    }
}

static bool check_architecture(const gguf *file, error *err)
{
    span architecture = gguf_string(file, "general.architecture");
    if (span_is(architecture, "laguna"))
        return true;
    if (span_contains(architecture, "dflash"))
        return fail(err,
                    "%s: this is a draft model; give it with -md, and the model that it drafts for with -m",
                    file->path);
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
    metadata m = {file, "laguna", err};
    s->hidden = metadata_width(&m, "embedding_length", REQUIRED);
    s->epsilon = (float)metadata_real(&m, "attention.layer_norm_rms_epsilon", 1e-6, 1e-12, 1);
    read_layers(&m, s);
    read_feed_forward(&m, s);
    read_rope(&m, s, yarn);
    if (m.failed)
        return false;
    /* The vocabulary is as large as the embedding, whatever the metadata says. */
    const gguf_tensor *embedding = gguf_find_tensor(file, "token_embd.weight");
    if (!embedding)
        return fail(err, "%s: tensor token_embd.weight is missing", file->path);
    if (embedding->dims[1] < 1 || embedding->dims[1] > MAX_VOCABULARY)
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
    metadata m = {file, "laguna", &ignored};
    /* XS.2 and XS 2.1 have the same sizes, and differ in their original context. That is read from the file,
     * since an override may have changed the shape's. */
    double original = metadata_real(&m, "rope.scaling.original_context_length", 0, 0, INFINITY);
    if (s->window == 0)
        return s->hidden == 4096 ? FAMILY_M_1 : FAMILY_OTHER;
    if (s->hidden == 2048)
        return original == 4096 ? FAMILY_XS_2 : FAMILY_XS_2_1;
    return s->hidden == 3072 ? FAMILY_S_2_1 : FAMILY_OTHER;
}

const char *family_name(family f)
{
    static const char *const NAMES[] = {
        [FAMILY_OTHER] = "Laguna",     [FAMILY_S_2_1] = "Laguna S 2.1", [FAMILY_XS_2_1] = "Laguna XS 2.1",
        [FAMILY_XS_2] = "Laguna XS.2", [FAMILY_M_1] = "Laguna M.1",
    };
    return NAMES[f];
}
