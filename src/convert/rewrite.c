/* rewrite.c - the header is written first, since every size follows from the types. Then each piece of a
 * tensor is read in, converted or passed on as it is, written, and released from memory. The output takes its
 * name only once it is on the disk and the source is known not to have changed meanwhile. */
#include "convert/rewrite.h"

#include "base/files.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "convert/encoding.h"
#include "convert/rows.h"
#include "gguf/load.h"
#include "gguf/scale.h"
#include "gguf/writer.h"
#include "kernels/formats.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#define PIECE_BYTES (16 * MIB) /* of the source, or one row if that is more */

typedef struct {
    const rewrite *rewrite;
    new_file out;
    progress shown;
    size_t done; /* bytes of the source */
} writing;

/* *weights is [experts][columns], or NULL if the importance matrix does not cover the tensor. The caller
 * frees it. */
static bool find_importance(const rewrite *r, const gguf_tensor *t, float **weights, error *err)
{
    bool covered = false;
    *weights = calloc(t->dims[0] * t->dims[2] * t->dims[3], sizeof **weights);
    bool ok = (*weights || out_of_memory(err)) && importance_read(r->importance, t, *weights, &covered, err);
    if (!covered) {
        free(*weights);
        *weights = NULL;
    }
    return ok;
}

/* *factors is [experts], or NULL if the tensor has no scale. */
static bool find_factors(const rewrite *r, const gguf_tensor *t, const float **factors, error *err)
{
    const gguf_tensor *scale = gguf_find_scale(r->source, t);
    *factors = NULL;
    return !scale || gguf_read_scale(scale, t, factors, err);
}

written_tensor *rewrite_tensors(const rewrite *r)
{
    const gguf *source = r->source;
    written_tensor *tensors = calloc(source->tensor_count + 1, sizeof *tensors), *next = tensors;
    bool *is_folded = calloc(source->tensor_count + 1, sizeof *is_folded);
    if (!tensors || !is_folded) {
        free(tensors);
        free(is_folded);
        return NULL;
    }
    for (size_t i = 0; i < source->tensor_count; i++) {
        const gguf_tensor *scale = gguf_find_scale(source, &source->tensors[i]);
        if (scale && r->types[i] != source->tensors[i].type)
            is_folded[scale - source->tensors] = true;
    }
    for (const gguf_shard *shard = source->shards; shard < source->shards + source->shard_count; shard++)
        for (const gguf_tensor *t = shard->tensors; t < shard->tensors + shard->tensor_count; t++) {
            size_t index = gguf_tensor_index(source, t->name);
            if (!is_folded[index])
                *next++ = (written_tensor){t, r->types[index]};
        }
    free(is_folded);
    return tensors;
}

bool rewrite_check(const rewrite *r, error *err)
{
    for (size_t i = 0; i < r->source->tensor_count; i++) {
        const gguf_tensor *t = &r->source->tensors[i];
        float *weights;
        const float *factors;
        if (r->types[i] == t->type)
            continue;
        if (!can_decode(t->type))
            return fail(err, "%.*s has the type %s, which is not one for weights", SPAN_ARGS(t->name),
                        type_find(t->type)->name);
        /* ggml's encoder makes no scale for the whole tensor, and without one NVFP4 is very coarse. */
        if (r->types[i] == TYPE_NVFP4)
            return fail(err,
                        "%.*s would get the type NVFP4, which can only be read; convert an NVFP4 "
                        "checkpoint with llama.cpp",
                        SPAN_ARGS(t->name));
        if (!find_factors(r, t, &factors, err) || !find_importance(r, t, &weights, err))
            return false;
        bool possible = encoding_prepare(r->types[i], weights != NULL, err);
        free(weights);
        if (!possible)
            return fail(err, "%.*s would get the type %s, %s", SPAN_ARGS(t->name),
                        type_find(r->types[i])->name, err->message);
    }
    return true;
}

/* It gives the conversion its `out`. Rows that keep their type are written straight from the mapping. */
static bool write_piece(writing *w, conversion c, error *err)
{
    const rewrite *r = w->rewrite;
    span in = {(const char *)c.in, c.rows * type_row_bytes(c.from, (size_t)c.cols)};
    size_t bytes = c.rows * type_row_bytes(c.to, (size_t)c.cols);
    c.out = c.from == c.to ? NULL : malloc(bytes);
    bool ok = (!atomic_load(r->interrupt) || fail(err, "interrupted")) &&
              gguf_fetch(r->source, in, r->threads, err) &&
              (c.from == c.to || ((c.out || out_of_memory(err)) && convert_rows(&c, r->threads, err))) &&
              new_file_write(&w->out, c.out ? c.out : c.in, bytes, err);
    free(c.out);
    gguf_release(r->source, in, false);
    w->done += in.size;
    progress_update(&w->shown, (double)w->done / (double)r->source->tensor_bytes);
    return ok;
}

/* A piece stays within one expert, which has its own importance and scale. */
static bool write_tensor(writing *w, written_tensor planned, error *err)
{
    const gguf_tensor *t = planned.source;
    size_t row_bytes = type_row_bytes(t->type, t->dims[0]);
    size_t rows = t->dims[1]; /* of one expert */
    size_t all_rows = rows * t->dims[2] * t->dims[3];
    size_t bytes = written_bytes(planned);
    float *weights = NULL;
    const float *factors = NULL;
    bool ok = (t->dims[0] <= INT32_MAX || fail(err, "its rows are too long")) &&
              (planned.type == t->type ||
               (find_factors(w->rewrite, t, &factors, err) && find_importance(w->rewrite, t, &weights, err)));
    for (size_t row = 0, count; ok && row_bytes && rows && row < all_rows; row += count) {
        count = min_size(max_size(PIECE_BYTES / row_bytes, 1), rows - row % rows);
        size_t expert = row / rows;
        conversion piece = {.in = t->data + row * row_bytes,
                            .from = t->type,
                            .to = planned.type,
                            .cols = (int)t->dims[0],
                            .rows = count,
                            .importance = weights ? weights + expert * t->dims[0] : NULL,
                            .scale = factors ? factors + expert : NULL};
        ok = write_piece(w, piece, err);
    }
    free(weights);
    return (ok || fail(err, "at %.*s: %s", SPAN_ARGS(t->name), err->message)) &&
           new_file_write(&w->out, (char[WRITTEN_ALIGNMENT]){0}, round_up(bytes, WRITTEN_ALIGNMENT) - bytes,
                          err);
}

static bool write_all(const rewrite *r, const written_tensor *tensors, const char *path, error *err)
{
    buffer header = {0};
    writing w = {r, .shown = progress_start("writing")};
    gguf_write_header(&header, r->source, tensors, r->file_type);
    if (!new_file_open(&w.out, path, 0666, err)) {
        buffer_free(&header);
        return false;
    }
    bool ok = (!header.failed || out_of_memory(err)) && new_file_write(&w.out, header.data, header.size, err);
    buffer_free(&header);
    for (size_t i = 0; ok && tensors[i].source; i++)
        ok = write_tensor(&w, tensors[i], err);
    /* Also after a failure, since a changed source is then the likelier cause to name. */
    ok = gguf_check_unchanged(r->source, err) && ok;
    ok = ok && ((fflush(w.out.stream) == 0 && fsync(fileno(w.out.stream)) == 0) ||
                fail(err, "%s: %s", path, strerror(errno)));
    progress_end(&w.shown);
    return new_file_finish(&w.out, ok, err);
}

bool rewrite_run(const rewrite *r, const written_tensor *tensors, const char *path, error *err)
{
    const gguf *source = r->source;
    if (gguf_is_at(source, path))
        return fail(err, "%s: the output would replace the input", path);
    size_t bytes = 0;
    for (const written_tensor *t = tensors; t->source; t++)
        bytes += written_bytes(*t);
    new_file_remove_abandoned(path);
    file_path copy = path_format("%s", path);
    size_t room = folder_free_bytes(dirname(copy.text));
    return (bytes <= room || fail(err, "%s needs %.1f GiB, and its disk has %.1f GiB free", path,
                                  in_gib(bytes), in_gib(room))) &&
           write_all(r, tensors, path, err);
}
