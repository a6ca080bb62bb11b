/* Takes back a batch that its lane has finished. */
#include "plugin/base/error.h"
#include "plugin/core/channel/host_guard.h"
#include "plugin/core/initiator/xfer.h"

static void on_failure(struct hw_inflight *inflight, int status)
{
    struct hw_xfer *xfer = inflight->part->xfer;
    struct hw_channel *channel = inflight->lane_queue->channel;
    struct hw_lane *lane = inflight->lane_queue->lane;

    /*
     * A program that sees HAUL_ELOST must find the peer lost, even if the link has yet to notice.
     */
    if (status == HAUL_ELOST) {
        nt_link_fail(&xfer->session->link, status);
        hw_conn_wake(&channel->conn);
    }
    inflight->part->stale |= inflight->batch.reroute;
    if (xfer->error || (xfer->restart && !inflight->batch.signal))
        return;
    /* Bytes can be written twice, but a signal whose outcome is unknown cannot be sent again. */
    if (inflight->batch.reroute || (lane->refused && !inflight->batch.signal)) {
        xfer->restart = true;
        xfer->session->stats[channel->engine].retries++;
        hw_xfer_cancel_batches(xfer);
        return;
    }
    hw_xfer_abort(xfer, hw_fail(status, "%s/%s to \"%s\": %s", channel->conn.engine->ops->name,
                                lane->name, xfer->session->name, hw_error()));
}

void hw_batch_done(struct hw_batch *batch, int status)
{
    struct hw_inflight *inflight = HW_CONTAINER(batch, struct hw_inflight, batch);
    struct hw_channel *channel = inflight->lane_queue->channel;
    struct hw_xfer *xfer = inflight->part->xfer;

    HW_ASSERT_LOCKED(channel->session);
    if (inflight->guard)
        hw_host_guard_leave(inflight->guard);
    TAILQ_REMOVE(&channel->inflights, inflight, entry);
    TAILQ_INSERT_HEAD(&channel->spare_inflights, inflight, entry);
    channel->moved = true;
    inflight->lane_queue->inflight_count--;
    inflight->lane_queue->inflight_ns -= inflight->work_ns;
    xfer->inflight_count--;
    if (status) {
        on_failure(inflight, status);
    } else {
        xfer->signalled |= batch->signal || inflight->carries_finish;
        xfer->notified |= inflight->carries_finish;
    }
    if (!xfer->inflight_count && !xfer->unsent)
        hw_xfer_schedule(xfer);
}
