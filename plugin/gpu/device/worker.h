/* One thread for the driver calls that are too slow for a post or for the progress loop. */
#ifndef HW_GPU_WORKER_H
#define HW_GPU_WORKER_H

#include <stdbool.h>
#include <stdint.h>

#include "plugin/base/workqueue.h"

struct hw_gpu_device;

struct hw_gpu_task {
    void (*run)(struct hw_gpu_task *task);
    /*
     * The GPU, if the task frees memory in a way that stalls it: the driver then waits for every
     * stream, and keeps all other threads out meanwhile. Such a task waits until the GPU is idle,
     * or for the time that hw_gpu_limit_unmap_delay() has set.
     */
    struct hw_gpu_device *stalls;
    int64_t since; /* when it was first submitted, or 0 */
    struct hw_work work;
};

/* Starts the thread unless it runs. The caller keeps starts and stops from overlapping. */
int hw_gpu_worker_start(void);
/* Runs the tasks that are left, and then ends the thread. */
void hw_gpu_worker_stop(void);

/* Tasks run in order, but one that stalls may be overtaken. */
void hw_gpu_worker_submit(struct hw_gpu_task *task);
/* Counts the tasks that have run, and so shows that a long series of them moves. */
unsigned hw_gpu_worker_steps(void);

/*
 * Keeps tasks from stalling until hw_gpu_stream_wait_end(), since a stream is about to wait for the
 * host. It nests. It waits for a stall that has begun, and for half a second for an overdue one, so
 * hold no session's lock.
 */
void hw_gpu_stream_wait_begin(void);
/* Undoes one hw_gpu_stream_wait_begin(). It makes no call of the driver. */
void hw_gpu_stream_wait_end(void);
/* Whether a hw_gpu_stream_wait_begin() has yet to be undone. */
bool hw_gpu_any_stream_waits(void);

#endif
