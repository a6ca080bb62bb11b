/* Puts a cue's steps into the program's streams. */
#include "plugin/gpu/device/device.h"
#include "plugin/gpu/gpu.h"

int hw_gpu_cue_check(int ordinal)
{
    struct hw_gpu_device *device;
    int status = hw_gpu_device(ordinal, &device);

    if (!status && !device->cue_kernel)
        return hw_fail(HAUL_ENOPATH, "GPU %d cannot load the kernel that a cue needs", ordinal);
    return status;
}

int hw_gpu_cue_begin(const struct hw_gpu_sync_buffer *sync_buffer, void *stream, uint32_t round)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter_ordinal(sync_buffer->device, &scope);

    if (status)
        return status;

    CUresult result = hw_cuda.StreamIsCapturing(stream, &capture);

    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        status = hw_fail(HAUL_EINVAL, "the stream is capturing a CUDA graph, and a round cannot be "
                                      "captured: begin one before each replay");
    else if (result || (result = hw_cuda.StreamWriteValue32(stream, sync_buffer->on_gpu, round,
                                                            CU_STREAM_WRITE_VALUE_DEFAULT)))
        status = hw_fail(HAUL_EINVAL, "the CUDA stream: %s", hw_cuda_text(result));
    hw_gpu_exit(&scope);
    return status;
}

int hw_gpu_cue_launch(const struct hw_gpu_sync_buffer *sync_buffer, void *stream,
                      struct hw_gpu_cue_args args)
{
    void *arguments[] = {&args};
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter_ordinal(sync_buffer->device, &scope);

    if (status)
        return status;
    status = HW_CUDA(LaunchKernel, scope.device->cue_kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments,
                     NULL);
    hw_gpu_exit(&scope);
    return status;
}
