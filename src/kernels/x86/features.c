/* features.c - which of x86's optional instructions this CPU has.
 *
 * __builtin_cpu_supports also checks that the system saves the wide registers. The features that older
 * compilers do not know by name are read from CPUID, and only ever add to one that they do know. */
#include "kernels/x86/x86.h"

#include <cpuid.h>

#define ZEN5_FAMILY 0x1a

bool x86_has_avx2(void)
{
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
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

/* Whether a bit is set in EAX of CPUID's leaf 7, subleaf 1. Subleaf 0 says whether that subleaf exists. */
static bool has_leaf_7_1(unsigned bit)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && eax >= 1 &&
           __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit);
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
    unsigned eax, ebx, ecx, edx;
    if (!__builtin_cpu_is("amd") || !__get_cpuid(1, &eax, &ebx, &ecx, &edx))
        return false;
    unsigned base_family = (eax >> 8) & 15, extended_family = (eax >> 20) & 255;
    return base_family + extended_family >= ZEN5_FAMILY;
}
