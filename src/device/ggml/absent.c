/* A build without ggml: it has no GPUs, and only our own weight types. */
#include "device/ggml/gpus.h"
#include "device/ggml/types.h"

static bool refuse(error *err)
{
    return fail(err,
                "this build has no GPU support; install ggml and build again, as docs/gpus.md describes");
}

const char *gpus_library_version(void)
{
    return NULL;
}

bool gpus_find(const gpu_choice *choice, plan_machine *machine, gpu **handles, error *err)
{
    (void)handles;
    machine->gpu_count = 0;
    return (!choice->workers && (!choice->names || strcmp(choice->names, "none") == 0)) || refuse(err);
}

bool gpus_print(const gpu_choice *choice, FILE *to, error *err)
{
    (void)choice;
    (void)to;
    return refuse(err);
}

bool gpu_measure(gpu *handle, plan_gpu *described, error *err)
{
    (void)handle;
    (void)described;
    return refuse(err);
}

stage *gpu_open(gpu *handle, const stage_setting *setting, int index, stage *cpu, error *err)
{
    (void)handle;
    (void)setting;
    (void)index;
    (void)cpu;
    refuse(err);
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
