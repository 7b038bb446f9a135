/* encoding_ggml.c - encoding.h in a build with ggml. */
#include "convert/encoding.h"
#include "device/ggml/library.h"
#include "kernels/formats.h"

bool encoding_prepare(tensor_type type, bool has_importance, error *err)
{
    enum ggml_type theirs = (enum ggml_type)type;
    if (can_encode(type))
        return true;
    if (!ggml_load(err))
        return fail(err, "which only ggml can write, and %s", err->message);
    if (theirs >= GGML_TYPE_COUNT || !ggml.is_quantized(theirs) || !ggml.get_type_traits(theirs)->to_float)
        return fail(err, "which is not one for weights");
    if (!has_importance && ggml.quantize_requires_imatrix(theirs))
        return fail(err, "which needs an importance matrix that covers it; give one with --imatrix");
    ggml.quantize_init(theirs);
    return true;
}

void encoding_write_row(uint8_t *out, tensor_type type, const float *in, int length, const float *importance)
{
    if (can_encode(type))
        encode_row(out, type, in, length);
    else
        ggml.quantize_chunk((enum ggml_type)type, in, out, 0, 1, length, importance);
}
