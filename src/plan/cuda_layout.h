/* cuda_layout.h - how weights and activations lie in an NVIDIA card's memory.
 *
 * The planner sizes them, the host writes them and the kernels read them, so this is both C and CUDA C. It
 * has only types and pure functions, for any thread. */
#pragma once

#include "gguf/types.h"

#include <assert.h>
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
    /* A matrix with few rows would make too few blocks, so each row's chunks are split into parts. Every part
     * has its own blocks, and a later reader adds their sums. */
    MOST_PARTS = 8,
    MOST_PARTITIONS = 32,  /* shares of a query's pages that are attended to apart */
    MOST_IN_SHIPMENT = 32, /* experts that cross the bus together, in one dock */
};

ON_BOTH_SIDES int chunks_in(int width)
{
    return (width + CHUNK - 1) / CHUNK;
}

/* Weights.
 *
 * The four common quantized types are rearranged into tiles of BAND rows, and a matrix is [band][tile]. Four
 * lanes share a row, and lane t of them takes values 8t to 8t + 7 of every group. A tile puts what one lane
 * needs side by side, so that a warp loads 512 adjacent bytes, 16 aligned ones for each lane. The file's
 * layout would not allow that: there, Q8_0 and Q6_K blocks are aligned only to 2 bytes.
 *
 * Bits keep the meaning that gguf/types.h gives them, and a tile is as large as the blocks in it. Every other
 * type stays as the file has it. */

/* One chunk wide: four blocks of each row. The other tiles have one block of each row,
 * which is two chunks. */
typedef struct {
    alignas(16) uint8_t quants[2][BAND][4][16]; /* [pair of groups][row][lane]: 8 quants of each group */
    uint16_t scales[BAND][CHUNK_GROUPS];
} tile_q8_0;

typedef struct {
    alignas(16) uint8_t low[2][BAND][4][16]; /* [chunk][row][lane]: 8 bytes from each 32 of the block's */
    uint8_t heads[BAND][16];                 /* a block's first 16 bytes: its scales and minimums */
} tile_q4_k;

typedef struct {
    tile_q4_k rest;
    uint8_t high[BAND][32]; /* the fifth bits */
} tile_q5_k;

typedef struct {
    alignas(16) uint8_t low[2][BAND][4][16]; /* as in tile_q4_k */
    uint8_t high[2][BAND][32];               /* [chunk][row]: the top two bits */
    int8_t groups[2][BAND][8];               /* [chunk][row]: a scale for every 16 values */
    uint16_t scales[BAND];
} tile_q6_k;

static_assert(sizeof(tile_q8_0) == sizeof(block_q8_0) * BAND * CHUNK_GROUPS &&
                  sizeof(tile_q4_k) == sizeof(block_q4_k) * BAND &&
                  sizeof(tile_q5_k) == sizeof(block_q5_k) * BAND &&
                  sizeof(tile_q6_k) == sizeof(block_q6_k) * BAND,
              "a tile has no padding");

ON_BOTH_SIDES bool is_tiled(int type)
{
    return type == TYPE_Q8_0 || type == TYPE_Q4_K || type == TYPE_Q5_K || type == TYPE_Q6_K;
}

/* Activations.
 *
 * The kernel that makes a row also packs it, once in each form that the matrices which read it call for. A
 * packed row is a list of chunks, the last filled up with zeros. Every group has an f32 scale, since Laguna's
 * activations pass the f16 range. */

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

/* The sizes of both chunks are 8 words more than a multiple of 32. So when chunks of adjacent rows lie
 * together in shared memory, four rows start in different banks. */
typedef struct {
    alignas(16) group_scale scales[CHUNK_GROUPS];
    int8_t quants[CHUNK];
} byte_chunk;

typedef struct {
    alignas(16) group_scale scales[CHUNK_GROUPS];
    uint16_t halves[CHUNK_GROUPS][2][4][4]; /* value 8t + 4h + i of a group is at [h][t][i] */
} half_chunk;

/* The form in which weights of this tensor_type take their activations. */
ON_BOTH_SIDES packed_form form_for(int type)
{
    if (type == TYPE_F32)
        return FORM_FINE;
    return type == TYPE_F16 || type == TYPE_BF16 ? FORM_HALVES : FORM_BYTES;
}

ON_BOTH_SIDES size_t packed_row_bytes(int form, int width)
{
    size_t chunks = (size_t)chunks_in(width) * (form == FORM_FINE ? 2 : 1);
    return chunks * (form == FORM_BYTES ? sizeof(byte_chunk) : sizeof(half_chunk));
}

/* One query's unfinished softmax over the pages of one partition. Scores are in base 2, and a cell
 * weighs 2^(score - peak). */
typedef struct {
    alignas(16) float values[128]; /* the weighted sum of the cells' values */
    float peak, total;             /* the largest score, and the sum of the weights */
} partition_sum;

/* Rows that chose the same expert, as a range in the list of (row, choice) pairs that is sorted by expert. */
typedef struct {
    int expert, first, count;
} expert_batch;

/* Where a row's keys and values go.
 *
 * A step stores all its rows before any attends. A long one would thus overwrite pages of a window
 * layer's ring that its first rows still have to read. So its later pages "spill": they go to spare
 * pages, from which they are read. After attention the ones that the ring must keep "settle", by being
 * stored again, in the ring. */
typedef struct {
    int sequence, position;
    int first_spilled; /* the first page of the sequence that spills */
    int spill_page;    /* the spare page that takes that one; the next ones follow it */
} row_place;

/* The rows of a step that belong to one sequence. */
typedef struct {
    int first, count;
} row_run;

/* What a rare type's quants stand for, where they are not just numbers. kernels/coded.h
 * defines both tables. */
typedef struct {
    alignas(16) int8_t levels[16];
    uint32_t entries[2048]; /* the codebook: each nibble of an entry is an index into `levels` */
} code_tables;
