/*
 * Opens each IPC handle once for a GPU, however many regions lie in its allocation: every close
 * stalls the driver. Only the worker calls these, in a scope of the device.
 */
#ifndef HW_GPU_IPC_HANDLE_H
#define HW_GPU_IPC_HANDLE_H

#include "plugin/gpu/device/device.h"

int hw_gpu_ipc_handle_open(struct hw_gpu_device *device, const CUipcMemHandle *handle,
                           CUdeviceptr *address);
void hw_gpu_ipc_handle_close(struct hw_gpu_device *device, CUdeviceptr address);

#endif
