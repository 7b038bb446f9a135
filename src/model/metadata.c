/* metadata.c - looks keys up under their known spellings, and words the complaints. */
#include "model/metadata.h"

#include "base/numbers.h"

#include <stdio.h>

#define MAX_WIDTH (1 << 17)

/* Our name for a key, and then the one that ollama's converter gives it. */
static const char *const ALIASES[][2] = {
    {"rope.freq_base_swa", "rope.swa.freq_base"},
    {"rope.dimension_count_swa", "rope.swa.dimension_count"},
    {"rope.scaling.yarn_beta_fast", "rope.scaling.beta_fast"},
    {"rope.scaling.yarn_beta_slow", "rope.scaling.beta_slow"},
    {"rope.scaling.yarn_attn_factor", "rope.scaling.attn_factor"},
    {"attention.sliding_window_pattern", "attention.layer_types"},
};

static const gguf_value *find_spelling(const metadata *m, const char *key)
{
    char full[96];
    snprintf(full, sizeof full, "%s.%s", m->architecture, key);
    return gguf_find(m->file, full);
}

/* Of two spellings, an array wins: it says more than a scalar. */
const gguf_value *metadata_find(const metadata *m, const char *key)
{
    const gguf_value *v = find_spelling(m, key);
    for (int i = 0; i < COUNT_OF(ALIASES); i++) {
        const gguf_value *alias = strcmp(key, ALIASES[i][0]) == 0 ? find_spelling(m, ALIASES[i][1]) : NULL;
        if (alias && (!v || (alias->is_array && !v->is_array)))
            v = alias;
    }
    return v;
}

void metadata_reject(metadata *m, const char *key, const char *problem)
{
    if (!m->failed)
        error_set(m->err, "%s: %s.%s %s", m->file->path, m->architecture, key, problem);
    m->failed = true;
}

double metadata_of_layer(metadata *m, const char *key, int layer, double absent, double low, double high)
{
    const gguf_value *v = metadata_find(m, key);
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
    metadata_reject(m, key, problem);
    return low;
}

double metadata_real(metadata *m, const char *key, double absent, double low, double high)
{
    return metadata_of_layer(m, key, 0, absent, low, high);
}

int metadata_whole(metadata *m, const char *key, double absent, int low, int high)
{
    return (int)metadata_real(m, key, absent, low, high);
}

int metadata_width(metadata *m, const char *key, double absent)
{
    int value = metadata_whole(m, key, absent, 32, MAX_WIDTH);
    if (value % 32)
        metadata_reject(m, key, "is not a multiple of 32");
    return value;
}
