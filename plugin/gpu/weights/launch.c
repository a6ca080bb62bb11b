/* Runs a pass over weights in the program's stream, and waits for it. */
#include <string.h>

#include "plugin/gpu/device/device.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/memory/buffer.h"
#include "plugin/gpu/weights/args.h"
#include "plugin/weights/pass.h"

static int check_stream(CUstream stream)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = hw_cuda.StreamIsCapturing(stream, &capture);

    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return hw_fail(HAUL_EINVAL, "the stream is capturing a CUDA graph, and a pass over "
                                    "weights cannot be captured");
    return result ? hw_fail(HAUL_EINVAL, "the CUDA stream: %s", hw_cuda_text(result)) : HAUL_OK;
}

/* Both buffers have room for the results, and behind them the boxes. */
static int run(const struct hw_pass *pass, CUfunction kernel, CUstream stream, uint64_t on_host,
               uint64_t on_gpu)
{
    size_t results = pass->box_count * sizeof(*pass->results);
    size_t boxes = pass->box_count * sizeof(*pass->boxes);
    struct hw_gpu_pass_args args = {on_gpu + results, pass->box_count, on_gpu, pass->copy};
    void *arguments[] = {&args};

    memset(hw_pointer(on_host), 0, results);
    memcpy(hw_pointer(on_host + results), pass->boxes, boxes);

    int status = HW_CUDA(MemcpyAsync, on_gpu, on_host, results + boxes, stream);

    if (!status && pass->runs)
        status = HW_CUDA(LaunchKernel, kernel, (unsigned)pass->runs, 1, 1, HW_GPU_PASS_THREADS, 1,
                         1, 0, stream, arguments, NULL);
    if (!status)
        status = HW_CUDA(MemcpyAsync, on_host, on_gpu, results, stream);

    /* Also after a failure: the buffers go back to the pool. */
    CUresult waited = hw_cuda.StreamSynchronize(stream);

    if (!status)
        status = hw_cuda_status(waited, "StreamSynchronize");
    if (!status)
        memcpy(pass->results, hw_pointer(on_host), results);
    return status;
}

int hw_gpu_pass(int ordinal, void *stream, const struct hw_pass *pass)
{
    uint64_t size = pass->box_count * (sizeof(*pass->results) + sizeof(*pass->boxes));
    struct hw_gpu_buffer *on_host = NULL;
    struct hw_gpu_buffer *on_gpu = NULL;
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter_ordinal(ordinal, &scope);

    if (status)
        return status;

    CUfunction kernel = scope.device->weights_kernels[pass->op - HAUL_WEIGHTS_UPDATE];

    status = kernel ? check_stream(stream)
                    : hw_fail(HAUL_ENOPATH, "GPU %d cannot load the kernels for weights", ordinal);
    if (!status)
        status = hw_gpu_buffer_fit(scope.device, HW_GPU_PINNED, size, &on_host);
    if (!status)
        status = hw_gpu_buffer_fit(scope.device, HW_GPU_ON_DEVICE, size, &on_gpu);
    if (!status)
        status = run(pass, kernel, stream, on_host->address, on_gpu->address);
    hw_gpu_buffer_put(&on_host);
    hw_gpu_buffer_put(&on_gpu);
    hw_gpu_exit(&scope);
    return status;
}
