/* Takes back a batch that its lane has finished. */
#include "plugin/base/error.h"
#include "plugin/core/channel/host_guard.h"
#include "plugin/core/initiator/xfer.h"

static void on_failure(struct hw_flight *flight, int status)
{
    struct hw_xfer *xfer = flight->part->xfer;
    struct hw_channel *channel = flight->track->channel;
    struct hw_lane *lane = flight->track->lane;

    /*
     * A program that sees HAUL_ELOST must find the peer lost, even if the link has yet to notice.
     */
    if (status == HAUL_ELOST) {
        nt_link_fail(&xfer->session->link, status);
        hw_conn_wake(&channel->conn);
    }
    flight->part->stale |= flight->batch.reroute;
    if (xfer->error || (xfer->restart && !flight->batch.signal))
        return;
    /* Bytes can be written twice, but a signal whose outcome is unknown cannot be sent again. */
    if (flight->batch.reroute || (lane->refused && !flight->batch.signal)) {
        xfer->restart = true;
        xfer->session->tallies[channel->engine].retries++;
        hw_xfer_halt(xfer);
        return;
    }
    hw_xfer_abort(xfer, hw_fail(status, "%s/%s to \"%s\": %s", channel->conn.engine->ops->name,
                                lane->name, xfer->session->name, hw_error()));
}

void hw_batch_done(struct hw_batch *batch, int status)
{
    struct hw_flight *flight = HW_CONTAINER(batch, struct hw_flight, batch);
    struct hw_channel *channel = flight->track->channel;
    struct hw_xfer *xfer = flight->part->xfer;

    HW_ASSERT_LOCKED(channel->session);
    if (flight->gate)
        hw_gate_leave(flight->gate);
    TAILQ_REMOVE(&channel->flights, flight, entry);
    TAILQ_INSERT_HEAD(&channel->spare_flights, flight, entry);
    channel->moved = true;
    flight->track->flying--;
    flight->track->flying_ns -= flight->work_ns;
    xfer->flying--;
    if (status) {
        on_failure(flight, status);
    } else {
        xfer->signalled |= batch->signal || flight->carries_finish;
        xfer->notified |= flight->carries_finish;
    }
    if (!xfer->flying && !xfer->unsent)
        hw_xfer_schedule(xfer);
}
