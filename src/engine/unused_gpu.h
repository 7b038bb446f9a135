/* unused_gpu.h - why a GPU that is plugged in is not used, and what would fix it. Pure functions. */
#pragma once

#include "base/pci.h"
#include "device/backend.h"

/* Whether a back end reaches the GPU, or it is a processor's own beside a better one. */
bool gpu_is_accounted_for(const pci_gpu *plugged, const gpu_survey *s);

/* False if it is accounted for, so that there is nothing to say. */
bool unused_gpu_explain(const pci_gpu *plugged, const gpu_survey *s, error *why);
