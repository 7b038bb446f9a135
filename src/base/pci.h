/* pci.h - the GPUs that are plugged in, whether or not any driver or library reaches them.
 *
 * It only reads sysfs, and any thread may call it. */
#pragma once

#include <stdbool.h>

typedef enum { VENDOR_NVIDIA, VENDOR_AMD, VENDOR_INTEL } gpu_vendor;

typedef struct {
    gpu_vendor vendor;
    char address[32]; /* such as 0000:01:00.0 */
    bool is_discrete; /* as far as can be told; not the small GPU inside a processor */
} pci_gpu;

/* Fills out[most] and returns how many it wrote. `sysfs` is where that file system is mounted. Other vendors'
 * display devices, such as a server's console, are left out. */
int pci_list_gpus(const char *sysfs, pci_gpu *out, int most);
