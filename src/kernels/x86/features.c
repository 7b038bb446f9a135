/* __builtin_cpu_supports also checks that the system saves the wide registers. The features that older
 * compilers do not know by name are read from CPUID, and only ever add to one that they do know. */
#include "kernels/x86/x86.h"

#include <cpuid.h>

bool x86_has_avx2(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

bool x86_has_avx512(void)
{
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

bool x86_has_avx512_vnni(void)
{
    return __builtin_cpu_supports("avx512vnni");
}

static bool has_leaf_7_1(unsigned bit)
{
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) &&
           (a & bit);
}

bool x86_has_avx2_vnni(void)
{
    return has_leaf_7_1(bit_AVXVNNI);
}

bool x86_has_avx512_bf16(void)
{
    return has_leaf_7_1(bit_AVX512BF16);
}

bool x86_is_zen5(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_is("amd") && __get_cpuid(1, &a, &b, &c, &d) && (a >> 8 & 15) + (a >> 20 & 255) >= 26;
}
