/* The table's calls for weights: the passes, and GPU memory for their copies and deltas. */
#include "plugin/abi/calls.h"
#include "plugin/gpu/gpu.h"
#include "plugin/weights/pass.h"

static int run_pass(const struct haul_weights_params *params)
{
    struct hw_pass pass;

    if (params->device < -1)
        return hw_fail(HAUL_EINVAL, "device is %d; it must be a GPU's ordinal, or -1",
                       params->device);

    int status = hw_pass_start(&pass, params);

    if (status)
        return status;
    if (params->device < 0)
        hw_pass_on_cpu(&pass);
    else if (pass.box_count)
        status = hw_gpu_pass(params->device, params->stream, &pass);
    hw_pass_finish(&pass);
    return status;
}

int hw_call_weights_pass(const struct haul_weights_params *given)
{
    struct haul_weights_params params;

    if (!given)
        return hw_missing("params");

    int status = hw_read_params(&params, sizeof(params), given, 0, "haul_weights_params");

    if (status)
        return status;
    hw_gpu_ref();
    status = run_pass(&params);
    hw_gpu_unref();
    return status;
}

int hw_call_gpu_alloc(int device, uint64_t length, void **address)
{
    uint64_t made;

    if (!address)
        return hw_missing("address");
    if (!length)
        return hw_fail(HAUL_EINVAL, "the length is 0");

    int status = hw_gpu_allocate(device, length, &made);

    if (!status)
        *address = hw_pointer(made);
    return status;
}

int hw_call_gpu_free(void *address)
{
    return hw_gpu_free((uintptr_t)address);
}
