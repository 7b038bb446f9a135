/* types.h - how GGUF files store tensor values. The numbers are ggml's type ids.
 *
 * A row is a whole number of blocks. The structures here are blocks as they lie in the file, and a `uint16_t`
 * scale in one holds the bits of an f16. All of it is constant, so any thread may look. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    TYPE_F32 = 0,
    TYPE_F16 = 1,
    TYPE_Q4_0 = 2,
    TYPE_Q4_1 = 3,
    TYPE_Q5_0 = 6,
    TYPE_Q5_1 = 7,
    TYPE_Q8_0 = 8,
    TYPE_Q2_K = 10,
    TYPE_Q3_K = 11,
    TYPE_Q4_K = 12,
    TYPE_Q5_K = 13,
    TYPE_Q6_K = 14,
    TYPE_IQ2_XXS = 16,
    TYPE_IQ2_XS = 17,
    TYPE_IQ3_XXS = 18,
    TYPE_IQ1_S = 19,
    TYPE_IQ4_NL = 20,
    TYPE_IQ3_S = 21,
    TYPE_IQ2_S = 22,
    TYPE_IQ4_XS = 23,
    TYPE_IQ1_M = 29,
    TYPE_BF16 = 30,
    TYPE_TQ1_0 = 34,
    TYPE_TQ2_0 = 35,
    TYPE_MXFP4 = 39,
    TYPE_NVFP4 = 40,
    TYPE_ID_LIMIT = 41,
} tensor_type;

typedef struct {
    const char *name;
    int block_values, block_bytes;
} type_info;

/* NULL for an id that is not in the table in types.c. */
const type_info *type_find(uint32_t id);

/* Finds a type by its name, in upper or lower case. */
bool type_named(const char *name, tensor_type *out);

static inline bool type_is_float(tensor_type type)
{
    return type == TYPE_F32 || type == TYPE_F16 || type == TYPE_BF16;
}

/* `values` is a whole number of the type's blocks. */
size_t type_row_bytes(tensor_type type, size_t values);

/* value = scale * quants[i] */
typedef struct {
    uint16_t scale;
    int8_t quants[32];
} block_q8_0;

/* Eight groups of 32. value = scale * group scale * quant - min_scale * group min.
 * Byte 32c + i of `low` holds value 64c + i in its low half and value 64c + 32 + i in its high half. */
typedef struct {
    uint16_t scale, min_scale;
    uint8_t groups[12]; /* eight 6-bit scales and eight 6-bit mins */
    uint8_t low[128];
} block_q4_k;

/* As block_q4_k, with the fifth bit of value 32g + i in bit g of high[i]. */
typedef struct {
    uint16_t scale, min_scale;
    uint8_t groups[12];
    uint8_t high[32];
    uint8_t low[128];
} block_q5_k;

/* Sixteen groups of 16. value = scale * group scale * (quant - 32). In each half of 128 values, value
 * 32j + i has its low bits in half j / 2 of low[32 (j % 2) + i], and its top two at bit 2j of high[i]. */
typedef struct {
    uint8_t low[128];
    uint8_t high[64];
    int8_t groups[16];
    uint16_t scale;
} block_q6_k;

/* Four groups of 16. value = the matrix's scale * group scale * quant, where a quant is a float of 4 bits
 * (E2M1) and a group's scale an unsigned one of 7 (E4M3). Byte i of a group holds value i in its low half and
 * value i + 8 in its high half. */
typedef struct {
    uint8_t scales[4];
    uint8_t quants[4][8];
} block_nvfp4;

/* The scale that would be NaN. ggml reads it as 0. */
#define NVFP4_NO_SCALE 0x7f
