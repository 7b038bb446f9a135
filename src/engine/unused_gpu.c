#include "engine/unused_gpu.h"

static const char *const VENDOR_NAMES[] = {
    [VENDOR_NVIDIA] = "NVIDIA", [VENDOR_AMD] = "AMD", [VENDOR_INTEL] = "Intel"};

static bool is_accounted_for(const pci_gpu *plugged, const gpu_survey *s)
{
    for (const found_gpu *d = s->all; d < s->all + s->count; d++) {
        if (d->planned.remote || d->rank == GPU_IF_NAMED)
            continue;
        /* Some drivers give no address, and then the device may be this one. */
        if (!plugged->is_discrete || !d->address[0] || strcmp(d->address, plugged->address) == 0)
            return true;
    }
    return false;
}

static const char *cause(const pci_gpu *plugged, gpu_support support)
{
    if (plugged->vendor != VENDOR_NVIDIA)
        return support.has_ggml
                   ? "ggml does not find it; for Vulkan, run `sudo apt install mesa-vulkan-drivers` "
                     "and `sudo usermod -aG render $USER`, and log in again"
                   : "this build has no ggml; install micromamba, and run `make GGML=fetch`";
    if (!support.has_cuda)
        return "this build has no CUDA kernels; build with `make NVCC=fetch`";
    const char *obstacle = support.found->obstacle.message;
    return obstacle[0] ? obstacle
                       : "NVIDIA's driver does not list it; check nvidia-smi and CUDA_VISIBLE_DEVICES";
}

bool unused_gpu_explain(const pci_gpu *plugged, gpu_support support, error *why)
{
    if (is_accounted_for(plugged, support.found))
        return false;
    error_set(why, "the %s GPU at %s is not used: %s", VENDOR_NAMES[plugged->vendor], plugged->address,
              cause(plugged, support));
    return true;
}
