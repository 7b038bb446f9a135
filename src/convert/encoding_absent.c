/* encoding_absent.c - encoding.h in a build without ggml. */
#include "convert/encoding.h"
#include "kernels/formats.h"

bool encoding_prepare(tensor_type type, bool has_importance, error *err)
{
    (void)has_importance;
    return can_encode(type) || fail(err, "which only ggml can write; build Lagoon with `make GGML=fetch`");
}

void encoding_write_row(uint8_t *out, tensor_type type, const float *in, int length, const float *importance)
{
    (void)importance;
    encode_row(out, type, in, length);
}
