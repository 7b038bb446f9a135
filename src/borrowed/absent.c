/* A build without ggml has only our own weight types. */
#include "borrowed/codebooks.h"
#include "borrowed/types.h"

const codebook_entry *codebook_of(tensor_type type)
{
    (void)type;
    return NULL;
}

static bool refuse_type(error *err)
{
    return fail(err, "which needs ggml; install it, or micromamba to fetch it, and run make again");
}

bool borrowed_kernel_add(kernels *k, tensor_type type, error *err)
{
    (void)k;
    (void)type;
    return refuse_type(err);
}

bool any_type_can_decode(tensor_type type)
{
    return is_own_type(type);
}

void any_type_decode(float *out, tensor_type type, const uint8_t *row, int length)
{
    decode_row(out, type, row, length);
}

bool any_type_prepare_encoding(tensor_type type, bool has_importance, error *err)
{
    (void)has_importance;
    return encode_row(&(uint8_t){0}, type, &(float){0}, 0) || refuse_type(err);
}

void any_type_encode(uint8_t *out, tensor_type type, const float *in, int length, const float *importance)
{
    (void)importance;
    encode_row(out, type, in, length);
}
