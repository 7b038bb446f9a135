/* The GPUs of a build without ggml: there are none. */
#include "device/ggml/gpus.h"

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
