#include "base/pci.h"

#include "base/files.h"
#include "base/machine.h"
#include "base/numbers.h"

#include <glob.h>
#include <string.h>

#define DISPLAY_CLASS 0x03 /* the top byte of the three in a class code */
#define INTEL_INTEGRATED_ADDRESS "0000:00:02.0"
/* Firmware gives the GPU in a desktop Ryzen at most 2 GiB. */
#define LEAST_DISCRETE_MEMORY (3072 * MIB)

static const unsigned VENDOR_IDS[] = {
    [VENDOR_NVIDIA] = 0x10de, [VENDOR_AMD] = 0x1002, [VENDOR_INTEL] = 0x8086};

static bool is_discrete(const char *device, const pci_gpu *gpu)
{
    if (gpu->vendor == VENDOR_AMD) {
        size_t memory = machine_read_number(device, "mem_info_vram_total", "");
        return memory != SIZE_MAX && memory >= LEAST_DISCRETE_MEMORY;
    }
    return gpu->vendor == VENDOR_NVIDIA || strcmp(gpu->address, INTEL_INTEGRATED_ADDRESS) != 0;
}

/* `device` is its folder in sysfs. False unless it is one of these vendors' GPUs. */
static bool describe(pci_gpu *out, const char *device)
{
    if (machine_read_number(device, "class", "") >> 16 != DISPLAY_CLASS)
        return false;
    size_t id = machine_read_number(device, "vendor", "");
    for (int vendor = 0; vendor < COUNT_OF(VENDOR_IDS); vendor++) {
        if (VENDOR_IDS[vendor] != id)
            continue;
        out->vendor = (gpu_vendor)vendor;
        snprintf(out->address, sizeof out->address, "%s", strrchr(device, '/') + 1);
        out->is_discrete = is_discrete(device, out);
        return true;
    }
    return false;
}

int pci_list_gpus(const char *sysfs, pci_gpu *out, int most)
{
    glob_t devices = {0};
    int count = 0;
    glob(path_format("%s/bus/pci/devices/*", sysfs).text, 0, NULL, &devices);
    for (size_t i = 0; i < devices.gl_pathc && count < most; i++)
        if (describe(&out[count], devices.gl_pathv[i]))
            count++;
    globfree(&devices);
    return count;
}
