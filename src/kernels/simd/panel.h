/* panel.h - one block of a few rows of quantized weights, unpacked for many tokens. Each lane is a row.
 *
 * A panel is INPUT_BLOCK columns of PANEL_ROWS rows, with a byte for each weight. It lives on the stack and
 * in the first-level cache; no copy of the weights is kept. It is two vectors wide so that each broadcast of
 * an input serves two products. */
#pragma once

#include "kernels/simd/k_quant.h"
#include "kernels/simd/stream.h"

#define PANEL_VECTORS 2
#define PANEL_ROWS (PANEL_VECTORS * LANES)

typedef struct {
    /* Lane r of quants[j][v] has columns 4j to 4j + 3 of row v * LANES + r. With USE_MATRIX, pair_rows then
     * rearranges them. */
    vi quants[INPUT_BLOCK / 4][PANEL_VECTORS];
    block_header headers[PANEL_VECTORS]; /* Q8_0's arithmetic uses only group_scales, and as floats */
} panel;
_Static_assert(MATMUL_ROW_UNIT % PANEL_ROWS == 0, "callers' units of rows are whole panels");

/* One block from each of LANES rows, to be unpacked into one vector's width of a panel. An unpacker advances
 * the stream by four slices for a whole block. */
typedef struct {
    panel *out;
    int vector;          /* which of the panel's */
    const uint8_t *rows; /* the first row's block */
    size_t stride;       /* bytes to the next row's */
    int groups;          /* of 32 columns; fewer than 8 only at the end of a row of small blocks */
    stream *ahead;
} unpacking;

KERNEL_PART void unpack_k_quant(const unpacking *u, tensor_type type)
{
    quarter q;
    read_header(&u->out->headers[u->vector], u->rows, u->stride, type);
    UNROLLED
    for (size_t index = 0; index < 4; index++) {
        stream_advance(u->ahead);
        read_quarter(&q, u->rows, u->stride, index, type);
        UNROLLED
        for (int j = 0; j < 16; j++)
            u->out->quants[8 * quarter_group(index, j % 2, type) + j / 2][u->vector] =
                quarter_quants(&q, j % 2, j / 2, type);
    }
}

/* Makes signed bytes what Q8_0's arithmetic takes. VNNI needs the weights unsigned, so 128 is added to each,
 * and the input's `offsets` take that off the sums again. */
KERNEL_PART vi as_q8_0_quants(vi bytes)
{
    return DOT_IS_UNSIGNED ? bytes ^ vi_set((int)0x80808080) : bytes;
}

KERNEL_PART void unpack_q8_0(const unpacking *u)
{
    const uint8_t *rows = u->rows;
    ROLLED
    for (int g = 0; g < u->groups; g++, rows += sizeof(block_q8_0)) {
        vi words[8];
        if (g % 2 == 0)
            stream_advance(u->ahead);
        load_4_columns(words, rows, u->stride);
        u->out->headers[u->vector].group_scales[g] = (vi)vf_from_low_f16(words[0]);
        load_8_columns(words, rows + offsetof(block_q8_0, quants), u->stride);
        UNROLLED
        for (int j = 0; j < 8; j++)
            u->out->quants[8 * g + j][u->vector] = as_q8_0_quants(words[j]);
    }
}
