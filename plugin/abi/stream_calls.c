/* The table's calls on CUDA streams: holds and marks. */
#include "plugin/abi/calls.h"
#include "plugin/core/entry/await.h"
#include "plugin/gpu/gpu.h"

static int hold(struct hw_agent *agent, const struct haul_hold_params *params)
{
    if (!params->xfer)
        return hw_stream_wait_counter(agent, params, hw_timeout_ns(params->timeout_us));
    if (params->counter)
        return hw_fail(HAUL_EINVAL, "a hold waits for a transfer or a counter, not both");

    struct hw_xfer *xfer = hw_object_get(params->xfer, HW_XFER);

    if (xfer && xfer->session->agent != agent)
        return hw_done(xfer, hw_fail(HAUL_EINVAL, "the transfer is another agent's"));
    return hw_done(xfer, xfer ? hw_stream_wait_xfer(xfer, params) : HAUL_ESTALE);
}

int hw_call_stream_hold(haul_agent_t handle, const struct haul_hold_params *given)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    struct haul_hold_params params;

    if (!agent)
        return HAUL_ESTALE;
    if (!given)
        return hw_done(agent, hw_missing("params"));

    int status =
        hw_read_params(&params, sizeof(params), given, HAUL_HOLD_DEVICE, "haul_hold_params");

    if (!status && params.reserved)
        status = hw_fail(HAUL_EINVAL, "the reserved field of struct haul_hold_params is not 0");
    if (!status && (params.device < 0 || (params.device && !params.flags)))
        status = hw_fail(HAUL_EINVAL, "device is %d; it must be an ordinal, with HAUL_HOLD_DEVICE",
                         params.device);
    return hw_done(agent, status ? status : hold(agent, &params));
}

int hw_call_stream_wait_xfer(haul_xfer_t handle, void *stream)
{
    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);
    struct haul_hold_params params = {.stream = stream};

    return hw_done(xfer, xfer ? hw_stream_wait_xfer(xfer, &params) : HAUL_ESTALE);
}

int hw_call_stream_wait_counter(haul_agent_t handle, void *stream, const void *counter,
                                uint64_t value, int64_t timeout_us)
{
    struct haul_hold_params params = {sizeof(params), .stream = stream, .counter = counter,
                                      .value = value, .timeout_us = timeout_us};

    return hw_call_stream_hold(handle, &params);
}

int hw_call_stream_mark(haul_agent_t handle, int device, void *stream, haul_mark_t *mark)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    if (!agent)
        return HAUL_ESTALE;
    return hw_done(agent, mark ? hw_gpu_mark_stream(device, stream, mark) : hw_missing("mark"));
}

int hw_call_mark_wait(haul_agent_t handle, haul_mark_t mark, int64_t timeout_us)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    return hw_done(agent,
                   agent ? hw_mark_wait(agent, mark, hw_timeout_ns(timeout_us)) : HAUL_ESTALE);
}
