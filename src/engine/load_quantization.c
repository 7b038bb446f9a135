#include "engine/load_quantization.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/virtual_memory.h"
#include "convert/rows.h"
#include "gguf/load.h"

#include <sys/mman.h>

typedef struct {
    matrix source, *target;
    int layer;
    size_t offset;
} job;

bool load_quantization_plan(load_quantization *n, model *m, error *err)
{
    for (int l = 0; l < m->shape.layer_count; l++) {
        layer_weights *w = &m->layers[l];
        matrix *all[] = {&w->query, &w->key, &w->value, &w->gate, &w->output};
        for (int i = 0; i < COUNT_OF(all); i++) {
            if (!type_is_float(all[i]->type))
                continue;
            size_t bytes = (size_t)all[i]->rows * type_row_bytes(TYPE_Q8_0, (size_t)all[i]->cols);
            buffer_append(&n->jobs, &(job){*all[i], all[i], l, n->bytes}, sizeof(job));
            n->bytes += round_up(bytes, 64);
            n->saved += matrix_bytes(all[i]) - bytes;
        }
    }
    n->memory = virtual_reserve(n->bytes);
    if (!n->memory || n->jobs.failed)
        return fail(err, "not enough memory to convert the attention weights");
    for (int i = 0; i < BUFFER_COUNT(&n->jobs, job); i++) {
        const job *j = &BUFFER_ITEMS(&n->jobs, job)[i];
        *j->target = (matrix){n->memory + j->offset, TYPE_Q8_0, j->source.rows, j->source.cols,
                              type_row_bytes(TYPE_Q8_0, (size_t)j->source.cols)};
    }
    m->is_quantized_at_load = n->bytes > 0;
    return true;
}

bool load_quantization_run(const load_quantization *n, const gguf *file, pool *threads, error *err)
{
    progress shown = progress_start("converting attention");
    bool ok = n->bytes == 0 || virtual_commit(n->memory, n->bytes, true) ||
              fail(err, "not enough memory to convert the attention weights");
    for (int i = 0; ok && i < BUFFER_COUNT(&n->jobs, job); i++) {
        const job *j = &BUFFER_ITEMS(&n->jobs, job)[i];
        span source = {(const char *)j->source.data, matrix_bytes(&j->source)};
        conversion c = {j->source.data, n->memory + j->offset, j->source.type,
                        TYPE_Q8_0,      j->source.cols,        (size_t)j->source.rows};
        ok = gguf_fetch(file, source, threads, err) &&
             (convert_rows(&c, threads, err) ||
              fail(err, "%s: the attention of layer %d: %s", file->path, j->layer, err->message));
        gguf_release(file, source, false);
        progress_update(&shown, (double)j->offset / (double)n->bytes);
    }
    progress_end(&shown);
    return ok;
}

void load_quantization_release_from(const load_quantization *n, int layer)
{
    for (int i = 0; i < BUFFER_COUNT(&n->jobs, job); i++)
        if (BUFFER_ITEMS(&n->jobs, job)[i].layer >= layer) {
            size_t start = round_up(BUFFER_ITEMS(&n->jobs, job)[i].offset, HUGE_PAGE);
            madvise(n->memory + start, round_up(n->bytes, HUGE_PAGE) - start, MADV_DONTNEED);
            return;
        }
}

void load_quantization_free(load_quantization *n)
{
    virtual_free(n->memory, n->bytes);
    buffer_free(&n->jobs);
}
