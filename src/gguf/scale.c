#include "gguf/scale.h"

#include <inttypes.h>
#include <stdio.h>

const gguf_tensor *gguf_find_scale(const gguf *g, const gguf_tensor *weights)
{
    char name[160];
    span suffix = span_of(".weight");
    if (!span_ends_with(weights->name, suffix))
        return NULL;
    span stem = span_head(weights->name, weights->name.size - suffix.size);
    return snprintf(name, sizeof name, "%.*s.scale", SPAN_ARGS(stem)) < (int)sizeof name
               ? gguf_find_tensor(g, name)
               : NULL;
}

bool gguf_read_scale(const gguf_tensor *scale, const gguf_tensor *weights, const float **factors, error *err)
{
    uint64_t count = weights->dims[2] * weights->dims[3];
    if (scale->type != TYPE_F32 || scale->bytes / sizeof(float) != count)
        return fail(err, "%s: tensor %.*s must be F32, with a length of %" PRIu64, scale->path,
                    SPAN_ARGS(scale->name), count);
    *factors = (const float *)scale->data;
    return true;
}
