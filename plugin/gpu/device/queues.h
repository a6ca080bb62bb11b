/*
 * Keeps held streams from blocking all hardware queues. A context has few of them, and each stream
 * that waits blocks one. One must stay free for the work that the held streams are waiting for. One
 * of our event streams counts as blocked too while it waits for an event that we got while a stream
 * was held, since that event may lie behind the hold.
 */
#ifndef HW_GPU_QUEUES_H
#define HW_GPU_QUEUES_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "plugin/gpu/device/driver.h"

struct hw_gpu_device;

/* A point in a stream, which is passed once a flag's word has reached `goal`. */
struct hw_gpu_stream_point {
    const _Atomic uint32_t *word; /* or NULL */
    uint32_t goal;
};

/* Returns true if the point is set and the stream has not passed it yet. Needs no lock. */
static inline bool hw_gpu_stream_point_is_pending(const struct hw_gpu_stream_point *point)
{
    return point->word && (int32_t)(*point->word - point->goal) < 0;
}

/*
 * Returns how many hardware queues a context on this GPU has, from CUDA_DEVICE_MAX_CONNECTIONS or
 * the driver's default.
 */
unsigned hw_gpu_count_queues(CUdevice handle);

/* Returns how many of the program's streams are held. Takes the device's `lock`. */
unsigned hw_gpu_held_streams(struct hw_gpu_device *device);

/*
 * Returns HAUL_ELIMIT if blocking one more hardware queue would leave none free, else HAUL_OK. The
 * caller holds the device's `wait_lock`.
 */
int hw_gpu_check_queues(struct hw_gpu_device *device);

#endif
