/* coded.h - the rarer weight types, whose quants stand for levels or name entries of a codebook.
 *
 * A level is a small signed integer, and a weight is a level times a scale. A codebook's entry gives the
 * levels of four or eight weights at once. These types are unpacked into the common types' panels, and share
 * their arithmetic. portable/decode_coded.c defines each type's bytes. Everything here is constant, and may
 * be used on any thread. */
#pragma once

#include "gguf/types.h"

#define CODED_LEVELS 16
#define CODEBOOK_MOST_ENTRIES 2048

/* An entry has a number for each of its weights, which is an index into coded_levels. The block adds 8 to the
 * number for a negative weight, or in IQ1 for one that is shifted down. */
typedef uint16_t codebook_entry;

extern const codebook_entry IQ1_S_CODEBOOK[], IQ2_XXS_CODEBOOK[], IQ2_XS_CODEBOOK[], IQ2_S_CODEBOOK[],
    IQ3_XXS_CODEBOOK[], IQ3_S_CODEBOOK[];

/* NULL for a type that has none. */
static inline const codebook_entry *codebook_of(tensor_type type)
{
    switch (type) {
    case TYPE_IQ1_S:
    case TYPE_IQ1_M: return IQ1_S_CODEBOOK;
    case TYPE_IQ2_XXS: return IQ2_XXS_CODEBOOK;
    case TYPE_IQ2_XS: return IQ2_XS_CODEBOOK;
    case TYPE_IQ2_S: return IQ2_S_CODEBOOK;
    case TYPE_IQ3_XXS: return IQ3_XXS_CODEBOOK;
    case TYPE_IQ3_S: return IQ3_S_CODEBOOK;
    default: return NULL;
    }
}

/* 0 for a type with no codebook. */
static inline int codebook_entries(tensor_type type)
{
    switch (type) {
    case TYPE_IQ2_XXS:
    case TYPE_IQ3_XXS: return 256;
    case TYPE_IQ2_XS:
    case TYPE_IQ3_S: return 512;
    case TYPE_IQ2_S: return 1024;
    case TYPE_IQ1_S:
    case TYPE_IQ1_M: return CODEBOOK_MOST_ENTRIES;
    default: return 0;
    }
}

/* The weights in an entry: four with four bits each, or eight with two. */
static inline int entry_weights(tensor_type type)
{
    return type == TYPE_IQ3_XXS || type == TYPE_IQ3_S ? 4 : 8;
}

/* The bit at which the number of an entry's weight `i` starts. The order lets read_octet in
 * simd/unpack_coded.h spread an entry over four bytes with a few shifts. */
static inline int entry_bit(tensor_type type, int i)
{
    return i % 2 * 8 + (entry_weights(type) == 4 ? i / 2 * 4 : i / 2 % 2 * 2 + i / 4 * 4);
}

/* The levels, [CODED_LEVELS], that a type's quants stand for; NULL where a quant less some constant is its
 * own level. They are the format's values made whole: IQ1's are eight times -1, 0 and 1 shifted by an eighth,
 * and MXFP4's are twice its 4-bit floats. */
static inline const int8_t *coded_levels(tensor_type type)
{
    static const int8_t IQ1[CODED_LEVELS] = {-7, 1, 9, [8] = -9, -1, 7},
                        IQ2[CODED_LEVELS] = {8, 25, 43, [8] = -8, -25, -43},
                        IQ3_XXS[] = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62},
                        IQ3_S[] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15},
                        IQ4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                        Q4_0[] = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7},
                        MXFP4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    switch (type) {
    case TYPE_IQ1_S:
    case TYPE_IQ1_M: return IQ1;
    case TYPE_IQ2_XXS:
    case TYPE_IQ2_XS:
    case TYPE_IQ2_S: return IQ2;
    case TYPE_IQ3_XXS: return IQ3_XXS;
    case TYPE_IQ3_S: return IQ3_S;
    case TYPE_IQ4_NL:
    case TYPE_IQ4_XS: return IQ4;
    case TYPE_Q4_0: return Q4_0;
    case TYPE_MXFP4: return MXFP4;
    default: return NULL;
    }
}

/* Whether every 32 weights have an f16 minimum that is added to them all. */
static inline bool has_minimums_of_32(tensor_type type)
{
    return type == TYPE_Q4_1 || type == TYPE_Q5_1;
}

static inline bool is_coded(tensor_type type)
{
    return coded_levels(type) || has_minimums_of_32(type) || type == TYPE_Q5_0 || type == TYPE_Q2_K ||
           type == TYPE_Q3_K || type == TYPE_TQ1_0 || type == TYPE_TQ2_0;
}

/* Whether a block of 256 has an integer scale for every 16 weights. The coded types that do share Q6_K's
 * arithmetic and take INPUT_Q8_256. The others share Q8_0's. */
static inline bool has_groups_of_16(tensor_type type)
{
    return type == TYPE_Q6_K || type == TYPE_Q2_K || type == TYPE_Q3_K || type == TYPE_IQ2_XS ||
           type == TYPE_IQ2_S || type == TYPE_IQ1_M;
}
