/* encoding_ggml.c - encoding.h in a build with ggml. */
#include "convert/encoding.h"
#include "kernels/formats.h"

#include <ggml.h>

bool encoding_prepare(tensor_type type, bool has_importance, error *err)
{
    enum ggml_type theirs = (enum ggml_type)type;
    if (can_encode(type))
        return true;
    if (theirs >= GGML_TYPE_COUNT || !ggml_is_quantized(theirs) || !ggml_get_type_traits(theirs)->to_float)
        return fail(err, "which is not one for weights");
    if (!has_importance && ggml_quantize_requires_imatrix(theirs))
        return fail(err, "which needs an importance matrix that covers it; give one with --imatrix");
    ggml_quantize_init(theirs);
    return true;
}

void encoding_write_row(uint8_t *out, tensor_type type, const float *in, int length, const float *importance)
{
    if (can_encode(type))
        encode_row(out, type, in, length);
    else
        ggml_quantize_chunk((enum ggml_type)type, in, out, 0, 1, length, importance);
}
