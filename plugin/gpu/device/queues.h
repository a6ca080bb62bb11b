/*
 * A context has few hardware queues, and a stream that waits blocks one. One must stay free for the
 * work that the held streams wait for. A stream for marks counts as blocked too, while it waits for
 * an event that came when a stream was held, since that event may lie behind the hold.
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

static inline bool hw_gpu_stream_point_is_pending(const struct hw_gpu_stream_point *point)
{
    return point->word && (int32_t)(*point->word - point->goal) < 0;
}

unsigned hw_gpu_count_queues(CUdevice handle);
/* How many of the program's streams are held. */
unsigned hw_gpu_held_streams(struct hw_gpu_device *device);
/* HAUL_ELIMIT if blocking one more queue would leave none. It needs the device's `wait_lock`. */
int hw_gpu_check_queues(struct hw_gpu_device *device);

#endif
