/* Compares layouts.h with NVIDIA's own description of the same instructions, in CuTe. It runs on the host. */
#include "layouts.h"

#include <cstdio>
#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

using namespace cute;

static int agreed, differed;

static void expect(int ours, int theirs)
{
    (ours == theirs ? agreed : differed)++;
}

/* CuTe maps a lane and its element to an index that goes down the rows of A and C, and down the columns of B.
 */
template <class Instruction> static void check_mma(int in_word)
{
    using Traits = MMA_Traits<Instruction>;
    typename Traits::ALayout a;
    typename Traits::BLayout b;
    typename Traits::CLayout c;
    int rows = size<0>(typename Traits::Shape_MNK{});
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0; i < size<1>(a); i++)
            expect(a_row(lane, i / in_word) + rows * (a_word(lane, i / in_word) * in_word + i % in_word),
                   a(lane, i));
        for (int i = 0; i < size<1>(b); i++)
            expect(b_column(lane) + 8 * (b_word(lane, i / in_word) * in_word + i % in_word), b(lane, i));
        for (int i = 0; i < size<1>(c); i++)
            expect(c_row(lane, i) + rows * c_column(lane, i), c(lane, i));
    }
}

/* Both sides map a lane and one of its bits to a bit of the matrices. */
template <class Instruction> static void check_ldmatrix(int transposed)
{
    typename Copy_Traits<Instruction>::SrcLayout source;
    typename Copy_Traits<Instruction>::DstLayout destination;
    for (int lane = 0; lane < 32; lane++)
        for (int i = 0; i < 8; i++)
            expect(source(loaded_from_lane(lane, i / 2, i % 2, transposed),
                          16 * loaded_from_half(lane, i % 2, transposed)),
                   destination(lane, 16 * i));
}

int main()
{
    check_mma<SM75_8x8x16_S32S8S8S32_TN>(4);
    check_mma<SM75_16x8x8_F32F16F16F32_TN>(2);
    check_mma<SM80_16x8x32_S32S8S8S32_TN>(4);
    check_mma<SM80_16x8x16_F32F16F16F32_TN>(2);
    check_ldmatrix<SM75_U32x4_LDSM_N>(0);
    check_ldmatrix<SM75_U16x8_LDSM_T>(1);
    printf(differed ? "%d elements differ\n" : "%d elements agree\n", differed ? differed : agreed);
    return differed != 0;
}
