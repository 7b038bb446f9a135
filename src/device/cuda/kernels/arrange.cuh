/* arrange.cuh - from the file's layout, in which weights cross the bus, to the tiles of plan/cuda_layout.h.
 *
 * The card does this since it has the bandwidth to spare, and so the host can send a file's bytes as they
 * are. It works backwards from the tile. A file's blocks are aligned only to 2 bytes, and each aligned
 * "short" of 2 bytes in a tile is also one in the file. So a thread gathers 8 shorts, and stores them as one
 * word of 16 bytes. Rows and blocks past a matrix's last become zeros. */
#pragma once

#include "device/cuda/kernels/warp.cuh"

/* Where a short of a tile comes from: a row of the band, and an offset from the tile's first block in it. */
typedef struct {
    int row, offset;
} short_source;

DEVICE short_source source_in(int row, size_t offset)
{
    short_source source = {row, (int)offset};
    return source;
}

/* For byte `at` of the [2][BAND][4][16] bytes that every tile starts with. A lane's 16 bytes are two octets.
 * In the row, the quants start at `first`, and a lane's octets are `step` bytes apart. */
DEVICE short_source source_of_quants(int at, size_t first, size_t step)
{
    int half = at / (BAND * 64), lane = at / 16 % 4, octet = at / 8 % 2;
    return source_in(at / 64 % BAND, first + (size_t)(2 * half + octet) * step + (size_t)(8 * lane + at % 8));
}

/* For byte `at` of a field that is [BAND][width] or [2][BAND][width] in the tile. In the row it
 * starts at `first`. */
DEVICE short_source source_of_field(int at, int width, size_t first)
{
    return source_in(at / width % BAND, first + (size_t)(at / (width * BAND) * width + at % width));
}

/* For byte `at` of a tile, which is even. */
DEVICE short_source source_of_short(int type, int at)
{
    const int quants = 2 * BAND * 64;
    int rest = at - quants;
    if (type == TYPE_Q8_0)
        return rest < 0 ? source_of_quants(at, offsetof(block_q8_0, quants), sizeof(block_q8_0))
                        : source_in(rest / 8, (size_t)(rest % 8 / 2) * sizeof(block_q8_0));
    if (type == TYPE_Q6_K) {
        const int groups = (int)offsetof(tile_q6_k, groups), scales = (int)offsetof(tile_q6_k, scales);
        if (rest < 0)
            return source_of_quants(at, offsetof(block_q6_k, low), 32);
        if (at < groups)
            return source_of_field(rest, 32, offsetof(block_q6_k, high));
        if (at < scales)
            return source_of_field(at - groups, 8, offsetof(block_q6_k, groups));
        return source_of_field(at - scales, 2, offsetof(block_q6_k, scale));
    }
    /* Q4_K and Q5_K: the quants, the blocks' heads, and then Q5_K's fifth bits. */
    if (rest < 0)
        return source_of_quants(at, type == TYPE_Q4_K ? offsetof(block_q4_k, low) : offsetof(block_q5_k, low),
                                32);
    return rest < BAND * 16 ? source_of_field(rest, 16, 0)
                            : source_of_field(rest - BAND * 16, 32, offsetof(block_q5_k, high));
}

DEVICE int tile_bytes_of(int type)
{
    switch (type) {
    case TYPE_Q8_0: return (int)sizeof(tile_q8_0);
    case TYPE_Q4_K: return (int)sizeof(tile_q4_k);
    case TYPE_Q5_K: return (int)sizeof(tile_q5_k);
    default: return (int)sizeof(tile_q6_k);
    }
}

/* Makes one band's tiles from its `rows` rows in the file's layout, which are [rows][row_bytes] at `from`. */
DEVICE void arrange_band(const card_matrix *m, uint4 *to, const uint8_t *from, int rows, int row_bytes)
{
    int tile_bytes = tile_bytes_of(m->type);
    for (int word = thread_index(); word < m->stride / 16; word += ROW_WARPS * WARP) {
        uint32_t made[4] = {0, 0, 0, 0};
        UNROLL
        for (int i = 0; i < 8; i++) {
            short_source source = source_of_short(m->type, word * 16 % tile_bytes + 2 * i);
            int offset = word * 16 / tile_bytes * (tile_bytes / BAND) + source.offset;
            if (source.row < rows && offset < row_bytes) {
                uint32_t bits = *(const uint16_t *)(from + source.row * row_bytes + offset);
                made[i / 2] |= bits << (i % 2 * 16);
            }
        }
        to[word] = make_uint4(made[0], made[1], made[2], made[3]);
    }
}

/* Writes the table of homes on the card. A copy from the host could have to queue behind the
 * next dock's upload. */
DEVICE void list_homes(const arrange_args *a)
{
    for (int e = thread_index(); e < a->table_size; e += ROW_WARPS * WARP) {
        const uint8_t *home = NULL;
        for (int i = 0; i < (int)gridDim.y; i++)
            home = a->experts[i] == e ? a->homes[i] : home;
        a->table[e] = home;
    }
}

/* Grid: x is a band, counting on through the matrices; y is a parcel. A block has ROW_WARPS warps and no
 * shared memory, and its threads take the band's words of 16 bytes in rotation. A type that has no tiles is
 * copied as it is, rounded up to whole words. */
DEVICE void arrange_weights(const arrange_args *a)
{
    if (a->table && blockIdx.x == 0 && blockIdx.y == 0)
        list_homes(a);
    int band = (int)blockIdx.x, which = 0;
    for (; band * BAND >= a->matrices[which].rows; which++)
        band -= (a->matrices[which].rows + BAND - 1) / BAND;
    const card_matrix *m = &a->matrices[which];
    int rows = min(m->rows - band * BAND, (int)BAND), row_bytes = a->row_bytes[which];
    size_t before = (size_t)band * BAND * (size_t)row_bytes;
    const uint8_t *from = a->dock + (size_t)blockIdx.y * (size_t)a->parcel_bytes + m->offset + before;
    uint8_t *to = a->homes[blockIdx.y] + m->offset;
    if (is_tiled(m->type))
        arrange_band(m, (uint4 *)(to + (size_t)band * (size_t)m->stride), from, rows, row_bytes);
    else
        for (int word = thread_index(); word * 16 < rows * row_bytes; word += ROW_WARPS * WARP)
            ((uint4 *)(to + before))[word] = ((const uint4 *)from)[word];
}
