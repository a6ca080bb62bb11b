/* Counts a context's hardware queues, and those that waits block. */
#include "plugin/gpu/device/queues.h"

#include <stdlib.h>
#include <unistd.h>

#include "plugin/base/util.h"
#include "plugin/gpu/device/device.h"

#define QUEUES_VARIABLE "CUDA_DEVICE_MAX_CONNECTIONS"
#define DEFAULT_QUEUES 8
#define MPS_QUEUES 2
#define MAX_QUEUES 32

unsigned hw_gpu_count_queues(CUdevice handle)
{
    const char *text = getenv(QUEUES_VARIABLE);
    long count = text ? strtol(text, NULL, 10) : 0;
    int mps;

    if (count > 0)
        return (unsigned)hw_min((uint64_t)count, MAX_QUEUES);
    /* A driver before 12.3 does not say. */
    if (hw_cuda.DeviceGetAttribute(&mps, HW_CUDA_ATTRIBUTE_MPS, handle))
        mps = getenv("CUDA_MPS_PIPE_DIRECTORY") || !access("/tmp/nvidia-mps/control", F_OK);
    return mps ? MPS_QUEUES : DEFAULT_QUEUES;
}

unsigned hw_gpu_held_streams(struct hw_gpu_device *device)
{
    pthread_mutex_lock(&device->lock);
    unsigned held = device->held_streams;

    pthread_mutex_unlock(&device->lock);
    return held;
}

int hw_gpu_check_queues(struct hw_gpu_device *device)
{
    unsigned blocked = hw_gpu_held_streams(device);

    for (int i = 0; i < HW_GPU_EVENT_STREAMS; i++)
        blocked += hw_gpu_stream_point_is_pending(&device->behind_holds[i]);
    if (blocked + 1 < device->queues)
        return HAUL_OK;
    return hw_fail(HAUL_ELIMIT,
                   "waiting streams and events would block all %u hardware queues of GPU %d: wait "
                   "on fewer at once, or raise " QUEUES_VARIABLE,
                   device->queues, device->ordinal);
}
