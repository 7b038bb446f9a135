#include "engine/load_quantization.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/virtual_memory.h"
#include "convert/rows.h"
#include "gguf/load.h"

#include <sys/mman.h>

typedef struct {
    matrix source;  /* as it is in the file */
    matrix *target; /* the model's */
    int layer;
    size_t offset; /* in `memory`, a whole number of cache lines */
} converted_matrix;

bool load_quantization_plan(load_quantization *n, model *m, error *err)
{
    for (int l = 0; l < m->shape.layer_count; l++) {
        layer_weights *w = &m->layers[l];
        matrix *all[] = {&w->query, &w->key, &w->value, &w->gate, &w->output};
        for (int i = 0; i < COUNT_OF(all); i++) {
            if (!type_is_float(all[i]->type))
                continue;
            size_t bytes = (size_t)all[i]->rows * type_row_bytes(TYPE_Q8_0, (size_t)all[i]->cols);
            buffer_append(&n->matrices, &(converted_matrix){*all[i], all[i], l, n->bytes},
                          sizeof(converted_matrix));
            n->bytes += round_up(bytes, 64);
            n->saved += matrix_bytes(all[i]) - bytes;
        }
    }
    n->memory = virtual_reserve(n->bytes);
    if (!n->memory || n->matrices.failed)
        return fail(err, "not enough memory to convert the attention weights");
    for (int i = 0; i < BUFFER_COUNT(&n->matrices, converted_matrix); i++) {
        const converted_matrix *one = &BUFFER_ITEMS(&n->matrices, converted_matrix)[i];
        *one->target = (matrix){n->memory + one->offset, TYPE_Q8_0, one->source.rows, one->source.cols,
                                type_row_bytes(TYPE_Q8_0, (size_t)one->source.cols)};
    }
    m->is_quantized_at_load = n->bytes > 0;
    return true;
}

bool load_quantization_run(const load_quantization *n, const gguf *file, pool *threads, error *err)
{
    progress shown = progress_start("converting attention");
    bool ok = n->bytes == 0 || virtual_commit(n->memory, n->bytes, true) ||
              fail(err, "not enough memory to convert the attention weights");
    for (int i = 0; ok && i < BUFFER_COUNT(&n->matrices, converted_matrix); i++) {
        const converted_matrix *one = &BUFFER_ITEMS(&n->matrices, converted_matrix)[i];
        span source = {(const char *)one->source.data, matrix_bytes(&one->source)};
        conversion c = {one->source.data, n->memory + one->offset, one->source.type,
                        TYPE_Q8_0,        one->source.cols,        (size_t)one->source.rows};
        ok = gguf_fetch(file, source, threads, err) &&
             (convert_rows(&c, threads, err) ||
              fail(err, "%s: the attention of layer %d: %s", file->path, one->layer, err->message));
        gguf_release(file, source, false);
        progress_update(&shown, (double)one->offset / (double)n->bytes);
    }
    progress_end(&shown);
    return ok;
}

void load_quantization_release_from(const load_quantization *n, int layer)
{
    for (int i = 0; i < BUFFER_COUNT(&n->matrices, converted_matrix); i++)
        if (BUFFER_ITEMS(&n->matrices, converted_matrix)[i].layer >= layer) {
            /* Rounded up, since the huge page in which this matrix starts can hold an earlier layer too. */
            size_t start = round_up(BUFFER_ITEMS(&n->matrices, converted_matrix)[i].offset, HUGE_PAGE);
            madvise(n->memory + start, round_up(n->bytes, HUGE_PAGE) - start, MADV_DONTNEED);
            return;
        }
}

void load_quantization_free(load_quantization *n)
{
    virtual_free(n->memory, n->bytes);
    buffer_free(&n->matrices);
}
