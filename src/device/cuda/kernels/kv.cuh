/* kv.cuh - pages of keys and values: storing a row in one, and bringing one into shared memory as halves.
 *
 * Pages are the CPU's, byte for byte (kernels/formats.h), so a stored prompt moves between the two by
 * plain copies. A head's page has two "sides": its keys, which are [HEAD][PAGE], and its values,
 * which are [PAGE][HEAD]. In both, the first index is the one that its product sums over, so one kind
 * of load serves both. */
#pragma once

#include "device/cuda/kernels/warp.cuh"

/* A quantized side starts with this many f16 scales, and its quants follow them. */
#define SIDE_SCALES (PAGE * HEAD / GROUP)
/* Keys and values are clamped to this, a little below the largest half, so that a rounded scale times a
 * quant is still finite. */
#define LARGEST_KV 65000.0f

/* Where one KV head's part of a page lies. `page` counts from the start of the row's sequence. With
 * `settled`, a window layer's page is looked for in the ring even if this step spills it. */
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

/* Value i of a head, after its norm's weights and RoPE, which turns value i with value i + pairs. The norm's
 * gain is the same for the whole head, so the caller can apply it afterwards. */
DEVICE float rotated(const float *head, const float *norm, const float *angles, int pairs, int i)
{
    float own = head[i] * norm[i];
    if (i >= 2 * pairs)
        return own;
    int pair = i < pairs ? i : i - pairs, partner = i < pairs ? i + pairs : pair;
    float other = head[partner] * norm[partner] * angles[HEAD / 2 + pair];
    return own * angles[pair] + (i < pairs ? -other : other);
}

/* The index of item `i` of a cell's `width` items, as kv_index gives it on the CPU. */
DEVICE int kv_place(bool is_key, int cell, int i, int width)
{
    return is_key ? i * PAGE + cell : cell * width + i;
}

/* A warp stores one head in one cell of a side. `values` is [4]: value `lane` of each of
 * the head's groups. */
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
        /* Q4_0's scale needs the value of the largest magnitude with its sign. Rotating the sign into the
         * lowest bit lets one unsigned reduction find both. */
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

/* Stores one KV head of a row. Only warps 0 and 1 may call it: the first norms, rotates and stores the key,
 * and the second stores the value. */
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
    store_side(is_key ? page : page + a->kv.values_offset, a->kv.types[is_key ? 0 : 1], is_key,
               place->position % PAGE, values);
}

/* When it settles, it stores only the rows that spilled and that lie in the last `stride` pages of their
 * sequence, which are all that a ring holds.
 *
 * Grid: x is a KV head, and y a row. A block is the two warps of store_head, with no shared memory. */
DEVICE void store_kv(const store_args *a)
{
    const row_place *place = &a->places[blockIdx.y];
    int page = place->position / PAGE;
    if (!a->settles ||
        (page >= place->first_spilled && page > (a->lengths[place->sequence] - 1) / PAGE - a->kv.stride))
        store_head(a, (int)blockIdx.y, (int)blockIdx.x);
}

/* A thread's part of a side, in registers on its way from global to shared memory: eight adjacent entries in
 * each of `count` adjacent lines. A "line" is a row of the side: among the keys, the 64 cells of one of a
 * head's values; among the values, the 128 values of one cell. `count` is 8 in a narrow block and 4 in a wide
 * one, so that the block's threads cover the side. */
typedef struct {
    uint4 lines[8]; /* eight halves; or eight quants in x and y, and for values their scale in z */
    uint4 scales;   /* for quantized keys: a half for each of the eight cells, which all the lines share */
} side_part;

DEVICE int part_column(bool is_key)
{
    return thread_index() % (is_key ? PAGE / 8 : HEAD / 8) * 8;
}

DEVICE int part_line(bool is_key, int count)
{
    return thread_index() / (is_key ? PAGE / 8 : HEAD / 8) * count;
}

/* Loads the thread's part, without unpacking it, so that nothing waits for the loads until stash_side. */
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
    /* `depth` is a cell's bytes of quants. Q4_0 has value i + 64 in the same byte as value
     * i, hence the masks. */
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

/* Bytes 0 and 1 of `bytes`, or with `which` bytes 2 and 3, as two dequantized halves. Putting 0x64 above
 * an unsigned byte makes the half 1024 + byte, with no conversion. `middle` is twice the half 1024 + the
 * byte that means zero. */
DEVICE uint32_t scaled_pair(uint32_t bytes, int which, uint32_t middle, uint32_t scales)
{
    return multiply_halves(subtract_halves(__byte_perm(bytes, 0x64, which ? 0x4342 : 0x4140), middle),
                           scales);
}

/* Unpacks the thread's part into `tile`, which is one side of a page_shared. Q8_0's signed bytes are made
 * unsigned by flipping their top bit, so that zero is 128. Q4_0's zero is 8. */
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
