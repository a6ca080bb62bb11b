/*
 * Tells whether a GPU is idle. CUDA's own ways to ask invalidate a graph that any thread is
 * capturing, so this reads the load that NVML reports, which covers all processes and is up to 200
 * ms old.
 */
#ifndef HW_GPU_ACTIVITY_H
#define HW_GPU_ACTIVITY_H

#include <stdbool.h>
#include <stdint.h>

struct hw_gpu_device;

/* What hw_gpu_is_idle() remembers of a GPU. It starts as zeros. */
struct hw_gpu_activity {
    int64_t looked_at;
    int64_t busy_at; /* the last time at which it may have been busy */
};

/*
 * Samples the GPU's load. Returns true once samples at most 200 ms apart have found it idle for 450
 * ms. Only the worker thread calls it.
 */
bool hw_gpu_is_idle(struct hw_gpu_device *device);

#endif
