/* finite.h - finding an infinity or a NaN among many floats. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>

/* It does not stop at the first, so that the compiler can use vectors. A NaN fails every comparison. */
static inline bool all_finite(const float *values, size_t count)
{
    int broken = 0;
    for (size_t i = 0; i < count; i++)
        broken |= !(fabsf(values[i]) <= FLT_MAX);
    return !broken;
}
