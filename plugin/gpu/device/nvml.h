/* What only NVML knows of a GPU. It is loaded on first use, and every call is thread-safe. */
#ifndef HW_GPU_NVML_H
#define HW_GPU_NVML_H

#include <stdbool.h>
#include <stdint.h>

struct hw_gpu_device;

/* NVML's handle for a GPU, looked up on first use. It starts as zeros. */
struct hw_nvml_gpu {
    bool opened;
    void *handle; /* NULL if NVML does not know the GPU */
};

/*
 * Returns the percentage of NVML's last period in which kernels of any process ran, or -1 if it is
 * unknown.
 */
int hw_nvml_utilization(struct hw_gpu_device *device);

/*
 * Returns true if NVML says that the device's atomics work on the memory of the GPU with that UUID.
 */
bool hw_nvml_has_atomics(struct hw_gpu_device *device, const uint8_t uuid[16]);

/* Drops the reference to NVML of a device that is closing. */
void hw_nvml_close(struct hw_nvml_gpu *gpu);

#endif
