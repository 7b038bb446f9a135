/* header.c - parsing a header that nothing vouches for. Versions 2 and 3 have this layout, little-endian:
 *
 *     "GGUF", u32 version, u64 number of tensors, u64 number of values
 *     each value:   string key, u32 kind, and one element
 *                   or: string key, u32 GGUF_ARRAY, u32 kind, u64 count, and the elements
 *     each tensor:  string name, u32 rank, u64 dims[rank], u32 type, u64 offset
 *     padding to general.alignment, and then the tensors' data, from which the offsets count
 *
 * A string is a u64 length and that many bytes. Nothing is copied: values and names point into the
 * mapping. */
#include "gguf/header.h"

#include "base/numbers.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

/* Far above any real file's, and low enough that a corrupt count cannot ask for much memory. */
#define MAX_VALUES 65536
#define MAX_TENSORS 65536
/* Where general.alignment is absent. */
#define DEFAULT_ALIGNMENT 32

/* The size of one element, by gguf_kind; 0 for strings and arrays. */
static const uint8_t KIND_BYTES[GGUF_KIND_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

/* Past the end, `cut` is set and reads give zeros. */
typedef struct {
    const uint8_t *at, *end;
    bool cut;
} reader;

/* Takes `count` items of `unit` bytes. NULL if they are not all there. */
static const uint8_t *take(reader *r, uint64_t count, size_t unit)
{
    assert(unit > 0);
    if (r->cut || count > (size_t)(r->end - r->at) / unit) {
        r->cut = true;
        return NULL;
    }
    const uint8_t *start = r->at;
    r->at += count * unit;
    return start;
}

static uint64_t take_integer(reader *r, size_t bytes)
{
    assert(bytes <= sizeof(uint64_t));
    uint64_t value = 0;
    const uint8_t *data = take(r, 1, bytes);
    if (data)
        memcpy(&value, data, bytes);
    return value;
}

static span take_string(reader *r)
{
    uint64_t size = take_integer(r, 8);
    const uint8_t *data = take(r, size, 1);
    return data ? (span){(const char *)data, size} : span_of("");
}

static bool fail_cut(const gguf_shard *shard, error *err)
{
    return fail(err,
                "%s: the header runs past the end of the file; it is corrupt, or the download is incomplete",
                shard->path);
}

static bool parse_value(const gguf_shard *shard, reader *r, gguf_value *v, error *err)
{
    v->key = take_string(r);
    uint64_t kind = take_integer(r, 4);
    v->is_array = kind == GGUF_ARRAY;
    if (v->is_array)
        kind = take_integer(r, 4);
    if (kind >= GGUF_KIND_COUNT || kind == GGUF_ARRAY)
        return fail(err, "%s: corrupt header: key %.*s has value type %" PRIu64, shard->path,
                    SPAN_ARGS(v->key), kind);
    v->kind = (gguf_kind)kind;
    v->count = v->is_array ? take_integer(r, 8) : 1;
    v->data = r->at;
    if (kind != GGUF_STRING)
        take(r, v->count, KIND_BYTES[kind]);
    else
        for (size_t i = 0; i < v->count && !r->cut; i++)
            take_string(r);
    return !r->cut || fail_cut(shard, err);
}

static bool parse_tensor(const gguf_shard *shard, reader *r, gguf_tensor *t, error *err)
{
    t->path = shard->path;
    t->name = take_string(r);
    uint64_t dim_count = take_integer(r, 4);
    if (dim_count > GGUF_MAX_DIMS)
        return fail(err, "%s: corrupt header: tensor %.*s has %" PRIu64 " dimensions", shard->path,
                    SPAN_ARGS(t->name), dim_count);
    for (size_t i = 0; i < GGUF_MAX_DIMS; i++)
        t->dims[i] = i < dim_count ? take_integer(r, 8) : 1;
    uint32_t id = (uint32_t)take_integer(r, 4);
    t->offset = take_integer(r, 8);
    if (r->cut)
        return fail_cut(shard, err);

    const type_info *type = type_find(id);
    if (!type)
        return fail(err,
                    "%s: tensor %.*s has the unknown type %" PRIu32
                    "; the file is corrupt, or made for a fork or a newer llama.cpp",
                    shard->path, SPAN_ARGS(t->name), id);
    t->type = (tensor_type)id;
    /* A row must be whole blocks, and the size must not overflow. */
    bool impossible = t->dims[0] % (uint64_t)type->block_values != 0;
    t->bytes = (size_t)type->block_bytes;
    for (int i = 0; i < GGUF_MAX_DIMS; i++) {
        uint64_t count = i == 0 ? t->dims[0] / (uint64_t)type->block_values : t->dims[i];
        impossible |= __builtin_mul_overflow(t->bytes, count, &t->bytes);
    }
    return !impossible || fail(err, "%s: corrupt header: tensor %.*s has a shape that %s cannot hold",
                               shard->path, SPAN_ARGS(t->name), type->name);
}

static int by_offset(const void *a, const void *b)
{
    size_t left = ((const gguf_tensor *)a)->offset, right = ((const gguf_tensor *)b)->offset;
    return (left > right) - (left < right);
}

/* Sorts the tensors by offset, checks that each has its own place within the file, and sets its `data`. */
static bool place_tensors(gguf_shard *shard, size_t header_size, error *err)
{
    double stated = DEFAULT_ALIGNMENT;
    const gguf_value *v = header_find(shard, "general.alignment");
    if (v && !(gguf_number(v, 0, &stated) && stated >= 8 && stated <= (double)GIB && (size_t)stated % 8 == 0))
        return fail(err, "%s: corrupt header: general.alignment is not a multiple of 8", shard->path);
    size_t alignment = (size_t)stated;
    /* A shard without tensors may end before the padding. */
    size_t start = min_size(round_up(header_size, alignment), shard->size), room = shard->size - start;

    qsort(shard->tensors, shard->tensor_count, sizeof *shard->tensors, by_offset);
    size_t used = 0;
    for (size_t i = 0; i < shard->tensor_count; i++) {
        gguf_tensor *t = &shard->tensors[i];
        /* Subtract: offset + bytes can wrap in a corrupt file. */
        if (t->offset > room || t->bytes > room - t->offset)
            return fail(err, "%s: tensor %.*s ends past the end of the file; is the download complete?",
                        shard->path, SPAN_ARGS(t->name));
        if (t->offset % alignment != 0 || t->offset < used)
            return fail(err, "%s: corrupt header: tensor %.*s is misaligned or overlaps another", shard->path,
                        SPAN_ARGS(t->name));
        used = t->offset + t->bytes;
        t->data = shard->base + start + t->offset;
    }
    return true;
}

/* Names what a failed download commonly leaves in place of the file. */
static bool fail_foreign(const gguf_shard *shard, error *err)
{
    span start = {(const char *)shard->base, min_size(shard->size, 64)};
    if (span_starts_with(start, span_of("version https://git-lfs")))
        return fail(err, "%s: not a GGUF file but a Git LFS pointer; run `git lfs pull`", shard->path);
    if (span_starts_with(span_trim_left(start), span_of("<")))
        return fail(err, "%s: not a GGUF file but a web page; download the file itself", shard->path);
    return fail(err, "%s: not a GGUF file", shard->path);
}

bool header_parse(gguf_shard *shard, error *err)
{
    reader r = {shard->base, shard->base + shard->size, false};
    const uint8_t *magic = take(&r, 4, 1);
    if (!magic || memcmp(magic, "GGUF", 4) != 0)
        return fail_foreign(shard, err);
    uint64_t version = take_integer(&r, 4), tensors = take_integer(&r, 8), values = take_integer(&r, 8);
    if (r.cut)
        return fail_cut(shard, err);
    if (version != 2 && version != 3)
        return fail(err, "%s: GGUF version %" PRIu64 " is not supported; little-endian versions 2 and 3 are",
                    shard->path, version);
    if (tensors > MAX_TENSORS || values > MAX_VALUES)
        return fail(err, "%s: corrupt header: it claims %" PRIu64 " tensors and %" PRIu64 " keys",
                    shard->path, tensors, values);

    shard->values = calloc(values + 1, sizeof *shard->values);
    shard->tensors = calloc(tensors + 1, sizeof *shard->tensors);
    if (!shard->values || !shard->tensors)
        return fail(err, "%s: not enough memory for the header", shard->path);
    for (; shard->value_count < values; shard->value_count++)
        if (!parse_value(shard, &r, &shard->values[shard->value_count], err))
            return false;
    for (; shard->tensor_count < tensors; shard->tensor_count++)
        if (!parse_tensor(shard, &r, &shard->tensors[shard->tensor_count], err))
            return false;
    return place_tensors(shard, (size_t)(r.at - shard->base), err);
}

const gguf_value *header_find(const gguf_shard *shard, const char *key)
{
    for (size_t i = 0; i < shard->value_count; i++)
        if (span_is(shard->values[i].key, key))
            return &shard->values[i];
    return NULL;
}

bool gguf_number(const gguf_value *v, size_t index, double *out)
{
    if (v->kind == GGUF_STRING || index >= v->count)
        return false;
    union {
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        uint64_t u64;
        float f32;
        double f64;
    } element = {.u64 = 0};
    memcpy(&element, v->data + index * KIND_BYTES[v->kind], KIND_BYTES[v->kind]);
    switch (v->kind) {
    case GGUF_I8: *out = element.i8; break;
    case GGUF_I16: *out = element.i16; break;
    case GGUF_I32: *out = element.i32; break;
    case GGUF_I64: *out = (double)element.i64; break;
    case GGUF_F32: *out = element.f32; break;
    case GGUF_F64: *out = element.f64; break;
    default: *out = (double)element.u64;
    }
    return true;
}

span gguf_next_string(const uint8_t **cursor)
{
    uint64_t size;
    memcpy(&size, *cursor, sizeof size);
    span string = {(const char *)*cursor + sizeof size, size};
    *cursor += sizeof size + size;
    return string;
}

size_t header_value_bytes(const gguf_value *v)
{
    const uint8_t *end = v->data;
    for (size_t i = 0; v->kind == GGUF_STRING && i < v->count; i++)
        gguf_next_string(&end);
    return v->kind == GGUF_STRING ? (size_t)(end - v->data) : v->count * KIND_BYTES[v->kind];
}
