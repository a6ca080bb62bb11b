/* Chooses how a copy runs: in which stream, and on how many SMs or on copy engines. */
#ifndef HW_GPU_LAUNCH_CONFIG_H
#define HW_GPU_LAUNCH_CONFIG_H

#include "plugin/gpu/device/device.h"

/* What the choice depends on. */
struct hw_gpu_copy_attrs {
    enum hw_gpu_direction direction;
    uint32_t sm_budget;
    uint64_t block_length; /* the mean length of its blocks */
    bool staged;
    bool urgent;
    /*
     * The copy serves another process. While a kernel runs, that process cannot use a GPU that the
     * two share.
     */
    bool for_peer;
};

struct hw_gpu_launch_config {
    struct hw_gpu_device *device;
    enum hw_gpu_direction direction;
    CUstream stream;
    uint32_t blocks; /* the most thread blocks of a kernel; 0 if none may run */
    bool engines;    /* the driver's copies are the better choice, or the only one */
};

/*
 * Returns the stream and the number of thread blocks for a copy, and whether copy engines should do
 * it. The GPU's context must be current (see scope.h).
 */
struct hw_gpu_launch_config hw_gpu_launch_config_for(struct hw_gpu_device *device,
                                                     const struct hw_gpu_copy_attrs *attrs);

#endif
