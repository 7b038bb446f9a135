/* driver.c - opens libcuda.so.1 once, and fills the table through the driver's own cuGetProcAddress. Unlike
 * dlsym, that is told which revision of a call we expect. */
#include "device/cuda/driver.h"

#include "base/dynamic.h"

#include <pthread.h>
#include <stddef.h>
#include <string.h>

/* The first drivers for CUDA 12 and 13. Code from a toolkit runs on any driver of its major version. */
#define FIRST_DRIVER (CUDA_VERSION >= 13000 ? 580 : 525)

cuda_driver driver;
static error obstacle; /* why the driver cannot be used; empty if it can */

const char *driver_describe(CUresult result)
{
    const char *text = NULL;
    driver.GetErrorString(result, &text);
    return text ? text : "unknown error";
}

static bool bind_calls(PFN_cuGetProcAddress_v12000 find, error *err)
{
#define DRIVER_ENTRY(name, version) {"cu" #name, offsetof(cuda_driver, name)},
    static const struct {
        const char *name;
        size_t offset;
    } CALLS[] = {EACH_DRIVER_CALL(DRIVER_ENTRY)};
    for (size_t i = 0; i < sizeof CALLS / sizeof *CALLS; i++) {
        void *entry = NULL; /* the search can succeed without finding one */
        if (find(CALLS[i].name, &entry, DRIVER_ABI, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) !=
                CUDA_SUCCESS ||
            !entry)
            return fail(err, "NVIDIA's driver lacks %s; install driver %d or later", CALLS[i].name,
                        FIRST_DRIVER);
        memcpy((char *)&driver + CALLS[i].offset, &entry, sizeof entry);
    }
    return true;
}

static bool start(error *err)
{
    CUresult result = driver.Init(0);
    driver.sees_no_card = result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY;
    if (driver.sees_no_card)
        return fail(err, "NVIDIA's driver finds no card; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    if (result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)
        return fail(err, "NVIDIA's driver was updated while the old one runs; restart the machine");
    return result == CUDA_SUCCESS ||
           fail(err, "NVIDIA's driver does not start (%s); check nvidia-smi", driver_describe(result));
}

static bool load(error *err)
{
    PFN_cuDriverGetVersion_v2020 get_version;
    PFN_cuGetProcAddress_v12000 find;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library || !dynamic_look_up(library, "cuDriverGetVersion", &get_version) ||
        get_version(&driver.version) != CUDA_SUCCESS)
        return fail(err,
                    "NVIDIA's driver (libcuda.so.1) is not installed; for an NVIDIA card, install driver %d "
                    "or later (under WSL, in Windows), and give a container --gpus all",
                    FIRST_DRIVER);
    if (driver.version / 1000 < CUDA_VERSION / 1000 ||
        !dynamic_look_up(library, "cuGetProcAddress_v2", &find))
        return fail(err,
                    "NVIDIA's driver supports CUDA %d.%d, and this build needs CUDA %d; install driver %d or "
                    "later, or build with the nvcc of CUDA 12",
                    driver.version / 1000, driver.version % 1000 / 10, CUDA_VERSION / 1000, FIRST_DRIVER);
    return bind_calls(find, err) && start(err);
}

static void load_once(void)
{
    load(&obstacle);
}

bool driver_load(error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return !obstacle.message[0] || fail(err, "%s", obstacle.message);
}
