/* half.h - 16-bit floats in plain C. Rounding is to nearest even, as the hardware's is.
 *
 * An f16 has a sign, 5 bits of exponent with a bias of 15, and 10 of fraction. An f32 has a sign, 8 with a
 * bias of 127, and 23. So the fraction shifts by 13 bits, and the exponent's bias differs by 112. A bf16 is
 * the upper half of an f32. */
#pragma once

#include <stdint.h>
#include <string.h>

#define F16_MAX 65504.0f

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float f16_to_float(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude >= 0x7c00) /* infinity or NaN */
        return float_from_bits(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400) /* zero or subnormal: a count of 2^-24 */
        return float_from_bits(sign | float_bits((float)magnitude * 0x1p-24f));
    return float_from_bits(sign | ((magnitude << 13) + (112u << 23)));
}

/* Saturates at F16_MAX instead of overflowing. NaN stays NaN. */
static inline uint16_t f16_from_float(float value)
{
    uint32_t sign = float_bits(value) >> 16 & 0x8000, magnitude = float_bits(value) & 0x7fffffff;
    if (magnitude > 0x7f800000)
        return 0x7e00;
    if (magnitude >= float_bits(F16_MAX))
        return (uint16_t)(sign | 0x7bff);
    /* The last bit of 0.5f is worth 2^-24, so adding that leaves the rounded subnormal in the low bits. */
    if (magnitude < float_bits(0x1p-14f))
        return (uint16_t)(sign | (float_bits(float_from_bits(magnitude) + 0.5f) & 0xffff));
    /* Adding just under half of the last place, and one more if that place is odd, rounds ties to even. */
    uint32_t rounding = 0xfff + (magnitude >> 13 & 1);
    return (uint16_t)(sign | (magnitude - (112u << 23) + rounding) >> 13);
}

static inline float bf16_to_float(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

static inline uint16_t bf16_from_float(float value)
{
    uint32_t bits = float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000) /* rounding could turn a NaN into another value */
        return 0x7fc0;
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
