/* A scope is a block of code in which one GPU's context is current on the calling thread. */
#ifndef HW_GPU_SCOPE_H
#define HW_GPU_SCOPE_H

#include "plugin/gpu/device/driver.h"

struct hw_gpu_device;

struct hw_gpu_scope {
    struct hw_gpu_device *device;
    CUstreamCaptureMode capture_mode; /* the thread's own, which hw_gpu_exit() puts back */
};

/*
 * Makes the GPU's context current on this thread, in a mode that leaves other threads' graph
 * captures intact. Scopes may nest. Needs no lock. Returns a status; after HAUL_OK the same thread
 * must call hw_gpu_exit().
 */
int hw_gpu_enter(struct hw_gpu_device *device, struct hw_gpu_scope *scope);

/* Restores the context and the capture mode that the thread had before hw_gpu_enter(). */
void hw_gpu_exit(struct hw_gpu_scope *scope);

/*
 * Asks the driver whether a stream has failed, in a scope of its own. Needs no lock. Returns
 * HAUL_OK for an idle or a busy stream, else the error.
 */
int hw_gpu_stream_check(struct hw_gpu_device *device, CUstream stream);

#endif
