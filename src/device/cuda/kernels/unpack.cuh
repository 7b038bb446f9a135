/* unpack.cuh - from the bytes of the common weight types to operands for the tensor cores.
 *
 * Weights never pass through shared memory, since no two warps need the same ones. A lane loads its part of a
 * chunk of one row into registers, and unpacks it an "octet" at a time: values 8t to 8t + 7 of a group, for
 * member t of a quad. The tensor cores expect a lane to hold other columns, but a dot product does not mind
 * as long as the activations are in the same order.
 *
 * `format` is a constant wherever these functions are inlined, so only one of their branches is compiled. */
#pragma once

#include "device/cuda/kernels/warp.cuh"

/* A lane's part of one chunk of one row of weights, as it was loaded. load_chunk says which word is what. */
typedef struct {
    uint4 words[4];
    const uint8_t *row; /* for the formats that load as they unpack */
    int chunk;
} raw_chunk;

/* Eight weights, ready for the tensor cores.
 *
 * - Quantized: a weight is scale * quant + other * second quant. The quants are the signed bytes of x and y
 *   in `values`, and the second quants those of z and w. Q4_K and Q5_K have no second quants: `other` is
 *   their negated minimum, which is added to every weight.
 * - Floats: `values` is eight halves. For F32, `rest` is eight more, of what rounding to halves left out. */
typedef struct {
    uint4 values, rest;
    float scale, other;
} octet;

DEVICE uint4 load_16(const void *from)
{
    return load_weights((const uint4 *)from);
}

DEVICE uint4 load_8_and_8(const void *first, const void *second)
{
    uint2 a = load_weights((const uint2 *)first), b = load_weights((const uint2 *)second);
    return make_uint4(a.x, a.y, b.x, b.y);
}

/* The number in its row of group `j` of a chunk. A row's last chunk can be partial. Groups past its end are
 * read as the last one, which is harmless because the activations there are zeros. */
DEVICE int group_within(const card_matrix *m, int chunk, int j)
{
    return min(chunk * CHUNK_GROUPS + j, m->cols / GROUP - 1);
}

DEVICE bool is_in_tiles(int format)
{
    return format >= AS_Q8_0 && format <= AS_Q6_K;
}

/* Where a row starts, or its band. Rows past the last are read as the last, and their results dropped. */
DEVICE const uint8_t *row_start(int format, const card_matrix *m, const uint8_t *data, int row)
{
    int within = min(row, m->rows - 1);
    return data + (size_t)(is_in_tiles(format) ? within / BAND : within) * (size_t)m->stride;
}

/* `row` is from row_start, and `r` is the row's number within its band. F32 and the rare types load nothing
 * here: their chunks are read as they are unpacked. */
DEVICE raw_chunk load_chunk(int format, const card_matrix *m, const uint8_t *row, int r, int chunk)
{
    raw_chunk raw;
    int t = quad_member(), half = chunk % 2;
    raw.row = row;
    raw.chunk = chunk;
    if (format == AS_F16 || format == AS_BF16) {
        UNROLL
        for (int j = 0; j < CHUNK_GROUPS; j++)
            raw.words[j] = load_16((const uint4 *)row + group_within(m, chunk, j) * 4 + t);
    } else if (format == AS_Q8_0) {
        const tile_q8_0 *tile = (const tile_q8_0 *)row + chunk;
        raw.words[0] = load_16(tile->quants[0][r][t]);
        raw.words[1] = load_16(tile->quants[1][r][t]);
        raw.words[2] = load_8_and_8(tile->scales[r], tile->scales[r]);
    } else if (format == AS_Q4_K) {
        const tile_q4_k *tile = (const tile_q4_k *)row + chunk / 2;
        raw.words[0] = load_16(tile->low[half][r][t]);
        raw.words[1] = load_16(tile->heads[r]);
    } else if (format == AS_Q5_K) {
        const tile_q5_k *tile = (const tile_q5_k *)row + chunk / 2;
        raw.words[0] = load_16(tile->rest.low[half][r][t]);
        raw.words[1] = load_16(tile->rest.heads[r]);
        raw.words[2] = load_8_and_8(&tile->high[r][8 * t], &tile->high[r][8 * t]);
    } else if (format == AS_Q6_K) {
        const tile_q6_k *tile = (const tile_q6_k *)row + chunk / 2;
        raw.words[0] = load_16(tile->low[half][r][t]);
        raw.words[1] = load_8_and_8(&tile->high[half][r][8 * t], tile->groups[half][r]);
        raw.words[2].x = load_weights(&tile->scales[r]);
    }
    return raw;
}

/* Asks for a chunk a while before its load, which then finds it in the L2 cache. The lanes that share the
 * bytes spread their requests evenly over them: the warp for a band's tile, and a quad for a plain row. */
DEVICE void prefetch_chunk(int format, const card_matrix *m, const uint8_t *row, int chunk)
{
    int lane = is_in_tiles(format) ? lane_index() : quad_member(), lanes = is_in_tiles(format) ? WARP : 4;
    int each = m->stride / chunks_in(m->cols);
    prefetch(row + chunk * each + lane * each / lanes);
}

DEVICE uint2 first_or_second(uint4 words, int which)
{
    return which ? make_uint2(words.z, words.w) : make_uint2(words.x, words.y);
}

/* A field of every byte: `bits` bits from bit `first`, moved to bit `place`. */
DEVICE uint2 fields(uint2 bytes, int first, int bits, int place)
{
    uint32_t mask = ((1u << bits) - 1) * 0x01010101u;
    return make_uint2((bytes.x >> first & mask) << place, (bytes.y >> first & mask) << place);
}

DEVICE uint2 either(uint2 a, uint2 b)
{
    return make_uint2(a.x | b.x, a.y | b.y);
}

/* Subtracts `middle` from each of eight bytes below 128, giving signed bytes. Adding 128 - middle cannot
 * carry into the next byte, and flipping the top bit then takes the 128 off again. */
DEVICE uint2 centred(uint2 bytes, uint32_t middle)
{
    uint32_t shift = (128 - middle) * 0x01010101u;
    return make_uint2((bytes.x + shift) ^ 0x80808080u, (bytes.y + shift) ^ 0x80808080u);
}

DEVICE octet two_terms(uint2 quants, float scale, uint2 second, float other)
{
    octet o;
    o.values = make_uint4(quants.x, quants.y, second.x, second.y);
    o.scale = scale;
    o.other = other;
    return o;
}

DEVICE octet one_term(uint2 quants, float scale)
{
    return two_terms(quants, scale, make_uint2(0, 0), 0);
}

/* For types with a scale for every 16 values. One product sums over all 32 values of the quad, so the
 * group takes two. In the first, members 2 and 3 give zeros for their quants, and in the second,
 * members 0 and 1 do. */
DEVICE octet scaled_by_halves(uint2 quants, float first, float second)
{
    uint2 none = make_uint2(0, 0);
    bool early = quad_member() < 2;
    return two_terms(early ? quants : none, first, early ? none : quants, second);
}

/* Group `j` of the chunk, for Q4_K or Q5_K. In the block's head, x is its two f16 scales, and y, z
 * and w are the groups' 6-bit scales and minimums. `scales` and `mins` get a byte for each of this
 * chunk's four groups. */
DEVICE octet unpack_q4_k(const raw_chunk *raw, int j, bool has_fifth_bits)
{
    uint4 head = raw->words[1];
    /* A block's second chunk has the low four bits of both in w, and the top two above the first chunk's. */
    bool late = raw->chunk % 2;
    uint32_t scales = late ? (head.w & 0x0f0f0f0fu) | (head.y >> 2 & 0x30303030u) : head.y & 0x3f3f3f3fu;
    uint32_t mins = late ? (head.w >> 4 & 0x0f0f0f0fu) | (head.z >> 2 & 0x30303030u) : head.z & 0x3f3f3f3fu;
    uint2 quants = fields(first_or_second(raw->words[0], j / 2), j % 2 * 4, 4, 0);
    if (has_fifth_bits)
        quants = either(quants, fields(first_or_second(raw->words[2], 0), (late ? 4 : 0) + j, 1, 4));
    return two_terms(quants, from_half(head.x) * (float)(scales >> 8 * j & 255), make_uint2(0, 0),
                     -from_half(head.x >> 16) * (float)(mins >> 8 * j & 255));
}

DEVICE octet unpack_q6_k(const raw_chunk *raw, int j)
{
    uint2 low = fields(first_or_second(raw->words[0], j % 2), j / 2 * 4, 4, 0);
    uint2 high = fields(first_or_second(raw->words[1], 0), 2 * j, 2, 4);
    uint32_t groups = (j < 2 ? raw->words[1].z : raw->words[1].w) >> j % 2 * 16;
    float scale = from_half(raw->words[2].x);
    return scaled_by_halves(centred(either(low, high), 32), scale * (float)(int8_t)groups,
                            scale * (float)(int8_t)(groups >> 8));
}

/* Converts two BF16 weights to halves, since Turing has no BF16 products. A half holds such a weight exactly
 * if it is at least 2^-17 in magnitude, and otherwise to within 2^-25. */
DEVICE uint32_t halves_from_bf16(uint32_t pair)
{
    return to_halves(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u));
}

/* Rounds two floats, given as bits, to halves, and what that left out to two more. */
DEVICE void split_floats(uint32_t first, uint32_t second, uint32_t *halves, uint32_t *rest)
{
    float a = __uint_as_float(first), b = __uint_as_float(second);
    *halves = to_halves(a, b);
    *rest = to_halves(a - from_half(*halves), b - from_half(*halves >> 16));
}

/* This lane's octet of group `j` of the chunk. */
DEVICE octet unpack_common(int format, const card_matrix *m, const raw_chunk *raw, int j)
{
    octet o;
    if (format == AS_F32) {
        const uint4 *from = (const uint4 *)raw->row + group_within(m, raw->chunk, j) * 8 + quad_member() * 2;
        uint4 a = load_16(from), b = load_16(from + 1);
        split_floats(a.x, a.y, &o.values.x, &o.rest.x);
        split_floats(a.z, a.w, &o.values.y, &o.rest.y);
        split_floats(b.x, b.y, &o.values.z, &o.rest.z);
        split_floats(b.z, b.w, &o.values.w, &o.rest.w);
    } else if (format == AS_F16) {
        o.values = raw->words[j];
    } else if (format == AS_BF16) {
        uint4 w = raw->words[j];
        o.values = make_uint4(halves_from_bf16(w.x), halves_from_bf16(w.y), halves_from_bf16(w.z),
                              halves_from_bf16(w.w));
    } else if (format == AS_Q8_0) {
        uint32_t scales = j < 2 ? raw->words[2].x : raw->words[2].y;
        o = one_term(first_or_second(raw->words[j / 2], j % 2), from_half(scales >> j % 2 * 16));
    } else {
        o = format == AS_Q6_K ? unpack_q6_k(raw, j) : unpack_q4_k(raw, j, format == AS_Q5_K);
    }
    return o;
}
