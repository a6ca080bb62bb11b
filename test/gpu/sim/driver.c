/* The simulated driver's start, contexts, properties and table of entry points. */
#include "test/gpu/sim/sim.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/gpu/device/driver.h"

#define MAX_DEPTH 8
#define MAX_GPUS 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int started_in;
static char contexts[MAX_GPUS]; /* their addresses are the primary contexts */
static _Thread_local CUcontext stack[MAX_DEPTH + 1];
static _Thread_local unsigned depth;

int sim_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void sim_unlock(const int *guard)
{
    pthread_mutex_unlock(&lock);
}

bool sim_started(void)
{
    return started_in == getpid();
}

bool sim_has_fault(const char *name)
{
    const char *fault = getenv("HAUL_TEST_GPU_FAULT");

    return fault && !strcmp(fault, name);
}

CUcontext sim_context(void)
{
    return stack[depth];
}

CUcontext sim_primary(void)
{
    return (CUcontext)contexts;
}

int sim_device(void)
{
    return sim_context() ? (int)((char *)sim_context() - contexts) : 0;
}

int sim_gpus(void)
{
    const char *count = getenv("HAUL_TEST_GPUS");

    return count ? (int)(strtoul(count, NULL, 10) % (MAX_GPUS + 1)) : 1;
}

void sim_hang_on(const char *name)
{
    while (sim_has_fault(name))
        sleep(1);
}

CUresult cuInit(unsigned flags)
{
    int nobody = 0;

    sim_hang_on("hang-init");
    if (sim_has_fault("not-ready"))
        return CUDA_ERROR_SYSTEM_NOT_READY;
    atomic_compare_exchange_strong(&started_in, &nobody, getpid());
    return sim_started() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = sim_has_fault("old-driver") ? 11080 : CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = "a simulated error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = sim_gpus();
    return sim_started() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    if (!sim_started())
        return CUDA_ERROR_NOT_INITIALIZED;
    return ordinal < 0 || ordinal >= sim_gpus() ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    snprintf(name, (size_t)len, "simulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    *pi = 0;
    if (attrib == HW_CUDA_ATTRIBUTE_MPS)
        *pi = sim_has_fault("mps");
    if (attrib == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS &&
        !sim_has_fault("no-flush"))
        *pi = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attrib, CUdevice srcDevice,
                                 CUdevice dstDevice)
{
    return CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    snprintf(pciBusId, (size_t)len, "0000:%02x:1f.0", 0xff - dev);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    const char *name = getenv("HAUL_TEST_GPU_NAME");

    *uuid = (CUuuid){0};
    snprintf(uuid->bytes, sizeof(uuid->bytes), "%s", name ? name : "simulated");
    uuid->bytes[sizeof(uuid->bytes) - 1] = (char)dev;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    *pctx = (CUcontext)&contexts[dev];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    *flags = 0;
    *active = 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    if (depth == MAX_DEPTH)
        abort();
    stack[++depth] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    *pctx = stack[depth--];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    depth -= depth > 0;
    return ctx ? cuCtxPushCurrent(ctx) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    *pctx = sim_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = sim_device();
    return sim_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = *greatestPriority = 0;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    return CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope)
{
    return sim_has_fault("no-flush") ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

static CUresult unsupported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* What the stand-in lacks. */
#undef cuDeviceTotalMem
#define cuDeviceTotalMem unsupported
#define cuCtxEnablePeerAccess unsupported
#define cuMemGetHandleForAddressRange unsupported
#define cuPointerSetAttribute unsupported

#undef cuGetProcAddress
__attribute__((visibility("default"))) CUresult cuGetProcAddress(const char *symbol, void **pfn,
                                                                 int version, cuuint64_t flags);

CUresult cuGetProcAddress(const char *symbol, void **pfn, int version, cuuint64_t flags)
{
#define ENTRY(name, since) {"cu" #name, (void *)cu##name},
    static const struct {
        const char *name;
        void *function;
    } entries[] = {HW_CUDA_FUNCTIONS(ENTRY)};

    for (size_t i = 0; i < sizeof(entries) / sizeof(*entries); i++) {
        *pfn = entries[i].function;
        if (!strcmp(symbol, entries[i].name))
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}
