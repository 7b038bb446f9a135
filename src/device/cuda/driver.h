/* driver.h - NVIDIA's driver library, loaded at run time, so that the same program starts without it.
 *
 * It owns one table of the driver's calls, which lasts as long as the process. Any thread may use it once
 * driver_load has succeeded. */
#pragma once

#include "base/error.h"

#include <cudaTypedefs.h>

/* CALL(name without "cu", the CUDA version that last changed its signature, as cudaTypedefs.h numbers it).
 * cuda.h renames calls by macro, and the driver exports every revision of one. We ask for those that were
 * current in CUDA 12.0, which fixes their types whichever toolkit built us. */
#define EACH_DRIVER_CALL(CALL)                                                                               \
    CALL(Init, 2000)                                                                                         \
    CALL(GetErrorString, 6000)                                                                               \
    CALL(DeviceGetCount, 2000)                                                                               \
    CALL(DeviceGet, 2000)                                                                                    \
    CALL(DeviceGetName, 2000)                                                                                \
    CALL(DeviceGetAttribute, 2000)                                                                           \
    CALL(DeviceGetPCIBusId, 4010)                                                                            \
    CALL(DevicePrimaryCtxRetain, 7000)                                                                       \
    CALL(DevicePrimaryCtxRelease, 11000)                                                                     \
    CALL(CtxSetCurrent, 4000)                                                                                \
    CALL(ModuleLoadData, 2000)                                                                               \
    CALL(ModuleGetFunction, 2000)                                                                            \
    CALL(FuncSetAttribute, 9000)                                                                             \
    CALL(MemGetInfo, 3020)                                                                                   \
    CALL(MemAlloc, 3020)                                                                                     \
    CALL(MemFree, 3020)                                                                                      \
    CALL(MemHostAlloc, 2020)                                                                                 \
    CALL(MemFreeHost, 2000)                                                                                  \
    CALL(MemHostRegister, 6050)                                                                              \
    CALL(MemHostUnregister, 4000)                                                                            \
    CALL(MemcpyDtoH, 3020)                                                                                   \
    CALL(MemcpyHtoDAsync, 3020)                                                                              \
    CALL(MemcpyDtoHAsync, 3020)                                                                              \
    CALL(MemsetD8Async, 3020)                                                                                \
    CALL(LaunchKernel, 4000)                                                                                 \
    CALL(StreamCreate, 2000)                                                                                 \
    CALL(StreamDestroy, 4000)                                                                                \
    CALL(StreamQuery, 2000)                                                                                  \
    CALL(StreamWaitEvent, 3020)                                                                              \
    CALL(StreamWaitValue32, 11070)                                                                           \
    CALL(StreamBeginCapture, 10010)                                                                          \
    CALL(StreamEndCapture, 10000)                                                                            \
    CALL(EventCreate, 2000)                                                                                  \
    CALL(EventDestroy, 4000)                                                                                 \
    CALL(EventRecord, 2000)                                                                                  \
    CALL(EventQuery, 2000)                                                                                   \
    CALL(EventElapsedTime, 2000)                                                                             \
    CALL(GraphInstantiateWithFlags, 11040)                                                                   \
    CALL(GraphLaunch, 10000)                                                                                 \
    CALL(GraphExecDestroy, 10000)                                                                            \
    CALL(GraphDestroy, 10000)

#define DRIVER_ABI 12000 /* CUDA 12.0 */

typedef struct {
#define DRIVER_FIELD(name, version) PFN_cu##name##_v##version name;
    EACH_DRIVER_CALL(DRIVER_FIELD)
#undef DRIVER_FIELD
    int version;       /* the newest CUDA that it supports, as 1000 * major + 10 * minor */
    bool sees_no_card; /* it did not start because there is no card, which is no fault to warn of */
} cuda_driver;

/* Filled by driver_load, and constant from then on. */
extern cuda_driver driver;

/* Any thread may call it, any number of times. The message names the cause and the remedy. */
bool driver_load(error *err);

/* The driver's own words for a result. Never NULL. */
const char *driver_describe(CUresult result);
