/*
 * Opens each CUDA IPC handle once for a GPU, however many regions lie in its allocation, because
 * every close stalls the driver.
 */
#ifndef HW_GPU_IPC_HANDLE_H
#define HW_GPU_IPC_HANDLE_H

#include "plugin/gpu/device/device.h"

/*
 * Opens a handle, or counts one more user of it, and stores where it is mapped. Only the worker
 * thread calls it, with the GPU's context current. Returns a status.
 */
int hw_gpu_ipc_handle_open(struct hw_gpu_device *device, const CUipcMemHandle *handle,
                           CUdeviceptr *address);

/*
 * Drops one user of the handle mapped at `address`; the last closes it. Only the worker thread
 * calls it, with the GPU's context current.
 */
void hw_gpu_ipc_handle_close(struct hw_gpu_device *device, CUdeviceptr address);

#endif
