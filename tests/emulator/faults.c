#include "faults.h"

#include "base/numbers.h"
#include "device/cuda/state.h"

#include <stdlib.h>
#include <unistd.h>

bool fault_is_on(const char *name)
{
    const char *chosen = getenv("LAGOON_EMULATED_FAULT");
    size_t length = strlen(name);
    return chosen && strncmp(chosen, name, length) == 0 &&
           (!chosen[length] || (chosen[length] == ':' && access(chosen + length + 1, F_OK) == 0));
}

bool is_hollow(size_t bytes)
{
    return bytes >= 64 * MIB && getenv("LAGOON_EMULATED_HOLLOW");
}

__typeof__(host_run_experts) __real_host_run_experts, __wrap_host_run_experts;
__typeof__(weights_upload) __real_weights_upload, __wrap_weights_upload;

void __wrap_host_run_experts(host_experts *h, int layer, float *normed, int rows, float *sum)
{
    while (fault_is_on("dead-worker"))
        pause();
    __real_host_run_experts(h, layer, normed, rows, sum);
}

/* The self-check's model has no file, and needs its weights. */
bool __wrap_weights_upload(cuda_stage *g, upload_progress *shown, error *err)
{
    return (g->setting.model->file && is_hollow(SIZE_MAX)) || __real_weights_upload(g, shown, err);
}
