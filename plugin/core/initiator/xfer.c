/* Stops transfers, and drops their routes. Nothing here moves one on: that is left to order.c. */
#include "plugin/core/initiator/xfer.h"

#include "plugin/base/error.h"

void hw_xfer_cancel_batches(struct hw_xfer *xfer)
{
    struct hw_inflight *inflight;

    HW_ASSERT_LOCKED(xfer->session);
    for (unsigned i = 0; i < xfer->part_count; i++)
        hw_part_dequeue(&xfer->parts[i]);
    hw_part_dequeue(&xfer->signal_part);
    for (int i = 0; i < HW_ENGINES && xfer->inflight_count; i++) {
        struct hw_channel *channel = xfer->session->channels[i];

        if (!channel)
            continue;
        TAILQ_FOREACH(inflight, &channel->inflights, entry)
            inflight->batch.aborted |= inflight->part->xfer == xfer;
        hw_conn_wake(&channel->conn);
    }
}

void hw_xfer_abort(struct hw_xfer *xfer, int status)
{
    HW_ASSERT_LOCKED(xfer->session);
    if (xfer->error)
        return;
    xfer->error = status;
    free(xfer->reason);
    xfer->reason = strdup(hw_error());
    hw_xfer_unfence(xfer);
    /* The target may be applying the signal right now, so its answer decides the outcome. */
    if (xfer->phase == HW_PHASE_ACK)
        return;
    hw_xfer_cancel_batches(xfer);
    hw_xfer_schedule(xfer);
}

void hw_xfers_abort(struct hw_session *session, int status)
{
    struct hw_xfer *xfer;

    HW_ASSERT_LOCKED(session);
    TAILQ_FOREACH(xfer, &hw_initiator_of(session)->active, active_entry)
        hw_xfer_abort(xfer, status);
}

void hw_part_drop_route(struct hw_part *part)
{
    if (part->lane_queue) {
        if (part->cache)
            part->lane_queue->lane->direct->cache_free(part->lane_queue->lane, part->cache);
        LIST_REMOVE(part, route_entry);
    }
    free(part->mems);
    free(part->keys);
    part->lane_queue = NULL;
    part->cache = NULL;
    part->mems = NULL;
    part->keys = NULL;
    part->needs_flush = part->stale = part->movable = false;
}

void hw_xfer_drop_routes(struct hw_xfer *xfer)
{
    HW_ASSERT_LOCKED(xfer->session);
    for (unsigned i = 0; i < xfer->part_count; i++)
        hw_part_drop_route(&xfer->parts[i]);
    hw_part_drop_route(&xfer->signal_part);
}
