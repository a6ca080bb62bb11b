/*
 * A mark in the program's stream is a flag that the stream raises itself. For an event, one of our
 * streams raises a flag after it has waited for that event.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "plugin/gpu/device/worker.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/sync/flag.h"

/* A haul_mark_t has these fields above the flag's goal. The ordinal counts from 1. */
#define ORDINAL_SHIFT 56
#define NUMBER_SHIFT 32
#define NUMBER_MASK 0xffffffu
/* A failed GPU raises no flag, so the driver is asked about one that is this late. */
#define CHECK_INTERVAL HW_SECOND

struct point {
    struct hw_gpu_flag *flag; /* not held: its word only counts up */
    uint32_t goal;
};

struct hw_gpu_event {
    /* Follows the CUDA event. NULL without one, or if it was done from the start. */
    struct hw_gpu_flag *flag;
    int64_t checked;
    size_t count; /* of the points that are not known to be reached */
    struct point points[];
};

static int mark_stream(struct hw_gpu_device *device, CUstream stream, haul_mark_t *mark)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = hw_cuda.StreamIsCapturing(stream, &capture);
    struct hw_gpu_flag *flag = NULL;

    /* A query would invalidate the capture: this stream's, or that of one which synchronises with
     * it. */
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE || result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return HAUL_OK;
    if (!result)
        result = hw_cuda.StreamQuery(stream);
    if (result != CUDA_ERROR_NOT_READY)
        return hw_cuda_status(result, "StreamQuery");

    int status = hw_gpu_flag_get(device, &flag);

    if (!status)
        status = hw_gpu_flag_record(flag, stream);
    if (!status)
        *mark = (uint64_t)(device->ordinal + 1) << ORDINAL_SHIFT |
                (uint64_t)flag->number << NUMBER_SHIFT | flag->goal;
    hw_gpu_flag_put(flag);
    return status;
}

int hw_gpu_mark_stream(int device, void *stream, haul_mark_t *mark)
{
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter_ordinal(device, &scope);

    *mark = 0;
    if (status)
        return hw_fail(status, "the stream's GPU %d: %s", device, hw_error());
    status = mark_stream(scope.device, stream, mark);
    hw_gpu_exit(&scope);
    return status;
}

static int find_point(haul_mark_t mark, struct point *point)
{
    struct hw_gpu_device *device;

    *point = (struct point){.goal = (uint32_t)mark};
    if (mark >> ORDINAL_SHIFT && !hw_gpu_device((int)(mark >> ORDINAL_SHIFT) - 1, &device))
        point->flag = hw_gpu_flag_at(device, mark >> NUMBER_SHIFT & NUMBER_MASK);
    return point->flag ? HAUL_OK
                       : hw_fail(HAUL_EINVAL, "%#" PRIx64 " is no mark of stream_mark()", mark);
}

/* A stream of any GPU can wait for the event, so take one that the process already uses. */
static int choose_device(int *ordinal)
{
    unsigned flags;
    CUdevice handle;
    int active = 0;
    int count = 0;

    if (!hw_cuda_load_if_present() || hw_cuda.DeviceGetCount(&count))
        return hw_fail(HAUL_EINVAL, "cuda_event is set, but this process has not started CUDA");
    if (!hw_cuda.CtxGetDevice(ordinal))
        return HAUL_OK;
    for (*ordinal = 0; *ordinal < count; ++*ordinal)
        if (!hw_cuda.DeviceGet(&handle, *ordinal) &&
            !hw_cuda.DevicePrimaryCtxGetState(handle, &flags, &active) && active)
            return HAUL_OK;
    return hw_fail(HAUL_EINVAL, "cuda_event is set, but this process has no CUDA context");
}

/*
 * Asking about an event that was recorded in a graph's capture invalidates that graph. A stream
 * that waits for such an event joins the capture, which does no harm while the stream gets no work.
 */
static int check_not_captured(struct hw_gpu_device *device, CUevent event)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = CUDA_SUCCESS;

    if (!device->capture_test_stream)
        result = hw_cuda.StreamCreateWithPriority(&device->capture_test_stream,
                                                  CU_STREAM_NON_BLOCKING, 0);
    if (!result)
        result = hw_cuda.StreamWaitEvent(device->capture_test_stream, event, 0);
    if (!result)
        result = hw_cuda.StreamIsCapturing(device->capture_test_stream, &capture);
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE)
        return result ? hw_fail(HAUL_EINVAL, "cuda_event: %s", hw_cuda_text(result)) : HAUL_OK;
    hw_cuda.StreamDestroy(device->capture_test_stream);
    device->capture_test_stream = NULL;
    return hw_fail(HAUL_EINVAL, "cuda_event was recorded in the capture of a CUDA graph, which a "
                                "transfer cannot wait for");
}

/*
 * Chooses the first idle event stream, else the last, so that a long series of events blocks only
 * one hardware queue. When no queue is to spare, it takes a stream that already counts as blocked.
 */
static int choose_stream(struct hw_gpu_device *device, bool behind_holds, int *index)
{
    CUstream *streams = device->streams + HW_GPU_STREAM_EVENT;
    int status = behind_holds ? hw_gpu_check_queues(device) : HAUL_OK;

    for (*index = 0; *index < HW_GPU_EVENT_STREAMS; ++*index)
        if (status ? hw_gpu_stream_point_is_pending(&device->behind_holds[*index])
                   : *index == HW_GPU_EVENT_STREAMS - 1 || !hw_cuda.StreamQuery(streams[*index]))
            return HAUL_OK;
    return status;
}

static int follow(struct hw_gpu_device *device, CUevent event, struct hw_gpu_event *gpu_event)
{
    bool behind_holds = hw_gpu_held_streams(device);
    int status = check_not_captured(device, event);
    int index;

    if (status)
        return status;

    CUresult result = hw_cuda.EventQuery(event);

    if (result != CUDA_ERROR_NOT_READY)
        return result ? hw_fail(HAUL_EINVAL, "cuda_event: %s", hw_cuda_text(result)) : HAUL_OK;
    status = choose_stream(device, behind_holds, &index);
    if (!status)
        status = hw_gpu_flag_get(device, &gpu_event->flag);
    if (status)
        return status;
    hw_gpu_stream_wait_begin();

    CUstream stream = device->streams[HW_GPU_STREAM_EVENT + index];

    status = HW_CUDA(StreamWaitEvent, stream, event, 0);
    if (!status)
        status = hw_gpu_flag_record(gpu_event->flag, stream);
    if (!status && behind_holds)
        device->behind_holds[index] =
            (struct hw_gpu_stream_point){&gpu_event->flag->line->word, gpu_event->flag->goal};
    return status;
}

static int take_event(void *event, struct hw_gpu_event *gpu_event)
{
    struct hw_gpu_scope scope;
    int ordinal;
    int status = choose_device(&ordinal);

    if (!status)
        status = hw_gpu_enter_ordinal(ordinal, &scope);
    if (status)
        return status;
    pthread_mutex_lock(&scope.device->wait_lock);
    status = follow(scope.device, event, gpu_event);
    pthread_mutex_unlock(&scope.device->wait_lock);
    hw_gpu_exit(&scope);
    return status;
}

int hw_gpu_event_create(void *event, const haul_mark_t *marks, size_t count,
                        struct hw_gpu_event **gpu_event)
{
    if (count && !marks)
        return hw_fail(HAUL_EINVAL, "marks is NULL, but mark_count is %zu", count);
    if (count > HAUL_MAX_GROUPS)
        return hw_fail(HAUL_ELIMIT, "%zu marks are past the limit of %u", count, HAUL_MAX_GROUPS);

    struct hw_gpu_event *made = calloc(1, sizeof(*made) + count * sizeof(*made->points));
    int status = HAUL_OK;

    if (!made)
        return hw_no_memory("a stream's mark");
    made->checked = hw_now();
    for (size_t i = 0; i < count && !status; i++)
        if (marks[i])
            status = find_point(marks[i], &made->points[made->count++]);
    if (!status && event)
        status = take_event(event, made);
    if (status)
        hw_gpu_event_free(made);
    else
        *gpu_event = made;
    return status;
}

/* The program's stream may be gone or capturing by now. A GPU's failure shows in ours too. */
static int check_gpu(struct hw_gpu_event *gpu_event, struct hw_gpu_device *device)
{
    int64_t now = hw_now();

    if (now - gpu_event->checked < CHECK_INTERVAL)
        return HAUL_PENDING;

    int status = hw_gpu_stream_check(device, device->streams[HW_GPU_STREAM_READ]);

    if (status)
        return status;
    gpu_event->checked = now;
    return HAUL_PENDING;
}

int hw_gpu_event_poll(struct hw_gpu_event *gpu_event)
{
    for (; gpu_event->count; gpu_event->count--) {
        const struct point *point = &gpu_event->points[gpu_event->count - 1];
        bool ahead = hw_gpu_stream_point_is_pending(
            &(struct hw_gpu_stream_point){&point->flag->line->word, point->goal});

        if (point->flag->poisoned == (uint64_t)point->goal + 1)
            return hw_fail(HAUL_EFENCE, "a hold of its CUDA stream failed, so the work that it "
                                        "follows had stale data");
        if (ahead)
            return check_gpu(gpu_event, point->flag->device);
    }
    return gpu_event->flag ? hw_gpu_flag_poll(gpu_event->flag) : HAUL_OK;
}

void hw_gpu_event_free(struct hw_gpu_event *gpu_event)
{
    if (gpu_event && gpu_event->flag) {
        hw_gpu_flag_put(gpu_event->flag);
        hw_gpu_stream_wait_end();
    }
    free(gpu_event);
}
