/* gguf.h - a GGUF file, or a split set of them, mapped and checked.
 *
 * Every count, length and offset has been checked against the file's size when gguf_open returns. It owns the
 * descriptors and the mappings. Spans and tensor data point into those, and live until gguf_close. Once it is
 * open it is only read, so any thread may look. */
#pragma once

#include "base/error.h"
#include "base/span.h"
#include "gguf/types.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "weights are used in the file's byte order, which is little-endian"
#endif

/* The type of a metadata value, numbered as in the file. */
typedef enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_KIND_COUNT,
} gguf_kind;

/* One key of the metadata. A scalar is held as one element. */
typedef struct {
    span key;
    gguf_kind kind; /* of the elements */
    bool is_array;
    size_t count;
    const uint8_t *data; /* [count], as in the file and so not aligned */
} gguf_value;

#define GGUF_MAX_DIMS 4

typedef struct {
    span name;
    tensor_type type;
    uint64_t dims[GGUF_MAX_DIMS]; /* row length first; unused ones are 1 */
    const uint8_t *data;
    size_t offset, bytes; /* the offset counts from the end of its shard's padded header */
    const char *path;     /* of its shard */
} gguf_tensor;

/* One file of a split set, or the only one. */
typedef struct {
    char *path;
    int descriptor;
    struct watch *watch;
    uint8_t *base; /* [size], the mapping of the whole file */
    size_t size;
    gguf_value *values;   /* [value_count], in the header's order */
    gguf_tensor *tensors; /* [tensor_count], sorted by offset */
    size_t value_count, tensor_count;
} gguf_shard;

typedef struct {
    const char *path; /* of the first shard, which holds the metadata */
    gguf_shard *shards;
    int shard_count;
    gguf_tensor *tensors; /* of all shards, sorted by name */
    size_t tensor_count, tensor_bytes;
} gguf;

/* `path` may name any shard of a split set. */
gguf *gguf_open(const char *path, error *err);
void gguf_close(gguf *g); /* accepts NULL */

/* Fails if a file was written to or cut short since it was opened. Whatever was computed from it since the
 * last check must then be thrown away: reading it does not crash, but gives other bytes. */
bool gguf_check_unchanged(const gguf *g, error *err);

/* Whether `path` leads to one of its shards. */
bool gguf_is_at(const gguf *g, const char *path);

/* Whether the address lies in one of its mappings. */
bool gguf_holds(const gguf *g, const void *address);

/* NULL when absent. */
const gguf_value *gguf_find(const gguf *g, const char *key);
const gguf_tensor *gguf_find_tensor(const gguf *g, const char *name);

/* The index in `g->tensors` of a tensor that must be there. */
size_t gguf_tensor_index(const gguf *g, span name);

/* Element `index` of any integer, float or bool kind. False for text, or past the end. */
bool gguf_number(const gguf_value *v, size_t index, double *out);

/* The text of a scalar string; empty when the key is absent or holds anything else. */
span gguf_string(const gguf *g, const char *key);

/* Steps through a string array: start with *cursor = v->data, and call at most v->count times. */
span gguf_next_string(const uint8_t **cursor);
