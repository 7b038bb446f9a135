/* With emulate.h, a CPU that has a vector width has all of its extensions. */
#include "kernels/x86/x86.h"

bool x86_has_avx2(void)
{
    return __builtin_cpu_supports("avx2");
}

bool x86_has_avx512(void)
{
    return __builtin_cpu_supports("avx512bw");
}

bool x86_has_avx2_vnni(void)
{
    return true;
}

bool x86_has_avx512_vnni(void)
{
    return true;
}

bool x86_has_avx512_bf16(void)
{
    return true;
}

bool x86_is_zen5(void)
{
    return false;
}
