/* Asks NVML, and the default stream, whether kernels run. */
#include "plugin/gpu/device/activity.h"

#include "plugin/gpu/device/device.h"
#include "plugin/gpu/gpu.h"

/* NVML reports the load of one such period at a time. */
#define PERIOD (200 * HW_MS)
#define IDLE_AFTER (2 * PERIOD + PERIOD / 4)

/* Asking that stream would invalidate the capture of a blocking one, which the first call detects.
 */
static bool default_stream_is_busy(struct hw_gpu_device *device)
{
    CUstreamCaptureStatus capture;
    struct hw_gpu_scope scope;

    if (hw_gpu_enter(device, &scope))
        return false;

    CUresult result = hw_cuda.StreamIsCapturing(CU_STREAM_LEGACY, &capture);

    if (!result)
        result = hw_cuda.StreamQuery(CU_STREAM_LEGACY);
    hw_gpu_exit(&scope);
    return result == CUDA_ERROR_NOT_READY || result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

bool hw_gpu_is_idle(struct hw_gpu_device *device)
{
    struct hw_gpu_activity *activity = &device->activity;
    int load = hw_nvml_utilization(device);
    int64_t now = hw_now();

    if (load > 0 || now - activity->looked_at > PERIOD)
        activity->busy_at = now;
    else if (now - activity->busy_at >= IDLE_AFTER || load < 0)
        activity->busy_at = default_stream_is_busy(device) ? now : activity->busy_at;
    activity->looked_at = now;
    return now - activity->busy_at >= IDLE_AFTER && !device->unfinished;
}
