/* vector.h - what is built on the vector operations of any instruction set.
 *
 * The kernels of this folder are written once. A file in x86/ or arm/ includes its own operations, and then
 * the kernels that it wants, so each is compiled anew for every instruction set. x86/vector_avx512.h says
 * what each operation does.
 *
 * Like all kernels they own nothing and may run on any thread. Their working memory is on the stack. */
#pragma once

#include "kernels/simd/inline.h"

/* The four bytes at `data`, in every lane. */
KERNEL_PART vi vi_broadcast(const void *data)
{
    return vi_set(load_four_bytes(data));
}

/* e^x, with a relative error under 3e-7. It is exactly 0 from -88 down, and constant from 88 up. NaN
 * stays NaN.
 *
 * With n the whole number nearest to x / ln 2, e^x is 2^n * e^r for a small remainder r. e^r is a Taylor
 * series, and 2^n is built in a float's exponent. ln 2 is split into a short part and a correction, so that n
 * times the first is exact. */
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
