/* attention.c - writes cache pages, and attends to one in plain C. It is pure, for any thread.
 *
 * The softmax is online: a query's sum keeps the largest score so far, and is scaled down whenever a
 * larger one comes. So pages can be added one at a time, and two sums can be merged. formats.h has the
 * layout of a page. */
#include "base/half.h"
#include "base/numbers.h"
#include "kernels/portable/portable.h"

#include <assert.h>
#include <math.h>

#define HALF_HEAD (HEAD_SIZE / 2)

size_t kv_side_bytes(tensor_type type)
{
    return type_row_bytes(type, (size_t)KV_SIDE_VALUES);
}

/* Quantizes 32 values and returns their f16 scale, which is NaN if any of them is. q4_0 puts the value of
 * largest magnitude at -8, whatever its sign, so its scale may be negative, and values at the other end are
 * clipped to 7. */
static uint16_t quantize_group(int8_t *out, const float *in, tensor_type type)
{
    float extreme = 0, top = type == TYPE_Q8_0 ? 127 : 7;
    for (int i = 0; i < 32; i++)
        if (isnan(in[i]) || fabsf(in[i]) > fabsf(extreme))
            extreme = in[i];
    float scale = type == TYPE_Q8_0 ? fabsf(extreme) / 127 : extreme / -8;
    float gain = fabsf(scale) > 1e-30f ? 1 / scale : 0;
    for (int i = 0; i < 32; i++) {
        float scaled = in[i] * gain;
        out[i] = (int8_t)lrintf(scaled < top ? scaled : top);
    }
    return f16_from_float(scale);
}

void kv_side_store(void *out, kv_side side, tensor_type type, int cell, const float *head)
{
    assert(cell >= 0 && cell < KV_PAGE);
    assert(type == TYPE_F16 || type == TYPE_Q8_0 || type == TYPE_Q4_0);
    if (type == TYPE_F16) {
        for (int i = 0; i < HEAD_SIZE; i++)
            ((uint16_t *)out)[kv_index(side, cell, i, HEAD_SIZE)] = f16_from_float(head[i]);
        return;
    }
    kv_quantized *stored = out;
    int8_t quants[HEAD_SIZE];
    int width = type == TYPE_Q8_0 ? HEAD_SIZE : HALF_HEAD;
    for (int at = 0; at < HEAD_SIZE; at += 32)
        stored->scales[kv_index(side, cell, at / 32, HEAD_SIZE / 32)] =
            quantize_group(quants + at, head + at, type);
    for (int i = 0; i < width; i++)
        stored->quants[kv_index(side, cell, i, width)] =
            (uint8_t)(type == TYPE_Q8_0 ? quants[i] : (quants[i] + 8) | (quants[i + HALF_HEAD] + 8) << 4);
}

void round_query(query_q16 *out, const float *in)
{
    uint32_t top = 0; /* as bits, among which NaN is the largest */
    for (int i = 0; i < HEAD_SIZE; i++)
        top = float_bits(fabsf(in[i])) > top ? float_bits(fabsf(in[i])) : top;
    float largest = float_from_bits(top), gain = q16_gain(largest);
    out->scale = largest / INT16_MAX;
    for (int i = 0; i < HEAD_SIZE; i++) /* adding 1.5 * 2^23 leaves the nearest integer in the low bits */
        out->quants[i] = (int16_t)float_bits(in[i] * gain + 0x1.8p23f);
}

/* Value `i` of one cell's key or value. */
static float stored_value(const void *stored, kv_side side, tensor_type type, int cell, int i)
{
    if (type == TYPE_F16)
        return f16_to_float(((const uint16_t *)stored)[kv_index(side, cell, i, HEAD_SIZE)]);
    const kv_quantized *in = stored;
    int quant;
    if (type == TYPE_Q8_0) {
        quant = (in->quants[kv_index(side, cell, i, HEAD_SIZE)] ^ 128) - 128; /* the byte, as signed */
    } else {
        int byte = in->quants[kv_index(side, cell, i % HALF_HEAD, HALF_HEAD)];
        quant = (i < HALF_HEAD ? byte & 15 : byte >> 4) - 8;
    }
    return f16_to_float(in->scales[kv_index(side, cell, i / 32, HEAD_SIZE / 32)]) * (float)quant;
}

/* Against quantized keys it uses the rounded query, as the vector kernels must. */
static float score_of(const attend_args *a, int q, const float *key)
{
    bool exact = a->types[KV_KEYS] == TYPE_F16;
    float score = 0;
    for (int i = 0; i < HEAD_SIZE; i++)
        score += (exact ? a->queries[q * HEAD_SIZE + i] : (float)a->rounded[q].quants[i]) * key[i];
    return exact ? score : score * a->rounded[q].scale;
}

static void attend(const attend_args *a)
{
    assert(a->count <= ATTEND_MAX_QUERIES);
    for (int cell = 0; cell < KV_PAGE; cell++) {
        int position = a->page_start + cell;
        float key[HEAD_SIZE], value[HEAD_SIZE];
        for (int i = 0; i < HEAD_SIZE; i++) {
            key[i] = stored_value(a->sides[KV_KEYS], KV_KEYS, a->types[KV_KEYS], cell, i);
            value[i] = stored_value(a->sides[KV_VALUES], KV_VALUES, a->types[KV_VALUES], cell, i);
        }
        for (int q = 0; q < a->count; q++) {
            if (position < a->first_seen[q] || position > a->last_seen[q])
                continue;
            attention_sum *sum = &a->sums[q];
            float score = score_of(a, q, key);
            float peak = fmaxf(sum->peak, score), old = expf(sum->peak - peak), weight = expf(score - peak);
            sum->peak = peak;
            sum->total = sum->total * old + weight;
            for (int i = 0; i < HEAD_SIZE; i++)
                sum->values[i] = sum->values[i] * old + weight * value[i];
        }
    }
}

static void merge_attention(attention_sum *totals, const attention_sum *parts, int count)
{
    for (int q = 0; q < count; q++) {
        attention_sum *total = &totals[q];
        const attention_sum *part = &parts[q];
        if (part->total == 0) /* it has no key that this query sees */
            continue;
        float peak = fmaxf(total->peak, part->peak);
        float keep = expf(total->peak - peak), add = expf(part->peak - peak);
        total->peak = peak;
        total->total = total->total * keep + part->total * add;
        for (int i = 0; i < HEAD_SIZE; i++)
            total->values[i] = total->values[i] * keep + part->values[i] * add;
    }
}

void portable_fill_attention(kernels *k)
{
    k->merge_attention = merge_attention;
    k->attend = attend;
}
