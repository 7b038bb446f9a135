/* vector.h - what is built on the vector operations of any instruction set.
 *
 * The kernels of this folder are written once. A file in x86/ or arm/ includes its own operations, and then
 * the kernels that it wants. */
#pragma once

#include "kernels/simd/inline.h"

/* Four bytes in every lane. */
KERNEL_PART vi vi_broadcast(const void *data)
{
    return vi_set(load_four_bytes(data));
}

/* Relative error under 3e-7. Exactly 0 from -88 down, and constant from 88 up. NaN stays NaN. */
KERNEL_PART vf vf_exp(vf x)
{
    x = vf_min(vf_set(88), vf_max(vf_set(-88), x));
    vi power = vf_round(x * 1.44269504f);
    vf n = vf_from_int(power);
    vf r = vf_fnma(n, vf_set(-2.12194440e-4f), vf_fnma(n, vf_set(0.693359375f), x)); /* x - n ln 2 */
    vf series = vf_fma(r, vf_set(1.0f / 720), vf_set(1.0f / 120));
    series = vf_fma(r, series, vf_set(1.0f / 24));
    series = vf_fma(r, series, vf_set(1.0f / 6));
    series = vf_fma(r, series, vf_set(0.5f));
    series = vf_fma(r, series, vf_set(1));
    series = vf_fma(r, series, vf_set(1));
    return series * (vf)vi_left32(vi_add32(power, vi_set(127)), 23);
}
