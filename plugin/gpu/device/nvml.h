/* What only NVML knows of a GPU. It is loaded on first use, and every call is thread-safe. */
#ifndef HW_GPU_NVML_H
#define HW_GPU_NVML_H

#include <stdbool.h>
#include <stdint.h>

struct hw_gpu_device;

/* Starts as zeros. */
struct hw_nvml_gpu {
    bool opened;
    void *handle; /* NULL if NVML does not know the GPU */
};

/* The percentage of the last period in which kernels of any process ran, or -1 if it is unknown. */
int hw_nvml_utilization(struct hw_gpu_device *device);
/* Whether NVML says that the device's additions are atomic on the GPU with that UUID. */
bool hw_nvml_has_atomics(struct hw_gpu_device *device, const uint8_t uuid[16]);
/* Lets go of NVML, for a device that closes. */
void hw_nvml_close(struct hw_nvml_gpu *gpu);

#endif
