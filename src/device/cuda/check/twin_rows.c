/* twin_rows.c - twins of the kernels that route rows, add to the residual, and hand rows to the host. */
#include "device/cuda/check/twins.h"

#include <math.h>

/* Scores closer than this may come out in either order. */
#define TIE 1e-5f

/* One row's `chosen`, [used], against its `scores` and the `bias`, [experts]. It does not choose again, since
 * a near tie could go either way. It requires that no expert left out beats the weakest that was taken. */
static void check_choices(twins *t, const choose_args *a, const card_choice *chosen, const float *scores,
                          const float *bias)
{
    const card_routing *r = &a->routing;
    float got[MOST_EXPERTS], expected[MOST_EXPERTS], sum = 0, weakest = INFINITY;
    bool taken[MOST_EXPERTS] = {0};
    for (int i = 0; i < r->used; i++) {
        int e = chosen[i].expert;
        twin_require(t, e >= 0 && e < r->experts && !taken[e], "choices of experts");
        if (t->link->failed)
            return;
        taken[e] = true;
        sum += scores[e];
        weakest = fminf(weakest, scores[e] + bias[e]);
    }
    for (int e = 0; e < r->experts; e++)
        twin_require(t, taken[e] || scores[e] + bias[e] <= weakest + TIE, "choices of experts");
    for (int i = 0; i < r->used; i++) {
        got[i] = chosen[i].weight;
        expected[i] = scores[chosen[i].expert] * a->scale / (a->normalize ? fmaxf(sum, a->least_sum) : 1);
    }
    twin_compare(t, "routing weights", got, expected, r->used, TIGHT);
}

void twin_choose(twins *t, const choose_args *a)
{
    const card_routing *r = &a->routing;
    const float *parts = FETCH(t, a->scores, a->rows * a->parts * r->experts),
                *bias = FETCH(t, a->bias, r->experts);
    const card_choice *choices = FETCH(t, r->choices, a->rows * r->used);
    for (int row = 0; row < a->rows && !t->link->failed; row++) {
        float scores[MOST_EXPERTS] = {0};
        for (int i = 0; i < a->parts * r->experts; i++)
            scores[i % r->experts] += parts[row * a->parts * r->experts + i];
        for (int e = 0; e < r->experts; e++)
            scores[e] = 1 / (1 + expf(-scores[e]));
        check_choices(t, a, choices + (ptrdiff_t)row * r->used, scores, bias);
    }
}

/* Any order will do, as long as each pair is in just one batch, and that batch is of its expert. */
void twin_batch(twins *t, const choose_args *a)
{
    const card_routing *r = &a->routing;
    int count = a->rows * r->used, seen = 0;
    const int *batch_count = FETCH(t, r->batch_count, 1), *pairs = FETCH(t, r->pairs, count);
    const card_choice *choices = FETCH(t, r->choices, count);
    bool right = !t->link->failed && *batch_count > 0 &&
                 *batch_count <= cuda_most_batches(&t->sample->model.shape, a->rows, a->batch_rows);
    const expert_batch *batches = FETCH(t, r->batches, right ? *batch_count : 0);
    bool *placed = twin_memory(t, (size_t)count * sizeof *placed);
    for (int b = 0; right && placed && b < *batch_count; b++) {
        expert_batch batch = batches[b];
        right = batch.first >= 0 && batch.count <= a->batch_rows && batch.first <= count - batch.count;
        for (int i = batch.first; right && i < batch.first + batch.count; i++, seen++) {
            right = pairs[i] >= 0 && pairs[i] < count && !placed[pairs[i]] &&
                    choices[pairs[i]].expert == batch.expert;
            if (right)
                placed[pairs[i]] = true;
        }
    }
    twin_require(t, right && seen == count, "batches");
}

/* The rows of `residual` after the norm of `p`. */
static const float *normed(twins *t, const packed_rows *p, const float *residual)
{
    const float *norm = FETCH(t, p->norm, p->width);
    float *out = FLOATS(t, twin_rows(t) * p->width);
    for (int row = 0; out && row < twin_rows(t); row++) {
        float squares = 0;
        for (int i = row * p->width; i < (row + 1) * p->width; i++)
            squares += residual[i] * residual[i];
        for (int i = 0; i < p->width; i++)
            out[row * p->width + i] =
                residual[row * p->width + i] * norm[i] / sqrtf(squares / (float)p->width + p->epsilon);
    }
    return out;
}

/* Adds the results of the pairs that the card has computed to their rows of `sums`, [rows][width]. */
static void add_routed(twins *t, const finish_args *a, float *sums)
{
    int width = a->next.width, pairs = twin_rows(t) * a->used;
    const float *routed = FETCH(t, a->routed, pairs * width);
    const card_choice *choices = FETCH(t, a->choices, pairs);
    const uint8_t *const *homes = FETCH(t, a->homes, t->sample->sizes.experts);
    for (int i = 0; homes && i < pairs * width; i++) {
        int expert = choices[i / width].expert;
        if (homes[expert] || a->streamed[expert / 32] >> expert % 32 & 1)
            sums[i / width / a->used * width + i % width] += routed[i];
    }
}

void twin_finish(twins *t, const finish_args *a)
{
    int width = a->next.width, count = twin_rows(t) * width;
    const float *common = FETCH(t, a->common, count * a->common_parts), *got = FETCH(t, a->residual, count);
    float *expected = FLOATS(t, count);
    if (!expected)
        return;
    for (int i = 0; i < count; i++)
        expected[i] = t->residual[i] + (a->host ? a->host[i] : 0);
    for (int i = 0; i < count * a->common_parts; i++)
        expected[i / width / a->common_parts * width + i % width] += common[i];
    if (a->routed)
        add_routed(t, a, expected);
    twin_compare(t, "sums", got, expected, count, TIGHT / 10);
    twin_packing(t, &a->next, normed(t, &a->next, got), twin_rows(t), NULL);
}

void twin_publish(twins *t, const publish_args *a)
{
    int pairs = twin_rows(t) * a->used;
    const card_choice *choices = FETCH(t, a->choices, pairs);
    const float *expected = normed(t, &a->in, t->residual);
    if (!expected)
        return;
    twin_compare(t, "rows", a->normed_out, expected, twin_rows(t) * a->in.width, TIGHT);
    for (int i = 0; i < pairs; i++)
        twin_require(
            t, choices[i].expert == a->choices_out[i].expert && choices[i].weight == a->choices_out[i].weight,
            "choices");
}
