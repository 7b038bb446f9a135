#define USE_VNNI 1

#include "kernels/x86/matmul_quant.h"
#include "kernels/x86/x86.h"

void avx2_vnni_fill(kernels *k)
{
    fill_matmul_quant(k);
}
