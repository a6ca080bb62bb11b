/* A hold makes the caller's stream wait for a flag. Releasing it takes no call of the driver. */
#include <stdlib.h>

#include "plugin/gpu/device/worker.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/sync/flag.h"

struct hw_gpu_hold {
    struct hw_gpu_flag *flag;
    CUstream stream;
    unsigned finished; /* hw_gpu_device.finished as it was at `moved_at` */
    int64_t moved_at;
    int64_t placed_at;
    LIST_ENTRY(hw_gpu_hold) in_list;
};

static bool is_held(const struct hw_gpu_device *device, CUstream stream)
{
    const struct hw_gpu_hold *hold;

    LIST_FOREACH(hold, &device->holds, in_list)
        if (hold->stream == stream)
            return true;
    return false;
}

static int add_hold(struct hw_gpu_device *device, struct hw_gpu_hold *hold)
{
    pthread_mutex_lock(&device->wait_lock);
    int room = hw_gpu_check_queues(device);

    pthread_mutex_lock(&device->lock);
    bool again = is_held(device, hold->stream);

    if (again || !room) {
        device->held_streams += !again;
        LIST_INSERT_HEAD(&device->holds, hold, in_list);
    }
    pthread_mutex_unlock(&device->lock);
    pthread_mutex_unlock(&device->wait_lock);
    return again ? HAUL_OK : room;
}

/* NULL and the other special handles name a stream of the caller's current context. */
static int find_device(CUstream stream, int *ordinal)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUcontext context;

    if (!hw_cuda_load_if_present())
        return hw_fail(HAUL_EINVAL, "a stream was given, but this process has not started CUDA");

    CUresult result = hw_cuda.StreamIsCapturing(stream, &capture);

    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return hw_fail(HAUL_EINVAL, "the stream is capturing a CUDA graph, which cannot wait");
    if (!result)
        result = hw_cuda.StreamGetCtx(stream, &context);
    if (!result)
        result = hw_cuda.CtxPushCurrent(context);
    if (!result) {
        result = hw_cuda.CtxGetDevice(ordinal);
        hw_cuda.CtxPopCurrent(&context);
    }
    return result ? hw_fail(HAUL_EINVAL, "the CUDA stream: %s", hw_cuda_text(result)) : HAUL_OK;
}

static int place(struct hw_gpu_hold *hold, int expected)
{
    struct hw_gpu_device *device;
    int ordinal = -1;
    int status = find_device(hold->stream, &ordinal);

    if (!status && expected >= 0 && ordinal != expected)
        status = hw_fail(HAUL_EINVAL, "the stream is on GPU %d, not on %d", ordinal, expected);
    if (!status)
        status = hw_gpu_device(ordinal, &device);
    if (!status)
        status = hw_gpu_flag_get(device, &hold->flag);
    return status ? status : add_hold(device, hold);
}

static int hold_stream(int device, void *stream, struct hw_gpu_hold **hold)
{
    struct hw_gpu_hold *made = calloc(1, sizeof(*made));

    if (!made)
        return hw_no_memory("a stream's wait");
    made->stream = stream;
    made->moved_at = made->placed_at = hw_now();

    int status = place(made, device);

    if (status) {
        hw_gpu_flag_put(made->flag);
        free(made);
        return status;
    }
    hw_gpu_stream_wait_begin();
    status = hw_gpu_flag_block(made->flag, stream);
    if (status)
        hw_gpu_hold_release(made, false);
    else
        *hold = made;
    return status;
}

int hw_gpu_hold_stream(int device, void *stream, struct hw_gpu_hold **hold)
{
    struct hw_gpu_scope scope;

    if (device < 0)
        return hold_stream(device, stream, hold);

    int status = hw_gpu_enter_ordinal(device, &scope);

    if (status)
        return hw_fail(status, "the stream's GPU %d: %s", device, hw_error());
    status = hold_stream(device, stream, hold);
    hw_gpu_exit(&scope);
    return status;
}

int64_t hw_gpu_hold_stalled_ns(struct hw_gpu_hold *hold, int64_t now)
{
    struct hw_gpu_device *device = hold->flag->device;
    unsigned finished = device->finished;

    if (!device->unfinished || finished != hold->finished)
        hold->moved_at = now;
    hold->finished = finished;
    return now - hold->moved_at;
}

void hw_gpu_hold_release(struct hw_gpu_hold *hold, bool failed)
{
    struct hw_gpu_device *device = hold->flag->device;

    if (failed)
        hw_gpu_flags_poison(device, hold->stream, hold->placed_at);
    hw_gpu_flag_raise(hold->flag);
    pthread_mutex_lock(&device->lock);
    LIST_REMOVE(hold, in_list);
    device->held_streams -= !is_held(device, hold->stream);
    pthread_mutex_unlock(&device->lock);
    hw_gpu_flag_put(hold->flag);
    hw_gpu_stream_wait_end();
    free(hold);
}
