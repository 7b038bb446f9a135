#include "kernels/x86/attend.h"
#include "kernels/x86/matmul_float.h"
#include "kernels/x86/matmul_quant.h"
#include "kernels/x86/rowwise.h"
#include "kernels/x86/x86.h"

void avx512_fill(kernels *k)
{
    fill_matmul_float(k);
    fill_matmul_quant(k);
    fill_rowwise(k);
    fill_attention(k);
}
