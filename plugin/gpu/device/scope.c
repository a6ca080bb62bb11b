/* Makes a GPU's context current for a block of code, and gives the thread its own back after. */
#include "plugin/gpu/device/scope.h"

#include "plugin/gpu/device/device.h"

int hw_gpu_enter(struct hw_gpu_device *device, struct hw_gpu_scope *scope)
{
    device->unfinished++;

    int status = HW_CUDA(CtxPushCurrent, device->context);

    if (status) {
        device->unfinished--;
        return status;
    }
    /*
     * In the default mode, our calls would invalidate a graph that any thread of the host is
     * capturing.
     */
    *scope = (struct hw_gpu_scope){device, CU_STREAM_CAPTURE_MODE_RELAXED};
    hw_cuda.ThreadExchangeStreamCaptureMode(&scope->capture_mode);
    return HAUL_OK;
}

void hw_gpu_exit(struct hw_gpu_scope *scope)
{
    CUcontext ours;

    hw_cuda.ThreadExchangeStreamCaptureMode(&scope->capture_mode);
    hw_cuda.CtxPopCurrent(&ours);
    scope->device->unfinished--;
}

int hw_gpu_stream_check(struct hw_gpu_device *device, CUstream stream)
{
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(device, &scope);

    if (status)
        return status;

    CUresult result = hw_cuda.StreamQuery(stream);

    hw_gpu_exit(&scope);
    return result == CUDA_ERROR_NOT_READY ? HAUL_OK : hw_cuda_status(result, "StreamQuery");
}
