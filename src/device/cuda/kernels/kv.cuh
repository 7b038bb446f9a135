/* kv.cuh - pages of keys and values: storing a row in one, and bringing one into shared memory as halves.
 *
 * Pages are the CPU's, byte for byte, so a stored prompt moves between the two by plain copies. Keys are
 * [value][cell] and values [cell][value]. Each is thus the B of its product with depth first, and one kind of
 * load serves both. */
#pragma once

#include "device/cuda/kernels/warp.cuh"

#define SIDE_SCALES (PAGE * HEAD / GROUP)
/* Values are held to this, so that a rounded scale times a quant is still a finite half. */
#define LARGEST_KV 65000.0f

DEVICE uint8_t *page_of(const card_kv *kv, const row_place *place, int page, int head, bool settled)
{
    uint8_t *base = kv->pages;
    int index;
    if (kv->table) {
        index = kv->table[place->sequence * kv->stride + page];
    } else if (page >= place->first_spilled && !settled) {
        base = kv->spill;
        index = place->spill_page + page - place->first_spilled;
    } else {
        index = place->sequence * kv->stride + page % kv->stride;
    }
    return base + ((size_t)index * (size_t)kv->kv_heads + (size_t)head) * (size_t)kv->head_bytes;
}

/* Value i of a head after its norm's weights and RoPE. What remains of the norm is a common factor. */
DEVICE float rotated(const float *head, const float *norm, const float *angles, int pairs, int i)
{
    float own = head[i] * norm[i];
    if (i >= 2 * pairs)
        return own;
    int pair = i < pairs ? i : i - pairs, partner = i < pairs ? i + pairs : pair;
    float other = head[partner] * norm[partner] * angles[HEAD / 2 + pair];
    return own * angles[pair] + (i < pairs ? -other : other);
}

DEVICE int kv_place(bool is_key, int cell, int i, int width)
{
    return is_key ? i * PAGE + cell : cell * width + i;
}

/* A warp stores one head. A lane has value `lane` of each of the four groups. */
DEVICE void store_side(uint8_t *side, int type, bool is_key, int cell, const float *values)
{
    int lane = lane_index(), quants[4];
    UNROLL
    for (int j = 0; j < 4; j++) {
        float value = fabsf(values[j]) > LARGEST_KV ? copysignf(LARGEST_KV, values[j]) : values[j];
        if (type == TYPE_F16) {
            ((uint16_t *)side)[kv_place(is_key, cell, GROUP * j + lane, HEAD)] = to_half(value);
            continue;
        }
        uint32_t bits = __float_as_uint(value), top = warp_largest(bits << 1 | bits >> 31);
        float extreme = __uint_as_float(top >> 1 | top << 31);
        float scale = type == TYPE_Q8_0 ? fabsf(extreme) / 127 : extreme / -8;
        quants[j] =
            min(__float2int_rn(fabsf(scale) > 1e-30f ? value / scale : 0), type == TYPE_Q8_0 ? 127 : 7);
        if (lane == 0)
            ((uint16_t *)side)[kv_place(is_key, cell, j, HEAD / GROUP)] = to_half(scale);
    }
    uint8_t *bytes = side + SIDE_SCALES * sizeof(uint16_t);
    UNROLL
    for (int j = 0; j < 4; j++)
        if (type == TYPE_Q8_0)
            bytes[kv_place(is_key, cell, GROUP * j + lane, HEAD)] = (uint8_t)quants[j];
        else if (type == TYPE_Q4_0 && j < 2)
            bytes[kv_place(is_key, cell, GROUP * j + lane, HEAD / 2)] =
                (uint8_t)((quants[j] + 8) | (quants[j + 2] + 8) << 4);
}

/* Warp 0 stores the key, and warp 1 the value. */
DEVICE void store_head(const store_args *a, int row, int head)
{
    const row_place *place = &a->places[row];
    bool is_key = warp_index() == 0;
    const float *raw =
        (is_key ? a->keys : a->values) + ((size_t)row * (size_t)a->kv.kv_heads + (size_t)head) * HEAD;
    float values[4], squares = 0;
    UNROLL
    for (int j = 0; j < 4; j++) {
        int i = GROUP * j + lane_index();
        values[j] = is_key ? rotated(raw, a->key_norm, a->angles + row * HEAD, a->pairs, i) : raw[i];
        squares += raw[i] * raw[i];
    }
    float gain = is_key ? rsqrtf(sum_over(squares, WARP) / HEAD + a->epsilon) : 1;
    UNROLL
    for (int j = 0; j < 4; j++)
        values[j] *= gain;
    uint8_t *page = page_of(&a->kv, place, place->position / PAGE, head, a->settles);
    store_side(is_key ? page : page + a->kv.values_offset, a->kv.types[!is_key], is_key,
               place->position % PAGE, values);
}

/* Grid: x is a KV head, y a row. */
DEVICE void store_kv(const store_args *a)
{
    const row_place *place = &a->places[blockIdx.y];
    int page = place->position / PAGE;
    if (!a->settles ||
        (page >= place->first_spilled && page > (a->lengths[place->sequence] - 1) / PAGE - a->kv.stride))
        store_head(a, (int)blockIdx.y, (int)blockIdx.x);
}

/* A thread's part of a side, on its way from global to shared memory: eight adjacent values in each of
 * `count` adjacent lines. A line is a value's 64 cells among the keys, and a cell's 128 values among the
 * values. */
typedef struct {
    uint4 lines[8]; /* halves; or quants in x and y, and for values their scale in z */
    uint4 scales;   /* for keys, which have one for each cell */
} side_part;

DEVICE int part_column(bool is_key)
{
    return thread_index() % (is_key ? PAGE / 8 : HEAD / 8) * 8;
}

DEVICE int part_line(bool is_key, int count)
{
    return thread_index() / (is_key ? PAGE / 8 : HEAD / 8) * count;
}

DEVICE void fetch_side(side_part *part, const uint8_t *side, int type, bool is_key, int count)
{
    const int width = is_key ? PAGE : HEAD, column = part_column(is_key), first = part_line(is_key, count);
    const uint16_t *halves = (const uint16_t *)side;
    if (type == TYPE_F16) {
        UNROLL
        for (int i = 0; i < count; i++)
            part->lines[i] = load_kv((const uint4 *)(halves + (first + i) * width + column));
        return;
    }
    int depth = type == TYPE_Q4_0 ? HEAD / 2 : HEAD, stride = is_key ? PAGE : depth;
    const uint8_t *quants =
        (const uint8_t *)(halves + SIDE_SCALES) +
        (is_key ? (first & (depth - 1)) * PAGE + column : first * depth + (column & (depth - 1)));
    if (is_key)
        part->scales = load_kv((const uint4 *)(halves + first / GROUP * PAGE + column));
    UNROLL
    for (int i = 0; i < count; i++) {
        uint2 eight = load_kv((const uint2 *)(quants + i * stride));
        part->lines[i].x = eight.x;
        part->lines[i].y = eight.y;
        if (!is_key)
            part->lines[i].z = load_kv(halves + (first + i) * (HEAD / GROUP) + column / GROUP);
    }
}

/* Two of four unsigned bytes, as halves: 0x64 above a byte makes the half 1024 + byte. */
DEVICE uint32_t scaled_pair(uint32_t bytes, int which, uint32_t middle, uint32_t scales)
{
    return multiply_halves(subtract_halves(__byte_perm(bytes, 0x64, which ? 0x4342 : 0x4140), middle),
                           scales);
}

/* `tile` has lines of 8 halves more than their width. */
DEVICE void stash_side(const side_part *part, uint16_t *tile, int type, bool is_key, int count)
{
    const int stride = (is_key ? PAGE : HEAD) + 8, column = part_column(is_key),
              first = part_line(is_key, count);
    bool nibbles = type == TYPE_Q4_0;
    int shift = nibbles && (is_key ? first : column) >= HEAD / 2 ? 4 : 0;
    uint32_t mask = nibbles ? 0x0f0f0f0fu : ~0u, flip = nibbles ? 0 : 0x80808080u;
    uint32_t middle = nibbles ? 0x64086408u : 0x64806480u;
    UNROLL
    for (int i = 0; i < count; i++) {
        uint4 line = part->lines[i];
        if (type != TYPE_F16) {
            uint32_t low = (line.x >> shift & mask) ^ flip, high = (line.y >> shift & mask) ^ flip;
            uint32_t both = line.z * 0x10001u;
            uint4 scales = is_key ? part->scales : make_uint4(both, both, both, both);
            line = make_uint4(scaled_pair(low, 0, middle, scales.x), scaled_pair(low, 1, middle, scales.y),
                              scaled_pair(high, 0, middle, scales.z), scaled_pair(high, 1, middle, scales.w));
        }
        *(uint4 *)(tile + (first + i) * stride + column) = line;
    }
}
