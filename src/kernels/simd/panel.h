/* panel.h - one block of a few rows of quantized weights, unpacked so that each lane is a row.
 *
 * Files store rows one after another. Transposed, a vector holds four quants of each of LANES rows, and one
 * dot-product instruction against four broadcast inputs advances them all: there are no horizontal sums, and
 * the rows' scales are decoded together. Unpacking costs about as much as two tokens, so the same path serves
 * decode and prefill. A panel lives on the stack and in the first-level cache; no copy of the weights is
 * kept.
 */
#pragma once

#include "kernels/kernels.h"
#include "kernels/simd/vector.h"

#define PANEL_VECTORS 2
#define PANEL_ROWS (PANEL_VECTORS * LANES)

typedef struct {
    vi quants[INPUT_BLOCK / 4][PANEL_VECTORS];
    vi group_scales[16]
                   [PANEL_VECTORS]; /* K-quants: an i32 with USE_DOT, else the same i16 twice. Q8_0: floats */
    vi min_pairs[8][PANEL_VECTORS]; /* the i16 minimums of two neighbouring groups */
    vf scale[PANEL_VECTORS], min_scale[PANEL_VECTORS];
} panel;

KERNEL_PART int panel_block_bytes(tensor_type type)
{
    return (int)(type == TYPE_Q4_K   ? sizeof(block_q4_k)
                 : type == TYPE_Q5_K ? sizeof(block_q5_k)
                 : type == TYPE_Q6_K ? sizeof(block_q6_k)
                                     : 8 * sizeof(block_q8_0));
}

/* Work on a panel has 16 stages, and each prefetches its share of as many bytes further on. A panel's own
 * reads jump between rows, which hardware prefetchers follow badly, and a burst of prefetches would stall. */
KERNEL_PART void prefetch_stage(uintptr_t ahead, int stage, tensor_type type)
{
    int share = PANEL_ROWS * panel_block_bytes(type) / 16;
    UNROLLED
    for (int at = 0; at < share; at += CACHE_LINE)
        prefetch_far(ahead + (uintptr_t)(stage * share + at));
}

/* Headers are read from many blocks at once, so the last must be on its way well before. On Zen 4, 3 KiB gave
 * two thirds of the bandwidth, and from 12 KiB all of it. */
#define PREFETCH_LEAD 16384

/* The address `offset` bytes into what this thread will read. */
KERNEL_PART uintptr_t weights_ahead(const matmul_args *a, size_t offset)
{
    size_t bytes = (size_t)a->rows * a->row_bytes;
    return offset < bytes ? (uintptr_t)a->weights + offset
                          : (uintptr_t)(a->upcoming ? a->upcoming : a->weights) + offset - bytes;
}

/* Sets four groups' scales from the signed bytes of each word. */
KERNEL_PART void set_group_scales(panel *p, int v, int first, vi bytes)
{
    UNROLLED
    for (uint32_t i = 0; i < 4; i++)
        p->group_scales[first + (int)i][v] =
            USE_DOT ? vi_signed_right32(vi_left32(bytes, 24 - 8 * (int)i), 24)
                    : vi_high_bytes(vi_pick_bytes(bytes, 0x00800080 + i * 0x01000100));
}

KERNEL_PART void set_group_mins(panel *p, int v, int first, vi bytes)
{
    p->min_pairs[first / 2][v] = vi_high_bytes(vi_pick_bytes(bytes, 0x01800080));
    p->min_pairs[first / 2 + 1][v] = vi_high_bytes(vi_pick_bytes(bytes, 0x03800280));
}

/* The first 16 bytes of a Q4_K or Q5_K block. The groups' scales also come back as bytes. */
KERNEL_PART void unpack_six_bit_header(panel *p, int v, const uint8_t *rows, size_t stride, vi scales[2])
{
    vi word[4], six = vi_set(0x3f3f3f3f), four = vi_set(0x0f0f0f0f), top = vi_set(0x30303030);
    load_4_columns(word, rows, stride);
    p->scale[v] = vf_from_low_f16(word[0]);
    p->min_scale[v] = vf_from_low_f16(vi_right32(word[0], 16));
    scales[0] = word[1] & six;
    scales[1] = (word[3] & four) | (vi_right32(word[1], 2) & top);
    set_group_mins(p, v, 0, word[2] & six);
    set_group_mins(p, v, 4, (vi_right32(word[3], 4) & four) | (vi_right32(word[2], 2) & top));
}

/* The last 18 bytes of a Q6_K block. The offset of 32 counts as a minimum. */
KERNEL_PART void unpack_q6_k_trailer(panel *p, int v, const uint8_t *rows, size_t stride, vi scales[4])
{
    vi word[4];
    load_4_columns(scales, rows + offsetof(block_q6_k, groups), stride);
    UNROLLED
    for (int i = 0; i < 4; i++)
        set_group_mins(p, v, 4 * i, scales[i]);
    load_4_columns(word, rows + sizeof(block_q6_k) - 16, stride);
    p->scale[v] = vf_from_low_f16(vi_right32(word[3], 16));
    p->min_scale[v] = p->scale[v] * 32;
}

KERNEL_PART void unpack_q4_k_or_q5_k(panel *p, int v, const uint8_t *rows, size_t stride, uintptr_t ahead,
                                     tensor_type type)
{
    bool five = type == TYPE_Q5_K;
    vi low[8], high[8], nibble = vi_set(0x0f0f0f0f), fifth = vi_set(0x10101010);
    unpack_six_bit_header(p, v, rows, stride, low);
    set_group_scales(p, v, 0, low[0]);
    set_group_scales(p, v, 4, low[1]);
    if (five)
        load_8_columns(high, rows + offsetof(block_q5_k, high), stride);
    rows += five ? offsetof(block_q5_k, low) : offsetof(block_q4_k, low);
    ROLLED
    for (int c = 0; c < 4; c++, rows += 32) {
        prefetch_stage(ahead, 4 * v + c, type);
        load_8_columns(low, rows, stride);
        UNROLLED
        for (int j = 0; j < 8; j++) {
            vi first = low[j] & nibble, second = vi_right32(low[j], 4) & nibble;
            if (five) {
                first |= vi_left32(high[j], 4) & fifth;
                second |= vi_left32(high[j], 3) & fifth;
                high[j] = vi_right32(high[j], 2);
            }
            p->quants[16 * c + j][v] = first;
            p->quants[16 * c + 8 + j][v] = second;
        }
    }
}

KERNEL_PART void unpack_q6_k(panel *p, int v, const uint8_t *rows, size_t stride, uintptr_t ahead)
{
    vi low[8], high[8], nibble = vi_set(0x0f0f0f0f), top = vi_set(0x30303030);
    ROLLED
    for (size_t half = 0; half < 2; half++) {
        load_8_columns(high, rows + offsetof(block_q6_k, high) + 32 * half, stride);
        UNROLLED
        for (size_t c = 0; c < 2; c++) {
            prefetch_stage(ahead, 4 * v + (int)(2 * half + c), TYPE_Q6_K);
            load_8_columns(low, rows + 64 * half + 32 * c, stride);
            UNROLLED
            for (size_t j = 0; j < 8; j++) {
                vi first = vi_left32(high[j], c ? 2 : 4), second = c ? vi_right32(high[j], 2) : high[j];
                p->quants[32 * half + 8 * c + j][v] = (low[j] & nibble) | (first & top);
                p->quants[32 * half + 8 * c + 16 + j][v] = (vi_right32(low[j], 4) & nibble) | (second & top);
            }
        }
    }
    unpack_q6_k_trailer(p, v, rows, stride, low);
    UNROLLED
    for (int i = 0; i < 4; i++)
        set_group_scales(p, v, 4 * i, low[i]);
}

KERNEL_PART void unpack_q8_0(panel *p, int v, const uint8_t *rows, size_t stride, uintptr_t ahead, int groups)
{
    ROLLED
    for (int g = 0; g < groups; g++, rows += sizeof(block_q8_0)) {
        vi words[8];
        if (g % 2 == 0)
            prefetch_stage(ahead, 4 * v + g / 2, TYPE_Q8_0);
        load_4_columns(words, rows, stride);
        p->group_scales[g][v] = (vi)vf_from_low_f16(words[0]);
        load_8_columns(words, rows + offsetof(block_q8_0, quants), stride);
        UNROLLED
        for (int j = 0; j < 8; j++)
            p->quants[8 * g + j][v] = DOT_IS_UNSIGNED ? words[j] ^ vi_set((int)0x80808080) : words[j];
    }
}

/* Reads `groups` groups of 32 columns, always 8 for a K-quant, from each of PANEL_ROWS rows. */
KERNEL_PART void panel_unpack(panel *p, const uint8_t *rows, size_t stride, uintptr_t ahead, int groups,
                              tensor_type type)
{
    ROLLED
    for (int v = 0; v < PANEL_VECTORS; v++, rows += LANES * stride) {
        if (type == TYPE_Q8_0)
            unpack_q8_0(p, v, rows, stride, ahead, groups);
        else if (type == TYPE_Q6_K)
            unpack_q6_k(p, v, rows, stride, ahead);
        else
            unpack_q4_k_or_q5_k(p, v, rows, stride, ahead, type);
#if USE_MATRIX
        for (int j = 0; j < 8 * groups; j += 2)
            pair_rows(&p->quants[j][v], &p->quants[j + 1][v]);
#endif
    }
}
