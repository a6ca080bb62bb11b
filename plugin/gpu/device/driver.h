/* The CUDA driver's entry points, each at the version whose signature we call. */
#ifndef HW_GPU_DRIVER_H
#define HW_GPU_DRIVER_H

#include <cuda.h>
#include <cudaTypedefs.h>
#include <stdbool.h>

#include "plugin/base/error.h"

/* The names lack "cu", since cuda.h turns many of the full ones into macros. */
#define HW_CUDA_FUNCTIONS(X)                                                                       \
    X(CtxEnablePeerAccess, 4000)                                                                   \
    X(CtxGetDevice, 2000)                                                                          \
    X(CtxGetStreamPriorityRange, 5050)                                                             \
    X(CtxPopCurrent, 4000)                                                                         \
    X(CtxPushCurrent, 4000)                                                                        \
    X(DeviceGet, 2000)                                                                             \
    X(DeviceGetAttribute, 2000)                                                                    \
    X(DeviceGetCount, 2000)                                                                        \
    X(DeviceGetName, 2000)                                                                         \
    X(DeviceGetP2PAttribute, 8000)                                                                 \
    X(DeviceGetPCIBusId, 4010)                                                                     \
    X(DeviceGetUuid, 11040)                                                                        \
    X(DevicePrimaryCtxGetState, 7000)                                                              \
    X(DevicePrimaryCtxRelease, 11000)                                                              \
    X(DevicePrimaryCtxRetain, 7000)                                                                \
    X(DeviceTotalMem, 3020)                                                                        \
    X(DriverGetVersion, 2020)                                                                      \
    X(EventQuery, 2000)                                                                            \
    X(FlushGPUDirectRDMAWrites, 11030)                                                             \
    X(GetErrorString, 6000)                                                                        \
    X(Init, 2000)                                                                                  \
    X(IpcCloseMemHandle, 4010)                                                                     \
    X(IpcGetMemHandle, 4010)                                                                       \
    X(IpcOpenMemHandle, 11000)                                                                     \
    X(LaunchKernel, 4000)                                                                          \
    X(MemAddressFree, 10020)                                                                       \
    X(MemAddressReserve, 10020)                                                                    \
    X(MemAlloc, 3020)                                                                              \
    X(MemCreate, 10020)                                                                            \
    X(MemExportToShareableHandle, 10020)                                                           \
    X(MemFree, 3020)                                                                               \
    X(MemFreeHost, 2000)                                                                           \
    X(MemGetAddressRange, 3020)                                                                    \
    X(MemGetHandleForAddressRange, 11070)                                                          \
    X(MemHostAlloc, 2020)                                                                          \
    X(MemHostRegister, 6050)                                                                       \
    X(MemHostUnregister, 4000)                                                                     \
    X(MemImportFromShareableHandle, 10020)                                                         \
    X(MemMap, 10020)                                                                               \
    X(MemRelease, 10020)                                                                           \
    X(MemRetainAllocationHandle, 11000)                                                            \
    X(MemSetAccess, 10020)                                                                         \
    X(MemUnmap, 10020)                                                                             \
    X(MemcpyAsync, 4000)                                                                           \
    X(ModuleGetFunction, 2000)                                                                     \
    X(ModuleLoadData, 2000)                                                                        \
    X(ModuleUnload, 2000)                                                                          \
    X(PointerGetAttribute, 4000)                                                                   \
    X(PointerGetAttributes, 7000)                                                                  \
    X(PointerSetAttribute, 6000)                                                                   \
    X(StreamCreateWithPriority, 5050)                                                              \
    X(StreamDestroy, 4000)                                                                         \
    X(StreamGetCtx, 9020)                                                                          \
    X(StreamIsCapturing, 10000)                                                                    \
    X(StreamQuery, 2000)                                                                           \
    X(StreamSynchronize, 2000)                                                                     \
    X(StreamWaitEvent, 3020)                                                                       \
    X(StreamWaitValue32, 11070)                                                                    \
    X(StreamWriteValue32, 11070)                                                                   \
    X(StreamWriteValue64, 11070)                                                                   \
    X(ThreadExchangeStreamCaptureMode, 10010)

/* Functions that an older driver lacks. Their members are NULL then. */
#if CUDA_VERSION >= 12080
#define HW_CUDA_NEWER_FUNCTIONS(X) X(MemcpyBatchAsync, 12080)
#else
#define HW_CUDA_NEWER_FUNCTIONS(X)
#endif

/* Values that cuda.h has only from 12.3 on. An older driver refuses them, or never reports them. */
#define HW_CUDA_ATTRIBUTE_MPS ((CUdevice_attribute)133)
#define HW_CUDA_HANDLE_FABRIC ((CUmemAllocationHandleType)8)

struct hw_cuda {
#define HW_CUDA_MEMBER(name, version) PFN_cu##name##_v##version name;
    HW_CUDA_FUNCTIONS(HW_CUDA_MEMBER)
    HW_CUDA_NEWER_FUNCTIONS(HW_CUDA_MEMBER)
#undef HW_CUDA_MEMBER
};

extern struct hw_cuda hw_cuda;

/*
 * Loads libcuda and fills in hw_cuda, once for the process. It does not call cuInit(). Thread-safe.
 * Returns a status.
 */
int hw_cuda_load(void);

/*
 * Calls hw_cuda_load() only if the process has already loaded libcuda. Thread-safe. Returns true if
 * hw_cuda is usable.
 */
bool hw_cuda_load_if_present(void);

/* Returns the driver's text for a result, which is never NULL. */
const char *hw_cuda_text(CUresult result);

/* Returns an attribute of a GPU, or 0 if the driver does not know it. */
static inline int hw_cuda_attribute(CUdevice handle, CUdevice_attribute name)
{
    int value = 0;

    return hw_cuda.DeviceGetAttribute(&value, name, handle) ? 0 : value;
}

/*
 * Returns an attribute of an address, or 0 if the driver does not know it. No attribute is wider
 * than the result, and the machine is little-endian.
 */
static inline uint64_t hw_cuda_pointer_attribute(uint64_t address, CUpointer_attribute name)
{
    uint64_t value = 0;

    return hw_cuda.PointerGetAttribute(&value, name, address) ? 0 : value;
}

/*
 * Returns the HAUL_* status for the result of the driver's function cu<call>, and sets the error
 * text.
 */
static inline int hw_cuda_status(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return HAUL_OK;
    return hw_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? HAUL_ERESOURCE : HAUL_EIO,
                   "cu%s: %s (CUDA error %d)", call, hw_cuda_text(result), (int)result);
}

/* Calls the driver, and yields a HAUL_* status. */
#define HW_CUDA(name, ...) hw_cuda_status(hw_cuda.name(__VA_ARGS__), #name)

#endif
