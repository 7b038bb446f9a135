/* twin_attention.c - twins of the kernels that store keys and values, and attend.
 *
 * A sample has one sequence, and is too short to spill or to go round a ring, so every position can be read
 * back from the layer's pages. */
#include "base/half.h"
#include "base/numbers.h"
#include "device/cuda/check/twins.h"

#include <math.h>

/* Value `i` of a cell, from one side of a head's page. */
static float stored_value(const uint8_t *stored, kv_side side, int type, int cell, int i)
{
    const kv_quantized *q = (const kv_quantized *)stored;
    if (type == TYPE_F16)
        return f16_to_float(((const uint16_t *)stored)[kv_index(side, cell, i, HEAD)]);
    float scale = f16_to_float(q->scales[kv_index(side, cell, i / GROUP, HEAD / GROUP)]);
    if (type == TYPE_Q8_0)
        return scale * (float)(int8_t)q->quants[kv_index(side, cell, i, HEAD)];
    int byte = q->quants[kv_index(side, cell, i % (HEAD / 2), HEAD / 2)];
    int nibble = i < HEAD / 2 ? byte & 15 : byte >> 4;
    return scale * (float)(nibble - 8);
}

/* One side of the whole sequence, as [position][head][HEAD]. */
static const float *stored_side(twins *t, const card_kv *kv, kv_side side)
{
    int length = t->sample->sequences.all[0].length, heads = kv->kv_heads;
    const uint8_t *pages = FETCH(t, kv->pages, kv->stride * heads * kv->head_bytes);
    const int *table = FETCH(t, kv->table, kv->table ? kv->stride : 0);
    float *out = FLOATS(t, length * heads * HEAD);
    t->type = kv->types[side];
    for (int k = 0; out && k < length * heads; k++) {
        int position = k / heads, page = kv->table ? table[position / PAGE] : position / PAGE % kv->stride;
        const uint8_t *head = pages + (ptrdiff_t)(page * heads + k % heads) * kv->head_bytes;
        for (int i = 0; i < HEAD; i++)
            out[k * HEAD + i] = stored_value(head + (side == KV_KEYS ? 0 : kv->values_offset), side,
                                             kv->types[side], position % PAGE, i);
    }
    return out;
}

/* That of the step's first row. */
static int first_position(const twins *t)
{
    return t->sample->sequences.all[0].length - twin_rows(t);
}

/* Raw keys or queries after their norm and RoPE, as [rows][heads][HEAD]. */
static const float *rotated_heads(twins *t, const store_args *a, const float *raw_on_card,
                                  const float *norm_on_card, int heads)
{
    const float *raw = FETCH(t, raw_on_card, a->rows * heads * HEAD), *norm = FETCH(t, norm_on_card, HEAD);
    const rope_angles *angles = twin_fetch(t, a->angles, (size_t)a->rows * sizeof *angles);
    float *out = FLOATS(t, a->rows * heads * HEAD);
    for (ptrdiff_t k = 0; out && k < (ptrdiff_t)a->rows * heads; k++) {
        float squares = 0, *head = out + k * HEAD;
        for (int i = 0; i < HEAD; i++)
            squares += raw[k * HEAD + i] * raw[k * HEAD + i];
        for (int i = 0; i < HEAD; i++)
            head[i] = raw[k * HEAD + i] * norm[i] / sqrtf(squares / HEAD + a->epsilon);
        rope_apply(head, &(rope){.pairs = a->pairs}, &angles[k / heads]);
    }
    return out;
}

/* Q4_0's levels reach 8 on one side and only 7 on the other, so a value can be off by a whole eighth. */
static double kv_tolerance(int type)
{
    if (type == TYPE_F16)
        return TIGHT;
    return type == TYPE_Q8_0 ? LOOSE : 0.13;
}

void twin_store(twins *t, const store_args *a)
{
    int row = a->kv.kv_heads * HEAD;
    const float *expected[KV_SIDES] = {rotated_heads(t, a, a->keys, a->key_norm, a->kv.kv_heads),
                                       FETCH(t, a->values, a->rows * row)};
    for (kv_side side = KV_KEYS; side < KV_SIDES; side++) {
        const float *got = stored_side(t, &a->kv, side);
        if (got)
            twin_compare(t, side == KV_KEYS ? "keys" : "values", got + (ptrdiff_t)first_position(t) * row,
                         expected[side], a->rows * row, kv_tolerance(a->kv.types[side]));
    }
}

/* Merges the partitions on the card into attention's result before the gate, [rows][heads][HEAD]. In doubles,
 * 2^peak needs no common peak taken off. */
static float *folded(twins *t, const partition_sum *on_card, int heads, int partitions, int window)
{
    const partition_sum *all = FETCH(t, on_card, twin_rows(t) * heads * partitions);
    float *out = FLOATS(t, twin_rows(t) * heads * HEAD);
    for (int q = 0; out && q < twin_rows(t) * heads; q++) {
        int position = first_position(t) + q / heads, first = max_int(position - window + 1, 0) / PAGE;
        double total = 0, sums[HEAD] = {0};
        for (int page = first; page <= position / PAGE && page < first + partitions; page++) {
            const partition_sum *s = &all[q * partitions + page % partitions];
            total += exp2((double)s->peak) * s->total;
            for (int i = 0; i < HEAD; i++)
                sums[i] += exp2((double)s->peak) * s->values[i];
        }
        for (int i = 0; i < HEAD; i++)
            out[q * HEAD + i] = (float)(sums[i] / total);
    }
    return out;
}

/* One query's attention, into `out`, which starts as zeros. `keys` and `values` are those of the first of the
 * `count` positions that it sees, and each next position's are `stride` floats on. */
static void attend_one(float *out, const float *query, const float *keys, const float *values, int count,
                       ptrdiff_t stride)
{
    float total = 0;
    for (int k = 0; k < count; k++) {
        float score = 0;
        for (int i = 0; i < HEAD; i++)
            score += query[i] * keys[k * stride + i];
        float weight = expf(score / sqrtf(HEAD)); /* normed heads keep it far from overflowing */
        total += weight;
        for (int i = 0; i < HEAD; i++)
            out[i] += weight * values[k * stride + i];
    }
    for (int i = 0; i < HEAD; i++)
        out[i] /= total;
}

void twin_attend(twins *t, const attend_args_on_card *a)
{
    const card_kv *kv = &a->store.kv;
    int heads = kv->kv_heads * a->group, queries = twin_rows(t) * heads;
    if (a->stores)
        twin_store(t, &a->store);
    const float *rotated_queries = rotated_heads(t, &a->store, a->queries, a->query_norm, heads);
    const float *values = stored_side(t, kv, KV_VALUES), *keys = stored_side(t, kv, KV_KEYS);
    const float *got = folded(t, a->sums, heads, a->partitions, kv->window);
    float *expected = FLOATS(t, queries * HEAD);
    for (ptrdiff_t q = 0; expected && q < queries; q++) {
        int position = first_position(t) + (int)q / heads, first = max_int(position - kv->window + 1, 0);
        ptrdiff_t start = ((ptrdiff_t)first * kv->kv_heads + q % heads / a->group) * HEAD;
        attend_one(expected + q * HEAD, rotated_queries + q * HEAD, keys + start, values + start,
                   position + 1 - first, (ptrdiff_t)kv->kv_heads * HEAD);
        twin_compare(t, "attention", got + q * HEAD, expected + q * HEAD, HEAD, LOOSE);
    }
}

void twin_merge(twins *t, const merge_args *a)
{
    int queries = twin_rows(t) * a->heads;
    const float *gates = FETCH(t, a->gates, queries * (a->gate_per_value ? HEAD : 1));
    float *expected = folded(t, a->sums, a->heads, a->partitions, a->window);
    for (int i = 0; expected && i < queries * HEAD; i++)
        expected[i] *= (float)log1p(exp((double)gates[a->gate_per_value ? i : i / HEAD]));
    twin_packing(t, &a->out, expected, twin_rows(t), NULL);
}
