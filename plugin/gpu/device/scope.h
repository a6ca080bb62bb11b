/* A scope is a block of code in which one GPU's context is current on the calling thread. */
#ifndef HW_GPU_SCOPE_H
#define HW_GPU_SCOPE_H

#include "plugin/gpu/device/driver.h"

struct hw_gpu_device;

struct hw_gpu_scope {
    struct hw_gpu_device *device;
    CUstreamCaptureMode capture_mode; /* the thread's own, which hw_gpu_exit() puts back */
};

/* Each one that succeeds needs a hw_gpu_exit() on the same thread. Scopes may nest. */
int hw_gpu_enter(struct hw_gpu_device *device, struct hw_gpu_scope *scope);
void hw_gpu_exit(struct hw_gpu_scope *scope);
int hw_gpu_stream_check(struct hw_gpu_device *device, CUstream stream);

#endif
