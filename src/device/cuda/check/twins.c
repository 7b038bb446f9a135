/* twins.c - what all twins share: reading the card's memory, comparing, and the watcher that waits for each
 * launch and calls its twin. */
#include "device/cuda/check/twins.h"

#include "base/half.h"
#include "base/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void *twin_memory(twins *t, size_t bytes)
{
    void *memory = t->link->failed ? NULL : calloc(max_size(bytes, 1), 1);
    buffer_append(&t->temporaries, &memory, sizeof memory);
    if (memory && !t->temporaries.failed)
        return memory;
    free(memory);
    link_fail(t->link, "not enough memory to check it");
    return NULL;
}

const void *twin_fetch(twins *t, const void *on_card, size_t bytes)
{
    void *copy = twin_memory(t, bytes);
    return copy && (!bytes || ORDER(t->link, MemcpyDtoH, copy, (CUdeviceptr)(uintptr_t)on_card, bytes))
               ? copy
               : NULL;
}

static void forget(twins *t)
{
    void *const *all = (void *const *)t->temporaries.data;
    for (size_t i = 0; i < t->temporaries.size / sizeof *all; i++)
        free(all[i]);
    buffer_free(&t->temporaries);
    t->temporaries = (buffer){0};
}

void twin_require(twins *t, bool holds, const char *what)
{
    if (!holds)
        link_fail(t->link, "%s%s%s gives wrong %s", t->kernel, t->type < 0 ? "" : " with ",
                  t->type < 0 ? "" : type_find((uint32_t)t->type)->name, what);
}

void twin_compare(twins *t, const char *what, const float *got, const float *expected, int count,
                  double tolerance)
{
    float largest = 0;
    for (int i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(expected[i]));
    for (int i = 0; i < count && !t->link->failed; i++)
        if (!(fabsf(got[i] - expected[i]) <= tolerance * largest)) {
            char text[128];
            snprintf(text, sizeof text, "%s (%g for %g)", what, got[i], expected[i]);
            twin_require(t, false, text);
        }
}

/* Value `i` of a chunk. */
static float half_value(const half_chunk *chunk, int i)
{
    return chunk->scales[i / GROUP].scale *
           f16_to_float(chunk->halves[i / GROUP][i / 4 % 2][i / 8 % 4][i % 4]);
}

/* Value `i` of a packed row, before its norm's gain. */
static float packed_value(const void *row, packed_form form, int i)
{
    const byte_chunk *bytes = (const byte_chunk *)row + i / CHUNK;
    const half_chunk *halves = (const half_chunk *)row + (size_t)(i / CHUNK) * (form == FORM_FINE ? 2 : 1);
    if (form == FORM_BYTES)
        return bytes->scales[i % CHUNK / GROUP].scale * (float)bytes->quants[i % CHUNK];
    return half_value(halves, i % CHUNK) + (form == FORM_FINE ? half_value(halves + 1, i % CHUNK) : 0);
}

const float *twin_unpack(twins *t, const packed_rows *p, packed_form form, int count)
{
    int groups = p->width / GROUP;
    size_t row_bytes = packed_row_bytes((int)form, p->width);
    const uint8_t *packed = twin_fetch(t, p->forms[form], (size_t)count * row_bytes);
    const float *squares = FETCH(t, p->squares, p->norm ? count * groups : 0);
    float *out = FLOATS(t, count * p->width);
    for (int row = 0; out && row < count; row++) {
        float total = 0;
        for (int g = 0; p->norm && g < groups; g++)
            total += squares[row * groups + g];
        float factor = p->norm ? 1 / sqrtf(total / (float)p->width + p->epsilon) : 1;
        for (int i = 0; i < p->width; i++)
            out[row * p->width + i] = packed_value(packed + (size_t)row * row_bytes, form, i) * factor;
    }
    return out;
}

void twin_packing(twins *t, const packed_rows *p, const float *expected, int count, const bool *wanted)
{
    for (packed_form form = FORM_BYTES; form < FORMS; form++) {
        const float *got = p->forms[form] ? twin_unpack(t, p, form, count) : NULL;
        for (size_t row = 0; got && row < (size_t)count; row++)
            if (!wanted || wanted[row])
                twin_compare(t, "packed rows", got + row * (size_t)p->width,
                             expected + row * (size_t)p->width, p->width,
                             form == FORM_BYTES ? LOOSE : 2 * TIGHT);
    }
}

static void before(launch_watcher *self, card_link *link)
{
    twins *t = (twins *)self;
    t->link = link;
    forget(t);
    if (t->sample && link_wait(link)) {
        const cuda_stage *g = t->sample->stage;
        t->residual = twin_fetch(t, input_on_card(g, g->at.residual), residual_bytes(g));
    }
}

static void after(launch_watcher *self, card_link *link, kernel_id kernel, const void *arguments)
{
    twins *t = (twins *)self;
    t->kernel = kernel_name(kernel);
    t->type = -1;
    t->launches[kernel]++;
    if (!link_wait(link)) {
        error_set(&link->cause, "%s (in %s)", link->cause.message, t->kernel);
        return;
    }
    switch (kernel) {
    case KERNEL_project_few: twin_project(t, arguments); break;
    case KERNEL_route_few: twin_route(t, arguments); break;
    case KERNEL_expand_few: twin_expand(t, arguments); break;
    case KERNEL_contract_few: twin_contract(t, arguments); break;
    case KERNEL_choose_experts: twin_choose(t, arguments); break;
    case KERNEL_batch_pairs: twin_batch(t, arguments); break;
    case KERNEL_finish_rows: twin_finish(t, arguments); break;
    case KERNEL_publish_rows: twin_publish(t, arguments); break;
    case KERNEL_store_kv: twin_store(t, arguments); break;
    case KERNEL_attend_narrow:
    case KERNEL_attend_wide: twin_attend(t, arguments); break;
    case KERNEL_merge_partitions: twin_merge(t, arguments); break;
    case KERNEL_arrange_weights: break; /* checked through the products that read its tiles */
    default: twin_multiply(t, arguments); break;
    }
}

void twins_start(twins *t)
{
    *t = (twins){{before, after}};
}

void twins_end(twins *t)
{
    forget(t);
    for (int type = 0; type < TYPE_ID_LIMIT; type++)
        free(t->decoded[type]);
}
