/* unused_gpu.h - why a GPU that is plugged in is not used, and what would fix it. */
#pragma once

#include "base/pci.h"
#include "device/backend.h"

/* What this build and this machine's drivers have to offer. */
typedef struct {
    const gpu_survey *found;
    bool has_cuda, has_ggml;
} gpu_support;

/* False if there is nothing to say: a back end reaches the GPU, or it is a processor's own beside a better
 * one. */
bool unused_gpu_explain(const pci_gpu *plugged, gpu_support support, error *why);
