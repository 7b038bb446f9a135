/* formats.h - how activations and cached keys and values are laid out for the kernels.
 *
 * The functions are pure, own nothing, and may be called on any thread. portable/ has their code. */
#pragma once

#include "gguf/types.h"

#define HEAD_SIZE 128

/* What a row of activations is packed as before a product. Each type of weights takes one of these. */
typedef enum { INPUT_F32, INPUT_BF16, INPUT_Q8_32, INPUT_Q8_256, INPUT_FORMAT_COUNT } input_format;

/* Quantized rows are arrays of blocks of this many values, which is a K-quant's block. A block has 8 groups
 * of 32. */
#define INPUT_BLOCK 256

/* Scales are f32 throughout: Laguna's activations pass the f16 range. Quants lie in [-127, 127]. */

/* For Q8_0 and the other weights that are summed as floats group by group. A value is its group's scale *
 * quant. A row's last block may be partly used. */
typedef struct {
    int8_t quants[INPUT_BLOCK];
    float scales[8];
    int32_t offsets[8]; /* -128 times the group's sum of quants, which cancels 128 added to each weight */
} input_q8_32;

/* For K-quants, whose blocks are summed as integers: a value is scale * (quant << its group's shift). The
 * shifts keep an outlier from coarsening the other groups. On trained weights that removes three quarters of
 * the error. */
typedef struct {
    int8_t quants[INPUT_BLOCK];
    int32_t shifts[8];
    int16_t sums_of_32[8]; /* of shifted quants; the weights' minimums multiply them */
    float scale;
    float padding[3];       /* to whole cache lines */
    int16_t sums_of_16[16]; /* the same sums, for weights that have a scale for every 16 */
    /* For Q6_K, whose quants are stored 32 too high, on CPUs that sum products in 16 bits. Each is -32 times
     * the sum of 16 unshifted quants, in two parts for the two halves of a lane: columns 0, 1, 4, 5... and
     * columns 2, 3, 6, 7... A sum that starts from one may wrap on the way, but ends within range. */
    int16_t centring[16][2];
} input_q8_256;

#define LARGEST_SHIFT 3
_Static_assert((32 * 127 << LARGEST_SHIFT) <= INT16_MAX, "a group's sum fits");
_Static_assert((INPUT_BLOCK * 127LL * 63 * 128 << LARGEST_SHIFT) <= INT32_MAX,
               "a block of Q6_K's products fits");

/* The least shift with which a group fits 8 bits, from the largest magnitudes in the group and in its block.
 * It counts the doublings that take the group past the block's largest. */
static inline int group_shift(float in_group, float in_block)
{
    int shift = 0;
    for (int i = 1; i <= LARGEST_SHIFT; i++)
        shift += in_group * (float)(1 << i) > in_block;
    return shift;
}

/* What to multiply values by, so that `largest` becomes 127. It is 0 for values so small that the gain
 * could overflow. */
static inline float quantizer_gain(float largest)
{
    return largest > 1e-30f ? 127 / largest : 0;
}

/* The size of a packed row of `length` values. */
size_t input_row_bytes(input_format format, int length);

/* Gives `length` weights as floats, which must be whole blocks. NVFP4's scale for the whole matrix is left to
 * the caller. */
bool can_decode(tensor_type type);
void decode_row(float *out, tensor_type type, const uint8_t *row, int length);

/* The reverse, for the float types and Q8_0. */
bool can_encode(tensor_type type);
void encode_row(uint8_t *out, tensor_type type, const float *in, int length);

/* A page is one head's keys, then its values, for KV_PAGE positions. Each side has its own type. */
#define KV_PAGE 64
#define KV_SIDE_VALUES (KV_PAGE * HEAD_SIZE)

typedef enum { KV_KEYS, KV_VALUES, KV_SIDES } kv_side;

/* Where item `i` of a position's `width` items lies. Values are [KV_PAGE][width]. Keys are transposed,
 * [width][KV_PAGE], so that both products of attention run along vectors and need no horizontal sums. */
static inline int kv_index(kv_side side, int cell, int i, int width)
{
    return side == KV_KEYS ? i * KV_PAGE + cell : cell * width + i;
}

/* A side as TYPE_Q8_0 or TYPE_Q4_0, with an f16 scale for every 32 values of a head, chosen as ggml chooses
 * it. kv_index places both scales and quants. A q4_0 byte holds quant + 8 of value i in its low half, and of
 * value i + 64 in its high half. A side as TYPE_F16 is just the values. */
typedef struct {
    uint16_t scales[KV_SIDE_VALUES / 32];
    uint8_t quants[];
} kv_quantized;

/* A side's `type` is one of those three. */
size_t kv_side_bytes(tensor_type type);
/* Rounds head[HEAD_SIZE] into one cell of the side at `out`, and leaves the other cells alone. */
void kv_side_store(void *out, kv_side side, tensor_type type, int cell, const float *head);

/* A query for quantized keys, which are multiplied as 16-bit integers. A value is scale * quant. */
typedef struct {
    int16_t quants[HEAD_SIZE];
    float scale;
} query_q16;

void round_query(query_q16 *out, const float *in);

/* What to multiply values by, so that `largest` becomes the largest i16. */
static inline float q16_gain(float largest)
{
    return largest > 1e-30f ? INT16_MAX / largest : 0;
}
