/* Cuts parts into batches, and hands them to the lanes in turn. */
#include "plugin/core/initiator/lane_queue.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/host_guard.h"
#include "plugin/core/channel/stage.h"
#include "plugin/core/initiator/check.h"
#include "plugin/core/initiator/layers.h"
#include "plugin/core/initiator/stage_initiator.h"
#include "plugin/core/initiator/turn.h"
#include "plugin/engine/cut.h"

void hw_track_start(struct hw_part *part)
{
    part->cursor = part->xfer->post.round ? hw_layers_cursor(part) : hw_cursor_start(&part->plan);
    part->queued = true;
    part->xfer->unsent++;
    part->track->queued++;
    TAILQ_INSERT_TAIL(&part->track->queues[part->xfer->post.priority], part, queue_entry);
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

/*
 * A notification in a pipe must not overtake earlier ones on the link. So the peer must have read
 * the link, or the request must tell it how far to read first, as on a pipe that restarts.
 */
static bool finish_can_ride(const struct hw_flight *flight, const struct hw_stage *stage)
{
    const struct hw_xfer *xfer = flight->part->xfer;
    struct nt_link *link = &xfer->session->link;
    unsigned flags = flight->track->lane->flags;

    if (!(flags & (HW_LANE_LOSSLESS | HW_LANE_RESTARTS)) || stage != flight->track->stage ||
        xfer->post.message_length > HW_STAGE_MAX_FINISH - HW_FINISH_HEAD - sizeof(uint64_t))
        return false;
    return (flags & HW_LANE_RESTARTS && !nt_link_is_local(link)) || nt_link_caught_up(link);
}

/* When one batch is all of a transfer's data, what follows the data can go along with it. */
static void attach_ending(struct hw_flight *flight, const struct hw_stage *stage)
{
    struct hw_part *part = flight->part;
    struct hw_xfer *xfer = part->xfer;
    struct hw_part *signal = &xfer->signal_part;
    bool signals = xfer->ending & HW_POST_SIGNAL;

    if (part != signal && (xfer->part_count > 1 || flight->bytes < xfer->bytes || !xfer->write))
        return;
    if (hw_check_is_open(xfer))
        return;
    if (signals && signal->track == part->track && !part->settle) {
        xfer->post.signal.key = signal->keys[0];
        flight->batch.signal = &xfer->post.signal;
        return;
    }
    flight->carries_finish = (signals || xfer->ending & HAUL_POST_NOTIFY) &&
                             !(signals && signal->track) && finish_can_ride(flight, stage);
}

static struct hw_flight *new_flight(struct hw_channel *channel)
{
    struct hw_flight *flight = TAILQ_FIRST(&channel->spare_flights);

    if (!flight)
        return malloc(sizeof(*flight));
    TAILQ_REMOVE(&channel->spare_flights, flight, entry);
    return flight;
}

static void launch(struct hw_flight *flight, const struct hw_turn *turn, struct nt_gate *gate)
{
    struct hw_part *part = turn->part;
    struct hw_stage *stage = turn->stage;
    struct hw_track *track = part->track;
    struct hw_lane *lane = track->lane;
    struct hw_xfer *xfer = part->xfer;

    *flight = (struct hw_flight){.batch = {.mems = part->mems,
                                           .keys = part->keys,
                                           .cache = &part->cache,
                                           .sm_budget = xfer->sm_budget,
                                           .write = xfer->write,
                                           .urgent = xfer->post.priority == HW_URGENT,
                                           .announced = xfer->ending},
                                 .part = part,
                                 .track = track,
                                 .gate = gate};
    slice(part, turn->max_bytes, turn->max_segments, &flight->batch);
    flight->bytes = flight->batch.cursor.left;
    attach_ending(flight, stage);
    hw_turn_taken(flight);

    /* Transfers take turns, so that a small one does not wait for all of a large one. */
    if (part->cursor.left) {
        TAILQ_REMOVE(&track->queues[xfer->post.priority], part, queue_entry);
        TAILQ_INSERT_TAIL(&track->queues[xfer->post.priority], part, queue_entry);
    } else {
        hw_part_dequeue(part);
    }
    TAILQ_INSERT_TAIL(&track->channel->flights, flight, entry);
    track->flying++;
    xfer->flying++;
    if (stage)
        hw_stage_post(stage, flight);
    else
        lane->direct->post(lane, &flight->batch);
}

static bool pump(struct hw_track *track)
{
    struct hw_channel *channel = track->channel;
    struct hw_session *session = channel->session;
    struct nt_gate *gate = track->stage ? NULL : nt_link_gate(&session->link);
    struct hw_turn turn;
    bool worked = false;

    while (channel->state == HW_CHANNEL_READY && hw_turn_next(track, &turn)) {
        /* If the gate is shut, a revocation is on its way here, and pumping goes on after that. */
        if (gate && !hw_gate_enter(gate, hw_initiator_of(session)->epoch))
            break;

        struct hw_flight *flight = new_flight(channel);

        if (flight) {
            launch(flight, &turn, gate);
        } else {
            if (gate)
                hw_gate_leave(gate);
            hw_xfer_abort(turn.part->xfer, hw_no_memory("a batch"));
        }
        worked = true;
    }
    return worked;
}

bool hw_tracks_pump(struct hw_channel *channel)
{
    bool worked = false;

    HW_ASSERT_LOCKED(channel->session);
    if (TAILQ_EMPTY(&hw_initiator_of(channel->session)->active))
        return false;
    for (unsigned i = 0; i < channel->conn.lane_count; i++)
        if (channel->tracks[i].queued)
            worked |= pump(&channel->tracks[i]);
    return worked;
}
