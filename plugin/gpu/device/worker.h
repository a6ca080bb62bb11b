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
     * Set to the GPU if the task frees memory in a way that stalls it: the driver then waits for
     * every stream, and blocks all other threads' calls meanwhile. Such a task is delayed until the
     * GPU is idle, or for the time that hw_gpu_limit_unmap_delay() has set.
     */
    struct hw_gpu_device *stalls;
    int64_t since; /* when it was first submitted, or 0 */
    struct hw_work work;
};

/*
 * Starts the worker thread, unless it is running. The caller holds device.c's lock. Returns a
 * status.
 */
int hw_gpu_worker_start(void);

/* Runs the tasks that are left, and then ends the thread. The caller holds device.c's lock. */
void hw_gpu_worker_stop(void);

/*
 * Queues a task. Tasks run in order, except that others may overtake one that stalls. Thread-safe.
 */
void hw_gpu_worker_submit(struct hw_gpu_task *task);

/*
 * Returns how many tasks have run, by which a caller sees that a long series makes progress.
 * Thread-safe.
 */
unsigned hw_gpu_worker_steps(void);

/*
 * Announces that a stream is about to wait for the host. Until hw_gpu_stream_wait_end() no task
 * that stalls is run, since it would wait for that stream. Calls nest. It waits for a stall that
 * has begun, and up to half a second for one that is overdue, so the caller must hold no session's
 * lock.
 */
void hw_gpu_stream_wait_begin(void);

/* Undoes one hw_gpu_stream_wait_begin(). It does not call the driver. Thread-safe. */
void hw_gpu_stream_wait_end(void);

/* Returns true between a hw_gpu_stream_wait_begin() and its end, on any thread. Thread-safe. */
bool hw_gpu_any_stream_waits(void);

#endif
