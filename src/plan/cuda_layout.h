/* cuda_layout.h - how weights and activations lie in an NVIDIA card's memory.
 *
 * The planner sizes them, the host writes them and the kernels read them, so this is both C and CUDA C. */
#pragma once

#include "gguf/types.h"

#include <stdalign.h>

#ifdef __CUDACC__
#define ON_BOTH_SIDES static __host__ __device__ __forceinline__
#else
#define ON_BOTH_SIDES static inline
#endif

enum {
    GROUP = 32,     /* values that share a scale, and the depth of one product on the tensor cores */
    CHUNK = 128,    /* values of a row that a warp takes at a time */
    BAND = 16,      /* rows of weights in one product on the tensor cores */
    FEW_ROWS = 16,  /* the most rows in a step that the decoding kernels take */
    MANY_ROWS = 64, /* the rows of a longer step that one block multiplies */
    CHUNK_GROUPS = CHUNK / GROUP,
    MOST_PARTS = 8,        /* that a long row of weights is cut into, to give a short matrix enough blocks */
    MOST_PARTITIONS = 32,  /* that a query's pages are dealt into */
    MOST_IN_SHIPMENT = 32, /* experts that go to the card together */
};

ON_BOTH_SIDES int chunks_in(int width)
{
    return (width + CHUNK - 1) / CHUNK;
}

/* Weights.
 *
 * The four common quantized types are rearranged into tiles of BAND rows, without a change in size. Four
 * lanes share a row, and lane t takes values 8t to 8t + 7 of every group. What one lane needs of a chunk is
 * adjacent, so a warp's load is 512 aligned bytes in a row. In a file, Q8_0 and Q6_K are aligned only to 2.
 * Bits keep the meaning that gguf/types.h gives them. A band's tiles follow each other. Every other type
 * stays as the file has it. */

typedef struct {
    alignas(16) uint8_t quants[2][BAND][4][16]; /* [pair of groups][row][lane]: 8 of each group */
    uint16_t scales[BAND][CHUNK_GROUPS];
} tile_q8_0; /* one chunk wide; the others are two */

typedef struct {
    alignas(16) uint8_t low[2][BAND][4][16]; /* [chunk][row][lane]: 8 bytes of each 32 */
    uint8_t heads[BAND][16];                 /* a block's scales and minimums */
} tile_q4_k;

typedef struct {
    tile_q4_k rest;
    uint8_t high[BAND][32];
} tile_q5_k;

typedef struct {
    alignas(16) uint8_t low[2][BAND][4][16];
    uint8_t high[2][BAND][32];
    int8_t groups[2][BAND][8];
    uint16_t scales[BAND];
} tile_q6_k;

ON_BOTH_SIDES bool is_tiled(int type)
{
    return type == TYPE_Q8_0 || type == TYPE_Q4_K || type == TYPE_Q5_K || type == TYPE_Q6_K;
}

/* Activations.
 *
 * Whichever kernel makes a row also packs it, in each form that the weights which read it call for. Every
 * group has an f32 scale, since Laguna's activations pass the f16 range. A row's last chunk is filled up with
 * zeros. */

typedef enum {
    FORM_BYTES,  /* for quantized weights */
    FORM_HALVES, /* for F16 and BF16 */
    FORM_FINE,   /* for F32: a chunk of halves, then a chunk of what their rounding left out */
    FORMS
} packed_form;

typedef struct {
    alignas(8) float scale;
    float sum; /* of the group's quants, which the weights' minimums multiply */
} group_scale;

/* Both sizes are 8 words more than a multiple of 32, which spreads four rows over shared memory's banks. */
typedef struct {
    alignas(16) group_scale scales[CHUNK_GROUPS];
    int8_t quants[CHUNK];
} byte_chunk;

typedef struct {
    alignas(16) group_scale scales[CHUNK_GROUPS];
    uint16_t halves[CHUNK_GROUPS][2][4][4]; /* value 8t + 4h + i of a group is at [h][t][i] */
} half_chunk;

ON_BOTH_SIDES packed_form form_for(int type)
{
    return type == TYPE_F32 ? FORM_FINE : type == TYPE_F16 || type == TYPE_BF16 ? FORM_HALVES : FORM_BYTES;
}

ON_BOTH_SIDES size_t packed_row_bytes(int form, int width)
{
    return (size_t)chunks_in(width) *
           (form == FORM_BYTES ? sizeof(byte_chunk) : (form == FORM_FINE ? 2 : 1) * sizeof(half_chunk));
}

/* One query's softmax over the pages of one partition. */
typedef struct {
    alignas(16) float values[128];
    float peak, total; /* the largest score, as a power of 2; the sum of 2^(score - peak) */
} partition_sum;

/* Rows that chose the same expert, as a range in a list of (row, choice) pairs. */
typedef struct {
    int expert, first, count;
} expert_batch;

/* Where a row's keys and values go. A long step would overrun a window layer's ring before its first rows had
 * attended, so from page `first_spilled` on they go to spare pages first. */
typedef struct {
    int sequence, position;
    int first_spilled, spill_page; /* the spare page that takes it */
} row_place;

/* The rows of a step that belong to one sequence. */
typedef struct {
    int first, count;
} row_run;

/* What a type's quants stand for, where they are not just numbers. */
typedef struct {
    alignas(16) int8_t levels[16];
    uint32_t entries[2048]; /* its codebook: a level's number in each nibble */
} code_tables;
