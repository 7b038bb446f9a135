/* recipe.c - the preset gives every matrix a type, the overrides replace some, and the result is checked.
 *
 * A preset falls back where a matrix's rows do not suit its type. An override is the user's own wish, so it
 * is refused instead. */
#include "convert/recipe.h"

#include "base/numbers.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

/* Only matrices are. ffn_gate_inp is the router. */
static bool is_convertible(const gguf_tensor *t)
{
    return t->dims[1] > 1 && t->dims[0] <= INT32_MAX && !span_contains(t->name, "norm") &&
           !span_contains(t->name, "ffn_gate_inp") && span_ends_with(t->name, span_of(".weight"));
}

static bool holds_rows(tensor_type type, const gguf_tensor *t)
{
    return t->dims[0] % (uint64_t)type_find(type)->block_values == 0;
}

/* N for a tensor blk.N.*, of which at most four digits are read; -1 for any other. */
static int layer_of(const gguf_tensor *t)
{
    span prefix = span_of("blk.");
    if (!span_starts_with(t->name, prefix))
        return -1;
    span digits = span_from(t->name, prefix.size);
    int layer = 0;
    for (size_t i = 0; i < min_size(digits.size, 4) && digits.data[i] >= '0' && digits.data[i] <= '9'; i++)
        layer = 10 * layer + digits.data[i] - '0';
    return layer;
}

/* llama.cpp's rule for its _M mixes: the head, and the value and down matrices of the first and last eighths
 * of the layers and of every third layer between. */
static bool deserves_more_bits(const gguf_tensor *t, int layers)
{
    int layer = layer_of(t);
    if (span_contains(t->name, "attn_v.") || span_contains(t->name, "ffn_down"))
        return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
    return span_is(t->name, "output.weight");
}

static tensor_type preset_type(preset p, const gguf_tensor *t, int layers)
{
    bool is_float_attention = span_contains(t->name, ".attn_") && type_is_float(t->type);
    if (p == PRESET_NONE || (p == PRESET_ATTN_Q8 && !is_float_attention))
        return t->type;
    tensor_type type = TYPE_Q8_0;
    if (p == PRESET_Q4_K_M)
        type = deserves_more_bits(t, layers) ? TYPE_Q6_K : TYPE_Q4_K;
    else if (p == PRESET_Q5_K_M)
        type = deserves_more_bits(t, layers) ? TYPE_Q6_K : TYPE_Q5_K;
    if (holds_rows(type, t))
        return type;
    return holds_rows(TYPE_Q8_0, t) ? TYPE_Q8_0 : t->type;
}

static bool apply_override(const type_override *o, const gguf *file, tensor_type *types, error *err)
{
    int cause, matched = 0;
    size_t at;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)o->pattern.data, o->pattern.size, 0, &cause, &at, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool ok = (code && match) || fail(err, "'%.*s' is not a regular expression", SPAN_ARGS(o->pattern));
    for (size_t i = 0; ok && i < file->tensor_count; i++) {
        const gguf_tensor *t = &file->tensors[i];
        if (is_convertible(t) &&
            pcre2_match(code, (PCRE2_SPTR)t->name.data, t->name.size, 0, 0, match, NULL) >= 0) {
            types[i] = o->type;
            matched++;
        }
    }
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return ok && (matched ||
                  fail(err, "'%.*s' matches no matrix in %s; routers, norms and biases are never converted",
                       SPAN_ARGS(o->pattern), file->path));
}

bool recipe_apply(const recipe *r, const gguf *file, tensor_type *types, error *err)
{
    int layers = 0;
    for (size_t i = 0; i < file->tensor_count; i++)
        layers = max_int(layers, layer_of(&file->tensors[i]) + 1);
    for (size_t i = 0; i < file->tensor_count; i++)
        types[i] = is_convertible(&file->tensors[i]) ? preset_type(r->preset, &file->tensors[i], layers)
                                                     : file->tensors[i].type;
    /* Backwards, so that the first that matches has the last word. */
    for (int i = r->override_count - 1; i >= 0; i--)
        if (!apply_override(&r->overrides[i], file, types, err))
            return false;
    for (size_t i = 0; i < file->tensor_count; i++) {
        const gguf_tensor *t = &file->tensors[i];
        if (!holds_rows(types[i], t))
            return fail(err, "%.*s has rows of %d values, which %s cannot hold", SPAN_ARGS(t->name),
                        (int)t->dims[0], type_find(types[i])->name);
        if (types[i] != t->type && !type_is_float(t->type) && !type_is_float(types[i]) &&
            !r->allow_requantizing)
            return fail(err,
                        "%.*s is already %s, and quantizing it again adds a second error; start from a BF16 "
                        "file, or give --allow-requantize",
                        SPAN_ARGS(t->name), type_find(t->type)->name);
    }
    return true;
}

int recipe_file_type(const recipe *r)
{
    switch (r->preset) { /* the numbers are those of enum llama_ftype */
    case PRESET_Q8_0: return 7;
    case PRESET_Q4_K_M: return 15;
    case PRESET_Q5_K_M: return 17;
    default: return -1;
    }
}
