/* Asks NVML about a GPU's load, and about GPUs that CUDA hides from this process. */
#include "plugin/gpu/device/nvml.h"

#include <stdio.h>

#include "plugin/base/dl.h"
#include "plugin/base/util.h"
#include "plugin/gpu/device/device.h"

#define CAPABILITY_ATOMICS 3

struct load {
    unsigned kernels; /* percent of the period */
    unsigned memory;
};

static struct nvml {
    int (*nvmlInit_v2)(void);
    int (*nvmlShutdown)(void);
    int (*nvmlDeviceGetHandleByPciBusId_v2)(const char *address, void **device);
    int (*nvmlDeviceGetHandleByUUID)(const char *uuid, void **device);
    int (*nvmlDeviceGetP2PStatus)(void *from, void *to, int capability, int *refusal);
    int (*nvmlDeviceGetUtilizationRates)(void *device, struct load *load);
} nvml;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *open_gpu(const struct hw_gpu_device *device)
{
    static const struct hw_symbol symbols[] = {
        HW_SYMBOL(struct nvml, nvmlInit_v2),
        HW_SYMBOL(struct nvml, nvmlShutdown),
        HW_SYMBOL(struct nvml, nvmlDeviceGetHandleByPciBusId_v2),
        HW_SYMBOL(struct nvml, nvmlDeviceGetHandleByUUID),
        HW_SYMBOL(struct nvml, nvmlDeviceGetP2PStatus),
        HW_SYMBOL(struct nvml, nvmlDeviceGetUtilizationRates),
    };
    static bool loaded;
    char address[32];
    void *handle;

    loaded = loaded || !hw_dl_load("libnvidia-ml.so.1", symbols, HW_COUNT(symbols), &nvml);
    if (loaded && !hw_cuda.DeviceGetPCIBusId(address, sizeof(address), device->handle) &&
        !nvml.nvmlInit_v2()) {
        if (!nvml.nvmlDeviceGetHandleByPciBusId_v2(address, &handle))
            return handle;
        nvml.nvmlShutdown();
    }
    hw_log(HAUL_LOG_INFO, "NVML does not know GPU %d", device->ordinal);
    return NULL;
}

static void *handle_of(struct hw_gpu_device *device)
{
    pthread_mutex_lock(&lock);
    if (!device->nvml.opened)
        device->nvml = (struct hw_nvml_gpu){true, open_gpu(device)};
    pthread_mutex_unlock(&lock);
    return device->nvml.handle;
}

int hw_nvml_utilization(struct hw_gpu_device *device)
{
    void *handle = handle_of(device);
    struct load load;

    return handle && !nvml.nvmlDeviceGetUtilizationRates(handle, &load) ? (int)load.kernels : -1;
}

bool hw_nvml_has_atomics(struct hw_gpu_device *device, const uint8_t uuid[16])
{
    char name[48] = "GPU";
    size_t used = 3;
    void *handle = handle_of(device);
    void *owner;
    int refusal;

    for (int i = 0; i < 16; i++) {
        bool opens_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;

        used += (size_t)snprintf(name + used, sizeof(name) - used, "%s%02x", opens_group ? "-" : "",
                                 uuid[i]);
    }
    return handle && !nvml.nvmlDeviceGetHandleByUUID(name, &owner) &&
           !nvml.nvmlDeviceGetP2PStatus(handle, owner, CAPABILITY_ATOMICS, &refusal) && !refusal;
}

void hw_nvml_close(struct hw_nvml_gpu *gpu)
{
    if (gpu->handle)
        nvml.nvmlShutdown();
}
