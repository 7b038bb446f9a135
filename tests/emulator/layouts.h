/* layouts.h - which lane holds which element, for mma and ldmatrix. A test compares these with CuTe's.
 *
 * `index` counts a lane's 32-bit registers. One holds 4 bytes or 2 halves that are adjacent in depth. */
#pragma once

static inline int a_row(int lane, int index)
{
    return lane / 4 + index % 2 * 8;
}

static inline int a_word(int lane, int index)
{
    return lane % 4 + index / 2 * 4;
}

static inline int b_column(int lane)
{
    return lane / 4;
}

static inline int b_word(int lane, int index)
{
    return lane % 4 + index * 4;
}

static inline int c_row(int lane, int index)
{
    return lane / 4 + index / 2 * 8;
}

static inline int c_column(int lane, int index)
{
    return lane % 4 * 2 + index % 2;
}

/* Half `half` of register `index` comes from the row whose address this lane gave... */
static inline int loaded_from_lane(int lane, int index, int half, int transposed)
{
    return 8 * index + (transposed ? lane % 4 * 2 + half : lane / 4);
}

/* ...and is this half of it. */
static inline int loaded_from_half(int lane, int half, int transposed)
{
    return transposed ? lane / 4 : lane % 4 * 2 + half;
}
