/* The table's calls on transfers. */
#include "plugin/abi/calls.h"
#include "plugin/core/entry/await.h"
#include "plugin/core/entry/post.h"

int hw_call_xfer_prepare(haul_peer_t peer, const struct haul_xfer_params *given, haul_xfer_t *xfer)
{
    struct hw_session *session = hw_get_peer(peer);
    struct haul_xfer_params params;
    int status = session ? hw_check_loaded(session) : HAUL_ESTALE;

    if (!status && (!given || !xfer))
        status = hw_missing(given ? "xfer" : "params");
    if (!status)
        status = hw_read_params(&params, sizeof(params), given, HW_XFER_FLAGS, "haul_xfer_params");
    if (!status && params.op > HAUL_READ)
        status = hw_fail(HAUL_EINVAL, "op is %u; it must be HAUL_WRITE or HAUL_READ", params.op);
    if (!status && params.sm_budget && !(params.flags & HAUL_XFER_SM_BUDGET))
        status = hw_fail(HAUL_EINVAL, "sm_budget is given, but HAUL_XFER_SM_BUDGET is not set");
    if (status)
        return hw_done(session, status);
    return hw_done(session, hw_xfer_prepare(session, &params, xfer));
}

int hw_call_xfer_post(haul_xfer_t handle, const struct haul_post_params *given)
{
    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);
    struct haul_post_params params;
    int status =
        xfer ? hw_read_params(&params, sizeof(params), given, HW_POST_FLAGS, "haul_post_params")
             : HAUL_ESTALE;

    return hw_done(xfer, status ? status : hw_xfer_post(xfer, &params));
}

int hw_call_xfer_wait(haul_xfer_t handle, int64_t timeout_us)
{
    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);

    return hw_done(xfer, xfer ? hw_xfer_wait(xfer, hw_timeout_ns(timeout_us)) : HAUL_ESTALE);
}

int hw_call_xfer_check(haul_xfer_t handle)
{
    return hw_call_xfer_wait(handle, 0);
}

int hw_call_xfer_cancel(haul_xfer_t handle)
{
    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);

    return hw_done(xfer, xfer ? hw_xfer_cancel(xfer) : HAUL_ESTALE);
}

int hw_call_xfer_release(haul_xfer_t handle)
{
    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);

    return hw_done(xfer, xfer ? hw_xfer_release(xfer) : HAUL_ESTALE);
}

int hw_call_xfer_info(haul_xfer_t handle, struct haul_xfer_info *info)
{
    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);
    int status = xfer ? hw_clear_info(info, sizeof(*info), "haul_xfer_info") : HAUL_ESTALE;

    if (!status) {
        struct haul_xfer_info ours = {0};

        hw_xfer_describe(xfer, &ours);
        hw_give_info(info, &ours, sizeof(ours));
    }
    return hw_done(xfer, status);
}

int hw_call_xfer_detach(haul_xfer_t handle)
{
    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);

    return hw_done(xfer, xfer ? hw_xfer_detach(xfer) : HAUL_ESTALE);
}

int hw_call_xfer_watch(haul_xfer_t handle, haul_done_fn fn, void *arg)
{
    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);

    if (!xfer)
        return HAUL_ESTALE;
    return hw_done(xfer, fn ? hw_xfer_watch(xfer, fn, arg) : hw_missing("fn"));
}
