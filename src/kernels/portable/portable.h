/* portable.h - the kernels in plain C, which define every answer. Private to kernels/.
 *
 * They own nothing, and any thread may call them. They also run wherever no instruction set
 * overrides them. */
#pragma once

#include "kernels/kernels.h"

/* Fills every entry of the table. */
void portable_fill(kernels *k);

/* The parts of portable_fill. */
void portable_fill_matmul(kernels *k);
void portable_fill_attention(kernels *k);

/* A block of Q4_K, Q5_K or Q6_K, spelled out:
 *
 *     value i = scale * scales[i / 16] * quants[i] - min_scale * mins[i / 16] */
typedef struct {
    int8_t quants[256];
    int16_t scales[16], mins[16];
    float scale, min_scale;
} plain_block;

void plain_block_read(plain_block *out, tensor_type type, const uint8_t *block);

/* Sixteen weights of a coded type, spelled out: value i = scale * levels[i] + offset. */
typedef struct {
    int8_t levels[16];
    float scale, offset;
} plain_group;

/* Reads a row's weights from 16 * group. */
void coded_group_read(plain_group *out, tensor_type type, const uint8_t *row, int group);

/* Sets levels[16] to a row's weights from 16 * group as whole numbers, and returns their scale. */
float nvfp4_group_read(int8_t *levels, const uint8_t *row, int group);
