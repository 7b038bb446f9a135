/* draft.c - binds a DFlash draft model: a few dense window layers, whose past keys and values come from the
 * target's taps.
 *
 * It has no embedding or head, and borrows the target's. Three converters write such files, each with its own
 * names for the encoder's tensors and keys. The thread that opens the engine calls this. */
#include "base/numbers.h"
#include "model/binder.h"
#include "model/metadata.h"

#include <stdio.h>

#define LONGEST_WINDOW 8192
#define USUAL_MASK_TOKEN 12 /* in the published models' vocabulary */

/* One converter's names for the encoder's tensors. */
typedef struct {
    const char *fusion, *fused_norm;
    const char *tap_norm; /* with the tap's number and ".weight" to follow; NULL where they are stacked */
} layout;

/* The layouts of poolside, ik_llama.cpp and Lucebox, in that order. */
static const layout LAYOUTS[] = {
    {"fc.weight", "enc.output_norm.weight", NULL},
    {"dflash_fc.weight", "dflash_hidden_norm.weight", "dflash_aux_hidden_norm."},
    {"dflash.fc.weight", "dflash.hidden_norm.weight", "dflash.aux_hidden_norm."},
};

/* NULL if the file is not a draft model for Laguna. */
static const layout *find_layout(const gguf *file, error *err)
{
    span architecture = gguf_string(file, "general.architecture");
    if (!span_contains(architecture, "dflash")) {
        error_set(err, "%s: not a DFlash draft model: its architecture is '%.*s'", file->path,
                  SPAN_ARGS(architecture));
        return NULL;
    }
    /* DFlash models exist for other families too. poolside's files name theirs, and in the others the
     * attention gate shows it. */
    bool is_laguna = span_is(architecture, "dflash")
                         ? span_is(gguf_string(file, "dflash.decoder_arch"), "laguna")
                         : gguf_find_tensor(file, "blk.0.attn_gate.weight") != NULL;
    for (int i = 0; is_laguna && i < COUNT_OF(LAYOUTS); i++)
        if (gguf_find_tensor(file, LAYOUTS[i].fusion))
            return &LAYOUTS[i];
    error_set(err, "%s: this DFlash model is of another design than Laguna's", file->path);
    return NULL;
}

static void read_shape(metadata *m, shape *s, const shape *target)
{
    int hidden = metadata_width(m, "embedding_length", REQUIRED);
    int kv_heads = metadata_whole(m, "attention.head_count_kv", REQUIRED, 1, SHAPE_MAX_KV_HEADS);
    *s = (shape){.vocabulary = target->vocabulary,
                 .hidden = hidden,
                 .context = SHAPE_MAX_CONTEXT,
                 .kv_heads = kv_heads};
    s->window = metadata_whole(m, "attention.sliding_window", 512, MAX_DRAFT + 1, LONGEST_WINDOW);
    s->dense_width = metadata_width(m, "feed_forward_length", REQUIRED);
    s->epsilon = (float)metadata_real(m, "attention.layer_norm_rms_epsilon", 1e-6, 1e-12, 1);
    s->layer_count = metadata_whole(m, "block_count", REQUIRED, 1, SHAPE_MAX_LAYERS);
    s->sliding_rope = (rope_settings){
        .dims = metadata_whole(m, "rope.dimension_count", SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE, SHAPE_HEAD_SIZE),
        .factor = 1};
    s->sliding_rope.base = metadata_real(m, "rope.freq_base", REQUIRED, 2, 1e12);
    s->global_rope = s->sliding_rope;
    for (int l = 0; l < s->layer_count; l++) {
        int heads = (int)metadata_of_layer(m, "attention.head_count", l, REQUIRED, kv_heads,
                                           kv_heads * SHAPE_MAX_GROUP);
        metadata_of_layer(m, "attention.sliding_window_pattern", l, 1, 1, 1); /* none may be global */
        s->layers[l] = (layer_shape){heads, .sliding = true, .dense = true};
        if (heads % kv_heads)
            metadata_reject(m, "attention.head_count", "is not a multiple of the KV head count");
    }
}

/* poolside numbers a tap by the layer that it goes into, and the others by the layer that it comes out of. */
static void read_encoder(metadata *m, draft_encoder *e, bool poolside, int vocabulary)
{
    const char *key = poolside ? "target_layers" : "dflash.target_layer_ids";
    const gguf_value *listed = metadata_find(m, key);
    int first_number = poolside ? 1 : 0; /* the file's number for the output of layer 0 */
    e->taps = listed ? (int)min_size(listed->count, MAX_TAPS) : 0;
    if (!listed || listed->count == 0 || listed->count > MAX_TAPS)
        metadata_reject(m, key, "is missing, or too long");
    for (int i = 0; i < e->taps; i++)
        e->tapped_layers[i] =
            (int)metadata_of_layer(m, key, i, REQUIRED, first_number, SHAPE_MAX_LAYERS) - first_number;

    /* A block is one known token and then the draft. */
    int block = metadata_whole(m, poolside ? "block_size" : "dflash.block_size", MAX_DRAFT + 1, 2, 1024);
    e->longest = min_int(block - 1, MAX_DRAFT);

    /* The architecture's own key for the mask token wins over the tokenizer's. */
    const gguf_value *mask = gguf_find(m->file, "tokenizer.ggml.mask_token_id");
    double usual_mask = USUAL_MASK_TOKEN;
    if (mask && !(gguf_number(mask, 0, &usual_mask) && usual_mask >= 0 && usual_mask < vocabulary))
        metadata_reject(m, "mask_token_id", "is outside the vocabulary");
    e->mask_token = metadata_whole(m, "dflash.mask_token_id", m->failed ? 0 : usual_mask, 0, vocabulary - 1);
}

static bool check_pairing(const model *m, const model *target, error *err)
{
    const gguf_value *tokens = gguf_find(m->file, "tokenizer.ggml.tokens");
    const shape *theirs = &target->shape;
    /* This is the start of each message below. */
    error_set(err, "%s does not draft for %s", m->file->path, target->file->path);
    if (m->shape.hidden != theirs->hidden)
        return fail(err, "%s: their hidden sizes are %d and %d", err->message, m->shape.hidden,
                    theirs->hidden);
    if (tokens && tokens->count != (size_t)theirs->vocabulary)
        return fail(err, "%s: their vocabularies have %zu and %d tokens", err->message, tokens->count,
                    theirs->vocabulary);
    for (int i = 0; i < m->encoder.taps; i++)
        if (m->encoder.tapped_layers[i] >= theirs->layer_count)
            return fail(err, "%s: it reads layer %d, and that has only %d", err->message,
                        m->encoder.tapped_layers[i], theirs->layer_count);
    return true;
}

static void bind_encoder(binder *b, draft_encoder *e, const layout *names, int hidden)
{
    const float *stacked = names->tap_norm ? NULL : bind_vectors(b, "enc.aux_norm.weight", hidden, e->taps);
    for (int i = 0; i < e->taps && !b->failed; i++) {
        char name[48];
        snprintf(name, sizeof name, "%s%d.weight", names->tap_norm ? names->tap_norm : "", i);
        e->tap_norms[i] = stacked ? stacked + (size_t)i * (size_t)hidden : bind_vector(b, name, hidden);
    }
    e->fusion = bind_matrix(b, names->fusion, e->taps * hidden, hidden);
    e->fused_norm = bind_vector(b, names->fused_norm, hidden);
}

bool model_bind_draft(model *m, const gguf *file, const model *target, error *err)
{
    const layout *names = find_layout(file, err);
    char architecture[40];
    snprintf(architecture, sizeof architecture, "%.*s", SPAN_ARGS(gguf_string(file, "general.architecture")));
    metadata keys = {file, architecture, err};
    memset(m, 0, sizeof *m);
    m->file = file;
    m->target_file = target->file;
    m->embedding = target->embedding;
    m->head = target->head;
    if (!names)
        return false;
    read_shape(&keys, &m->shape, &target->shape);
    bool is_poolsides = names == &LAYOUTS[0];
    read_encoder(&keys, &m->encoder, is_poolsides, m->shape.vocabulary);
    binder b;
    if (keys.failed || !check_pairing(m, target, err) || !binder_open(&b, file, err))
        return false;
    rope_init(&m->sliding_rope, &m->shape.sliding_rope);
    m->global_rope = m->sliding_rope;
    bind_encoder(&b, &m->encoder, names, m->shape.hidden);
    m->output_norm = bind_vector(&b, "output_norm.weight", m->shape.hidden);
    for (int l = 0; l < m->shape.layer_count; l++)
        bind_layer(&b, &m->layers[l], &m->shape, l);
    return binder_close(&b);
}
