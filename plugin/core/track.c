/* Cuts parts into batches, feeds the lanes, and counts the batches that come back. */
#include "plugin/base/error.h"
#include "plugin/core/revoke.h"
#include "plugin/core/stage.h"
#include "plugin/core/xfer.h"
#include "plugin/engine/cut.h"

void hw_track_start(struct hw_part *part)
{
    part->cursor = hw_cursor_start(&part->plan);
    part->queued = true;
    part->xfer->unsent++;
    TAILQ_INSERT_TAIL(&part->track->queue, part, queue_entry);
}

static void dequeue(struct hw_part *part)
{
    if (!part->queued)
        return;
    TAILQ_REMOVE(&part->track->queue, part, queue_entry);
    part->queued = false;
    part->xfer->unsent--;
}

void hw_track_halt(struct hw_xfer *xfer)
{
    struct hw_flight *flight;

    for (unsigned i = 0; i < xfer->part_count; i++)
        dequeue(&xfer->parts[i]);
    dequeue(&xfer->signal_part);
    for (int i = 0; i < HW_ENGINES && xfer->flying; i++) {
        struct hw_channel *channel = xfer->session->channels[i];

        if (!channel)
            continue;
        TAILQ_FOREACH(flight, &channel->flights, entry)
            flight->batch.aborted |= flight->part->xfer == xfer;
        hw_conn_wake(&channel->conn);
    }
}

static void slice(struct hw_part *part, uint64_t max_bytes, uint64_t max_segments,
                  struct hw_batch *batch)
{
    const struct hw_plan *plan = &part->plan;

    if (part->cursor.left == plan->bytes && plan->bytes <= max_bytes &&
        plan->segments <= max_segments) {
        batch->cursor = part->cursor;
        batch->segments = plan->segments;
        part->cursor.left = 0;
    } else {
        batch->cursor = hw_cursor_cut(&part->cursor, max_bytes, max_segments, &batch->segments);
    }
}

/* When one batch is all of a transfer's data, what follows the data can go along with it. */
static void attach_ending(struct hw_flight *flight)
{
    struct hw_part *part = flight->part;
    struct hw_xfer *xfer = part->xfer;
    struct hw_part *signal = &xfer->signal_part;
    bool signals = xfer->post.flags & HW_POST_SIGNAL;

    if (part != signal && (xfer->part_count > 1 || flight->bytes < xfer->bytes || !xfer->write))
        return;
    if (signals && signal->track == part->track && !part->settle) {
        xfer->post.signal.key = signal->keys[0];
        flight->batch.signal = &xfer->post.signal;
        return;
    }
    /* In the pipe it could overtake a notification that the peer has not read from the link. */
    flight->carries_finish = part->track->lane->flags & HW_LANE_LOSSLESS &&
                             (signals || xfer->post.flags & HAUL_POST_NOTIFY) &&
                             !(signals && signal->track) &&
                             xfer->post.message_length <= HW_STAGE_MAX_FINISH - HW_FINISH_HEAD &&
                             nt_link_caught_up(&xfer->session->link);
}

static struct hw_flight *new_flight(struct hw_channel *channel)
{
    struct hw_flight *flight = TAILQ_FIRST(&channel->spare_flights);

    if (!flight)
        return malloc(sizeof(*flight));
    TAILQ_REMOVE(&channel->spare_flights, flight, entry);
    return flight;
}

static void launch(struct hw_flight *flight, struct hw_part *part, struct nt_gate *gate)
{
    struct hw_track *track = part->track;
    struct hw_lane *lane = track->lane;
    struct hw_xfer *xfer = part->xfer;
    uint64_t max_bytes = lane->max_batch_bytes;
    uint64_t max_segments = lane->max_batch_segments;

    *flight = (struct hw_flight){
        .batch = {.mems = part->mems,
                  .keys = part->keys,
                  .cache = &part->cache,
                  .sm_budget = xfer->sm_budget,
                  .write = xfer->write,
                  .announced = xfer->post.flags & (HAUL_POST_NOTIFY | HW_POST_SIGNAL)},
        .part = part,
        .track = track,
        .gate = gate};
    if (track->stage)
        hw_stage_limits(track->stage, &part->plan, &max_bytes, &max_segments);
    slice(part, max_bytes, max_segments, &flight->batch);
    flight->bytes = flight->batch.cursor.left;
    attach_ending(flight);

    /* Transfers take turns, so that a small one does not wait for all of a large one. */
    if (part->cursor.left) {
        TAILQ_REMOVE(&track->queue, part, queue_entry);
        TAILQ_INSERT_TAIL(&track->queue, part, queue_entry);
    } else {
        dequeue(part);
    }
    TAILQ_INSERT_TAIL(&track->channel->flights, flight, entry);
    track->flying++;
    xfer->flying++;
    if (track->stage)
        hw_stage_post(track->stage, flight);
    else
        lane->direct->post(lane, &flight->batch);
}

static bool pump(struct hw_track *track)
{
    struct hw_channel *channel = track->channel;
    struct hw_session *session = channel->session;
    struct nt_gate *gate = track->stage ? NULL : nt_link_gate(&session->link);
    struct hw_part *part;
    bool worked = false;

    while ((part = TAILQ_FIRST(&track->queue)) && channel->state == HW_CHANNEL_READY) {
        if (track->stage ? !hw_stage_has_room(track->stage) : track->flying >= track->lane->depth)
            break;
        /* If the gate is shut, the revocation that will open it is on its way. */
        if (gate && !hw_gate_enter(gate, session->initiator.epoch))
            break;

        struct hw_flight *flight = new_flight(channel);

        if (flight) {
            launch(flight, part, gate);
        } else {
            if (gate)
                hw_gate_leave(gate);
            hw_order_abort(part->xfer, hw_no_memory("a batch"));
        }
        worked = true;
    }
    return worked;
}

bool hw_tracks_pump(struct hw_channel *channel)
{
    bool worked = false;

    if (TAILQ_EMPTY(&channel->session->initiator.active))
        return false;
    for (unsigned i = 0; i < channel->conn.lane_count; i++)
        if (!TAILQ_EMPTY(&channel->tracks[i].queue))
            worked |= pump(&channel->tracks[i]);
    return worked;
}

static void on_failure(struct hw_flight *flight, int status)
{
    struct hw_xfer *xfer = flight->part->xfer;
    struct hw_channel *channel = flight->track->channel;
    struct hw_lane *lane = flight->track->lane;

    /* Whoever sees this status must find the peer lost, even if the link has yet to notice. */
    if (status == HAUL_ELOST) {
        nt_link_fail(&xfer->session->link, status);
        hw_conn_wake(&channel->conn);
    }
    if (xfer->error || (xfer->restart && !flight->batch.signal))
        return;
    /* Bytes can be written twice, but a signal whose outcome is unknown cannot be sent again. */
    if (lane->refused && !flight->batch.signal) {
        xfer->restart = true;
        xfer->session->tallies[channel->engine].retries++;
        hw_track_halt(xfer);
        return;
    }
    hw_order_abort(xfer, hw_fail(status, "%s/%s to \"%s\": %s", channel->conn.engine->ops->name,
                                 lane->name, xfer->session->name, hw_error()));
}

void hw_batch_done(struct hw_batch *batch, int status)
{
    struct hw_flight *flight = HW_CONTAINER(batch, struct hw_flight, batch);
    struct hw_channel *channel = flight->track->channel;
    struct hw_xfer *xfer = flight->part->xfer;

    if (flight->gate)
        hw_gate_leave(flight->gate);
    TAILQ_REMOVE(&channel->flights, flight, entry);
    TAILQ_INSERT_HEAD(&channel->spare_flights, flight, entry);
    channel->moved = true;
    flight->track->flying--;
    xfer->flying--;
    if (status) {
        on_failure(flight, status);
    } else {
        xfer->signalled |= batch->signal || flight->carries_finish;
        xfer->notified |= flight->carries_finish;
    }
    if (!xfer->flying && !xfer->unsent)
        hw_order_schedule(xfer);
}
