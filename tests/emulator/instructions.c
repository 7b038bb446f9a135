/* The instructions in which a whole warp takes part. Operands are in each lane's `in`, in the order of PTX.
 */
#include "base/half.h"
#include "card.h"
#include "layouts.h"

float half_values[1 << 16];

void instructions_start(void)
{
    for (uint32_t bits = 0; bits < 1 << 16; bits++)
        half_values[bits] = f16_to_float((uint16_t)bits);
}

/* in[1] is the lane to read. */
void shuffle(fiber *lanes)
{
    for (int i = 0; i < LANES; i++)
        lanes[i].out[0] = lanes[lanes[i].in[1] % LANES].in[0];
}

static void give_to_all(fiber *lanes, uint32_t result)
{
    for (int i = 0; i < LANES; i++)
        lanes[i].out[0] = result;
}

void reduce_largest(fiber *lanes)
{
    uint32_t largest = 0;
    for (int i = 0; i < LANES; i++)
        largest = lanes[i].in[0] > largest ? lanes[i].in[0] : largest;
    give_to_all(lanes, largest);
}

void reduce_total(fiber *lanes)
{
    uint32_t total = 0;
    for (int i = 0; i < LANES; i++)
        total += lanes[i].in[0];
    give_to_all(lanes, total);
}

static inline void load_four_matrices(fiber *lanes, int transposed)
{
    for (int i = 0; i < LANES; i++) {
        uintptr_t offset = (uintptr_t)lanes[i].address - (uintptr_t)block_shared;
        if (offset % 16 || offset >= block_shared_bytes)
            caught("gives ldmatrix a row that is misaligned, or not in shared memory");
    }
    for (int i = 0; i < LANES; i++)
        for (int index = 0; index < 4; index++) {
            uint16_t halves[2];
            for (int half = 0; half < 2; half++)
                halves[half] = ((const uint16_t *)lanes[loaded_from_lane(i, index, half, transposed)]
                                    .address)[loaded_from_half(i, half, transposed)];
            memcpy(&lanes[i].out[index], halves, sizeof halves);
        }
}

void ldmatrix(fiber *lanes)
{
    load_four_matrices(lanes, 0);
}

void ldmatrix_transposed(fiber *lanes)
{
    load_four_matrices(lanes, 1);
}

typedef float eight_floats __attribute__((vector_size(32)));

/* Floats also hold every sum of 32 products of bytes exactly. */
static inline void widen(float *out, const uint32_t *words, int count, bool halves)
{
    for (int i = 0; i < count; i++)
        out[i] = halves ? half_values[((const uint16_t *)words)[i]] : (float)((const int8_t *)words)[i];
}

/* Each lane has so many registers of A, B and C. */
static inline __attribute__((always_inline)) void multiply(fiber *lanes, bool halves, int a_count,
                                                           int b_count, int c_count)
{
    const int rows = 4 * c_count, depth = b_count * (halves ? 8 : 16);
    uint32_t a_words[16][8], b_words[8][8];
    float a[16][32], b[8][32];
    eight_floats sums[16] = {{0}};
    for (int i = 0; i < LANES; i++) {
        for (int index = 0; index < a_count; index++)
            a_words[a_row(i, index)][a_word(i, index)] = lanes[i].in[index];
        for (int index = 0; index < b_count; index++)
            b_words[b_column(i)][b_word(i, index)] = lanes[i].in[4 + index];
    }
    for (int row = 0; row < rows; row++)
        widen(a[row], a_words[row], depth, halves);
    for (int column = 0; column < 8; column++)
        widen(b[column], b_words[column], depth, halves);
    for (int k = 0; k < depth; k++) {
        eight_floats across = {b[0][k], b[1][k], b[2][k], b[3][k], b[4][k], b[5][k], b[6][k], b[7][k]};
        for (int row = 0; row < rows; row++)
            sums[row] += a[row][k] * across;
    }
    for (int i = 0; i < LANES; i++)
        for (int index = 0; index < c_count; index++) {
            float sum = sums[c_row(i, index)][c_column(i, index)];
            uint32_t c = lanes[i].in[6 + index];
            lanes[i].out[index] = halves ? float_bits(float_from_bits(c) + sum) : c + (uint32_t)(int32_t)sum;
        }
}

void mma_8x8x16_bytes(fiber *lanes)
{
    multiply(lanes, false, 1, 1, 2);
}

void mma_16x8x32_bytes(fiber *lanes)
{
    multiply(lanes, false, 4, 2, 4);
}

void mma_16x8x8_halves(fiber *lanes)
{
    multiply(lanes, true, 2, 1, 4);
}

void mma_16x8x16_halves(fiber *lanes)
{
    multiply(lanes, true, 4, 2, 4);
}
