/* The library's state for each GPU that it uses. All its work runs in the GPU's primary context. */
#ifndef HW_GPU_DEVICE_H
#define HW_GPU_DEVICE_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "plugin/base/index.h"
#include "plugin/gpu/device/activity.h"
#include "plugin/gpu/device/nvml.h"
#include "plugin/gpu/device/queues.h"
#include "plugin/gpu/device/scope.h"
#include "plugin/gpu/device/worker.h"
#include "plugin/gpu/memory/p2p_probe.h"

#define HW_GPU_MAX_DEVICES 64
#define HW_GPU_EVENT_STREAMS 2

/* Where a copy goes, seen from the GPU that runs it. */
enum hw_gpu_direction {
    HW_GPU_WITHIN,
    HW_GPU_TO_PEER,
    HW_GPU_TO_HOST,
    HW_GPU_FROM_HOST,
    HW_GPU_DIRECTIONS
};

/* Our streams on each GPU. A stream takes one of the few hardware queues only while it has work. */
enum hw_gpu_stream {
    HW_GPU_STREAM_DIRECT, /* one for each direction, so that they work at the same time */
    HW_GPU_STREAM_URGENT = HW_GPU_STREAM_DIRECT + HW_GPU_DIRECTIONS, /* likewise */
    HW_GPU_STREAM_STAGED = HW_GPU_STREAM_URGENT + HW_GPU_DIRECTIONS, /* likewise */
    HW_GPU_STREAM_COUNTER = HW_GPU_STREAM_STAGED + HW_GPU_DIRECTIONS,
    HW_GPU_STREAM_READ,  /* small reads that must not queue behind a signal */
    HW_GPU_STREAM_GUARD, /* stores that must not queue behind any kernel */
    HW_GPU_STREAM_EVENT, /* the first of HW_GPU_EVENT_STREAMS */
    HW_GPU_STREAMS = HW_GPU_STREAM_EVENT + HW_GPU_EVENT_STREAMS
};

struct hw_gpu_device {
    int ordinal;
    CUdevice handle;
    CUcontext context;
    CUmodule module;
    CUfunction copy_kernel; /* all are NULL if the driver could not load them */
    CUfunction short_kernel;
    CUfunction tile_kernel;
    CUfunction short_tile_kernel;
    CUfunction fetching_kernel;
    CUfunction sort_kernel;
    CUfunction counter_kernel;
    CUfunction cue_kernel;
    CUfunction weights_kernels[4]; /* in the order of enum haul_weights_op */
    CUstream streams[HW_GPU_STREAMS];
    unsigned queues; /* how many hardware queues the context has */
    struct hw_gpu_p2p_probe probe;
    struct hw_nvml_gpu nvml;

    atomic_uint unfinished; /* open scopes, and work in our streams that waits for no event */
    atomic_uint finished;   /* how much of that work has ended; hold.c watches both */

    /* Only the worker touches these. */
    struct hw_index imports_by_handle; /* open IPC handles */
    struct hw_index imports_by_address;
    struct hw_gpu_activity activity;
    bool stocked; /* hw_gpu_buffers_stock() has run */

    pthread_mutex_t counter_lock; /* keeps what follows in the order of HW_GPU_STREAM_COUNTER */
    LIST_HEAD(, hw_gpu_watch) watches;
    struct hw_gpu_signal *turn; /* without kernels: the one signal that may touch a counter */

    /* held while a stream is made to wait; covers the next two fields */
    pthread_mutex_t wait_lock;
    CUstream capture_test_stream; /* never gets work; see sync/event.c */
    struct hw_gpu_stream_point behind_holds[HW_GPU_EVENT_STREAMS]; /* see queues.h */

    pthread_mutex_t lock; /* covers the fields below; never held over a call of the driver */
    LIST_HEAD(, hw_gpu_buffer) idle_buffers;
    uint64_t idle_bytes;
    struct hw_gpu_task trim;
    bool trimming; /* the worker has `trim` */
    SLIST_HEAD(, hw_gpu_flag) idle_flags;
    SLIST_HEAD(, hw_gpu_flag_page) flag_pages;
    LIST_HEAD(, hw_gpu_hold) holds;
    unsigned held_streams;
};

/*
 * Finds the state of a GPU. The first call opens it, which waits for the GPU; it then lasts until
 * the last hw_gpu_unref(). Thread-safe. Returns a status.
 */
int hw_gpu_device(int ordinal, struct hw_gpu_device **device);

/*
 * Finds a GPU with hw_gpu_device(), and makes its context current with hw_gpu_enter(). Thread-safe.
 * Returns a status.
 */
int hw_gpu_enter_ordinal(int ordinal, struct hw_gpu_scope *scope);

#endif
