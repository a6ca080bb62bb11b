/* The table's calls on cues. */
#include "plugin/abi/calls.h"
#include "plugin/core/entry/cue.h"

int hw_call_cue_open(haul_agent_t handle, const struct haul_cue_params *given, haul_cue_t *cue)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    struct haul_cue_params params;
    int status = agent ? HAUL_OK : HAUL_ESTALE;

    if (!status && (!given || !cue))
        status = hw_missing(given ? "cue" : "params");
    if (!status)
        status = hw_read_params(&params, sizeof(params), given, 0, "haul_cue_params");
    if (!status && params.reserved)
        status = hw_fail(HAUL_EINVAL, "the field reserved of struct haul_cue_params is not 0");
    return hw_done(agent, status ? status : hw_cue_open(agent, &params, cue));
}

int hw_call_cue_post(haul_cue_t handle, void *stream, haul_xfer_t xfer_handle,
                     const struct haul_post_params *given)
{
    struct hw_cue *cue = hw_object_get(handle, HW_CUE);
    struct hw_xfer *xfer = cue ? hw_object_get(xfer_handle, HW_XFER) : NULL;
    struct haul_post_params params;
    int status =
        xfer ? hw_read_params(&params, sizeof(params), given, HW_POST_FLAGS, "haul_post_params")
             : HAUL_ESTALE;

    return hw_done(cue, hw_done(xfer, status ? status : hw_cue_post(cue, stream, xfer, &params)));
}

int hw_call_cue_expect(haul_cue_t handle, void *stream, haul_peer_t peer, const void *counter,
                       uint64_t base)
{
    struct hw_cue *cue = hw_object_get(handle, HW_CUE);
    struct hw_session *session = cue && peer ? hw_get_peer(peer) : NULL;

    if (!cue || (peer && !session))
        return hw_done(cue, HAUL_ESTALE);
    return hw_done(cue, hw_done(session, hw_cue_expect(cue, stream, session, counter, base)));
}

int hw_call_cue_release(haul_cue_t handle, void *stream, uint32_t layers)
{
    struct hw_cue *cue = hw_object_get(handle, HW_CUE);

    return hw_done(cue, cue ? hw_cue_launch(cue, stream, layers, false) : HAUL_ESTALE);
}

int hw_call_cue_hold(haul_cue_t handle, void *stream, uint32_t layers)
{
    struct hw_cue *cue = hw_object_get(handle, HW_CUE);

    return hw_done(cue, cue ? hw_cue_launch(cue, stream, layers, true) : HAUL_ESTALE);
}

int hw_call_cue_wait(haul_cue_t handle, int64_t timeout_us)
{
    struct hw_cue *cue = hw_object_get(handle, HW_CUE);

    return hw_done(cue, cue ? hw_cue_wait(cue, hw_timeout_ns(timeout_us)) : HAUL_ESTALE);
}

int hw_call_cue_cancel(haul_cue_t handle)
{
    struct hw_cue *cue = hw_object_get(handle, HW_CUE);

    return hw_done(cue, cue ? hw_cue_cancel(cue) : HAUL_ESTALE);
}

int hw_call_cue_close(haul_cue_t handle)
{
    struct hw_cue *cue = hw_object_get(handle, HW_CUE);

    return hw_done(cue, cue ? hw_cue_close(cue) : HAUL_ESTALE);
}
