/* writer.c - the source's values are copied byte for byte, except for those that the new file makes untrue.
 * Tensors are laid end to end, in the order given. */
#include "gguf/writer.h"

#include "base/numbers.h"
#include "gguf/header.h"

#include <assert.h>

#define FILE_TYPE_KEY "general.file_type"
#define QUANTIZATION_KEY "general.quantization_version"
#define QUANTIZATION_VERSION 2 /* ggml's number for its present layouts of blocks */
#define GGUF_VERSION 3

static void put_32(buffer *out, uint32_t value)
{
    buffer_append(out, &value, sizeof value);
}

static void put_64(buffer *out, uint64_t value)
{
    buffer_append(out, &value, sizeof value);
}

static void put_string(buffer *out, span text)
{
    put_64(out, text.size);
    buffer_add(out, text);
}

static void put_value(buffer *out, const gguf_value *v)
{
    put_string(out, v->key);
    if (v->is_array)
        put_32(out, GGUF_ARRAY);
    put_32(out, v->kind);
    if (v->is_array)
        put_64(out, v->count);
    buffer_append(out, v->data, header_value_bytes(v));
}

static void put_number(buffer *out, const char *key, uint32_t number)
{
    put_value(out, &(gguf_value){span_of(key), GGUF_U32, false, 1, (const uint8_t *)&number});
}

size_t written_bytes(written_tensor t)
{
    const uint64_t *dims = t.source->dims;
    return type_row_bytes(t.type, dims[0]) * dims[1] * dims[2] * dims[3];
}

/* Whether a value of the source's describes only that file's own layout or types. */
static bool is_outdated(const gguf_value *v, int file_type)
{
    return span_starts_with(v->key, span_of("split.")) || span_is(v->key, "general.alignment") ||
           span_is(v->key, QUANTIZATION_KEY) || (file_type >= 0 && span_is(v->key, FILE_TYPE_KEY));
}

void gguf_write_header(buffer *out, const gguf *source, const written_tensor *tensors, int file_type)
{
    assert(out->size == 0);
    buffer values = {0}; /* apart, since their count comes before them */
    uint64_t count = 0, offset = 0, tensor_count = 0;
    while (tensors[tensor_count].source)
        tensor_count++;
    for (const gguf_value *v = source->shards->values;
         v < source->shards->values + source->shards->value_count; v++)
        if (!is_outdated(v, file_type)) {
            put_value(&values, v);
            count++;
        }
    put_number(&values, QUANTIZATION_KEY, QUANTIZATION_VERSION);
    count++;
    if (file_type >= 0) {
        put_number(&values, FILE_TYPE_KEY, (uint32_t)file_type);
        count++;
    }

    buffer_puts(out, "GGUF");
    put_32(out, GGUF_VERSION);
    put_64(out, tensor_count);
    put_64(out, count);
    buffer_add(out, buffer_span(&values));
    out->failed |= values.failed;
    buffer_free(&values);
    for (const written_tensor *t = tensors; t->source; t++) {
        uint32_t rank = GGUF_MAX_DIMS;
        while (rank > 1 && t->source->dims[rank - 1] == 1)
            rank--;
        put_string(out, t->source->name);
        put_32(out, rank);
        buffer_append(out, t->source->dims, rank * sizeof(uint64_t));
        put_32(out, t->type);
        put_64(out, offset);
        offset += round_up(written_bytes(*t), WRITTEN_ALIGNMENT);
    }
    buffer_append(out, (char[WRITTEN_ALIGNMENT]){0}, round_up(out->size, WRITTEN_ALIGNMENT) - out->size);
}
