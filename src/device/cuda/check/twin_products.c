/* twin_products.c - twins of the kernels that multiply by weights: plain dot products of the decoded weights
 * with the unpacked rows that the kernel read. */
#include "base/numbers.h"
#include "device/cuda/check/twins.h"
#include "kernels/formats.h"

#include <math.h>
#include <stdlib.h>

/* The matrix in RAM that `m` came from. A routed one has no address to look up. But a sample's layers of one
 * type have the same experts, so its type and its offset tell which it is. */
static const matrix *source_of(const sample *s, const card_matrix *m)
{
    if (m->data) {
        const matrix_upload *upload = (const matrix_upload *)s->stage->uploads.data;
        while (upload->home != m->data)
            upload++;
        return &upload->source;
    }
    int layer = 0;
    while (s->stage->layers[layer].networks[ROUTED][GATE].type != m->type)
        layer++;
    assert(layer < s->model.shape.layer_count);
    const feed_forward *stack = &s->model.layers[layer].experts;
    if (m->offset == 0)
        return &stack->gate;
    return m->offset == s->stage->layers[layer].networks[ROUTED][UP].offset ? &stack->up : &stack->down;
}

/* The matrix as floats, [experts][rows][cols] for a routed one. NULL, with the link
 * failed, without memory. */
static const float *weights_of(twins *t, const card_matrix *m)
{
    const sample *s = t->sample;
    tensor_type type = (tensor_type)m->type;
    const type_info *info = type_find(type);
    size_t values = s->block_count[type] * (size_t)max_int(info->block_values, GROUP);
    if (!t->decoded[type]) {
        t->decoded[type] = malloc(values * sizeof(float));
        if (!t->decoded[type]) {
            link_fail(t->link, "not enough memory to check it");
            return NULL;
        }
        decode_row(t->decoded[type], type, s->blocks[type], (int)values);
    }
    ptrdiff_t blocks_before = (source_of(s, m)->data - s->blocks[type]) / info->block_bytes;
    return t->decoded[type] + blocks_before * info->block_values;
}

/* It keeps eight sums, so that the compiler can use vectors. `count` is a multiple of 8. */
static float dot(const float *a, const float *b, int count)
{
    float sums[8] = {0}, total = 0;
    for (int i = 0; i < count; i += 8)
        for (int k = 0; k < 8; k++)
            sums[k] += a[i + k] * b[i + k];
    for (int k = 0; k < 8; k++)
        total += sums[k];
    return total;
}

/* What a product has a row of results for: the rows of a step, or its pairs. */
typedef struct {
    int count;
    int per_input;              /* how many of them share a row of the input */
    const card_choice *choices; /* [count] for pairs; NULL for rows */
    const bool *wanted;         /* [count]: which the kernel computes; NULL for all */
} items;

static items rows_of_step(const twins *t)
{
    return (items){twin_rows(t), 1};
}

/* Only the pairs whose experts have a home are wanted. */
static items pairs_of_step(twins *t, const card_routing *r, bool in_by_pair)
{
    int count = twin_rows(t) * r->used;
    const card_choice *choices = FETCH(t, r->choices, count);
    const uint8_t *const *homes = FETCH(t, r->homes, r->experts);
    bool *wanted = twin_memory(t, (size_t)count * sizeof *wanted);
    for (int i = 0; wanted && i < count; i++)
        wanted[i] = homes[choices[i].expert] != NULL;
    return (items){count, in_by_pair ? 1 : r->used, choices, wanted};
}

/* The expected results, [items][the matrix's rows], with zeros for items that are not wanted. NULL if
 * the link has failed. */
static float *product(twins *t, const card_matrix *m, const packed_rows *in, items of)
{
    const float *weights = weights_of(t, m),
                *x = twin_unpack(t, in, form_for(m->type), of.count / of.per_input);
    float *out = FLOATS(t, of.count * m->rows);
    size_t cols = (size_t)m->cols;
    t->type = m->type;
    const float *scale = source_of(t->sample, m)->scale;
    for (int i = 0; out && i < of.count; i++) {
        int expert = of.choices ? of.choices[i].expert : 0;
        for (int row = 0; (!of.wanted || of.wanted[i]) && row < m->rows; row++)
            out[i * m->rows + row] = dot(weights + (size_t)(expert * m->rows + row) * cols,
                                         x + (size_t)(i / of.per_input) * cols, m->cols) *
                                     (scale ? scale[expert] : 1);
    }
    return out;
}

/* `on_card` is [items][parts][width], and `expected` [items][width]. The tolerance is relative, and a short
 * row can be small by chance, so all rows are compared together. */
static void compare_sums(twins *t, const float *on_card, const float *expected, items of, int parts,
                         int width)
{
    const float *got = FETCH(t, on_card, of.count * parts * width);
    float *sums = FLOATS(t, of.count * width);
    for (int i = 0; sums && i < of.count * parts * width; i++)
        if (!of.wanted || of.wanted[i / width / parts])
            sums[i / width / parts * width + i % width] += got[i];
    if (sums)
        twin_compare(t, "products", sums, expected, of.count * width, TIGHT);
}

static void compare_product(twins *t, const card_matrix *m, const packed_rows *in, items of,
                            const float *on_card, int parts)
{
    compare_sums(t, on_card, product(t, m, in, of), of, parts, m->rows);
}

/* `gates` and `ups` are [items][width], and `ups` is overwritten. */
static void compare_swiglu(twins *t, const packed_rows *hidden, const float *gates, float *ups, items of)
{
    if (t->link->failed)
        return;
    for (int i = 0; i < of.count * hidden->width; i++)
        ups[i] *= gates[i] / (1 + expf(-gates[i])) * (of.choices ? of.choices[i / hidden->width].weight : 1);
    twin_packing(t, hidden, ups, of.count, of.wanted);
}

void twin_project(twins *t, const project_args *a)
{
    const int *picked = FETCH(t, a->picked, a->picked ? a->rows : 0);
    for (int i = 0; i < COUNT_OF(a->matrices) && a->matrices[i].rows; i++) {
        int width = a->matrices[i].rows;
        const float *all = product(t, &a->matrices[i], &a->in, rows_of_step(t));
        float *expected = FLOATS(t, a->rows * width);
        for (int k = 0; expected && k < a->rows * width; k++)
            expected[k] = all[(a->picked ? picked[k / width] : k / width) * width + k % width];
        compare_sums(t, a->outputs[i], expected, (items){a->rows, 1}, 1, width);
    }
}

void twin_route(twins *t, const route_args *a)
{
    compare_product(t, &a->router, &a->in, rows_of_step(t), a->choose.scores, a->choose.parts);
    twin_choose(t, &a->choose);
    twin_batch(t, &a->choose);
}

void twin_expand(twins *t, const expand_args *a)
{
    for (int which = COMMON; which <= ROUTED; which++) {
        items of = which == COMMON ? rows_of_step(t) : pairs_of_step(t, &a->routing, false);
        const float *gates = product(t, &a->gate[which], &a->in, of);
        compare_swiglu(t, &a->hidden[which], gates, product(t, &a->up[which], &a->in, of), of);
    }
}

void twin_contract(twins *t, const contract_args *a)
{
    const finish_args *f = &a->finish;
    compare_product(t, &a->down[COMMON], &a->hidden[COMMON], rows_of_step(t), f->common, f->common_parts);
    if (f->routed)
        compare_product(t, &a->down[ROUTED], &a->hidden[ROUTED], pairs_of_step(t, &a->routing, true),
                        f->routed, 1);
    if (a->arrivals)
        twin_finish(t, f);
}

void twin_multiply(twins *t, const multiply_args *a)
{
    items of = a->weights.data ? rows_of_step(t) : pairs_of_step(t, &a->routing, a->in_by_pair);
    if (!a->hidden.width) {
        compare_product(t, &a->weights, &a->in, of, a->out, 1);
        return;
    }
    const float *gates = FETCH(t, a->out, of.count * a->weights.rows);
    compare_swiglu(t, &a->hidden, gates, product(t, &a->weights, &a->in, of), of);
}
