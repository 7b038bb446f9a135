#include "engine/unused_gpu.h"

static const char *const VENDOR_NAMES[] = {
    [VENDOR_NVIDIA] = "NVIDIA", [VENDOR_AMD] = "AMD", [VENDOR_INTEL] = "Intel"};

bool gpu_is_accounted_for(const pci_gpu *plugged, const gpu_survey *s)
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

static const char *cause(const pci_gpu *plugged, const gpu_survey *s)
{
    if (plugged->vendor == VENDOR_NVIDIA && s->cuda_obstacle.message[0])
        return s->cuda_obstacle.message;
    if (plugged->vendor == VENDOR_NVIDIA)
        return "NVIDIA's driver does not list it; check nvidia-smi and CUDA_VISIBLE_DEVICES";
    if (s->ggml_obstacle.message[0])
        return s->ggml_obstacle.message;
    return "ggml does not find it; install Mesa's Vulkan drivers, as with `sudo apt install "
           "mesa-vulkan-drivers`, "
           "run `sudo usermod -aG render $USER`, and log in again. If the system's ggml has no Vulkan, build "
           "with `make GGML=fetch`";
}

bool unused_gpu_explain(const pci_gpu *plugged, const gpu_survey *s, error *why)
{
    if (gpu_is_accounted_for(plugged, s))
        return false;
    error_set(why, "the %s GPU at %s is not used: %s", VENDOR_NAMES[plugged->vendor], plugged->address,
              cause(plugged, s));
    return true;
}
