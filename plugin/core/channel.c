/* Opening and closing one channel, and the services that its engine calls. */
#include "plugin/core/channel.h"

#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/grant.h"
#include "plugin/core/revoke.h"
#include "plugin/core/stage.h"
#include "plugin/core/xfer.h"

/* After an engine has failed to connect, new transfers leave it alone, for longer each time. */
#define FIRST_REST (4 * HW_MS)
#define LONGEST_REST HW_SECOND
#define MAX_MESSAGE HW_MIB

struct hw_session *hw_session_of(struct hw_conn *conn)
{
    return hw_channel_of(conn)->session;
}

static void send_close(struct hw_session *session, unsigned wire_id, int status, const char *reason)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    hw_put_int(&out, wire_id, 1);
    hw_put_outcome(&out, status, reason);
    hw_session_send(session, HW_FRAME_CONN_CLOSE, &out, NULL);
}

static void free_stages(struct hw_channel *channel)
{
    for (unsigned i = 0; i < HW_MAX_LANES; i++)
        hw_stage_free(channel->tracks[i].stage);
}

static int open_channel(struct hw_session *session, int engine)
{
    struct hw_engine_slot *slot = &session->agent->engines[engine];
    int status = hw_engine_open(slot);

    if (status)
        return status;
    if (slot->engine.ops->same_host_only && !session->link.shared)
        return hw_fail(HAUL_ENOPATH, "the peer is not on this host");

    struct hw_channel *channel = calloc(1, sizeof(*channel));

    if (!channel)
        return hw_no_memory("a connection");
    channel->conn = (struct hw_conn){.engine = &slot->engine,
                                     .initiator = session->outbound,
                                     .same_host = session->link.shared,
                                     .peer_pid = session->link.peer_pid,
                                     .peer_id = session->peer_id};
    channel->session = session;
    channel->engine = engine;
    TAILQ_INIT(&channel->flights);
    TAILQ_INIT(&channel->spare_flights);
    status = slot->engine.ops->conn_open(&channel->conn);
    if (!status) {
        session->channels[engine] = channel;
        return HAUL_OK;
    }
    if (channel->spoke && session->outbound)
        nt_link_fail(&session->link, status); /* the target has a half that nobody would close */
    free_stages(channel);
    free(channel);
    return status;
}

static void note_refusal(struct hw_session *session, int engine, const char *reason)
{
    struct hw_refusal *refusal = &session->initiator.refusals[engine];

    free(refusal->reason);
    refusal->reason = strdup(reason);
    refusal->rest = refusal->rest ? hw_min(4 * refusal->rest, LONGEST_REST) : FIRST_REST;
    refusal->until = hw_now() + (int64_t)refusal->rest;
}

int hw_channel_get(struct hw_session *session, int engine, int64_t posted_at, bool may_wait,
                   struct hw_channel **channel)
{
    const struct hw_refusal *refusal = &session->initiator.refusals[engine];

    if (!session->channels[engine]) {
        if (posted_at < refusal->until)
            return hw_fail(HAUL_ENOPATH, "%s", refusal->reason ? refusal->reason : "out of memory");
        if (!may_wait) {
            session->initiator.reroute = true;
            return HAUL_PENDING;
        }

        int status = open_channel(session, engine);

        if (status) {
            note_refusal(session, engine, hw_error());
            return status;
        }
    }
    *channel = session->channels[engine];
    return (*channel)->state == HW_CHANNEL_READY ? HAUL_OK : HAUL_PENDING;
}

void hw_channel_on_message(struct hw_session *session, struct hw_reader *in,
                           const struct nt_frame *frame)
{
    unsigned wire_id = (unsigned)hw_get_int(in, 1);
    bool first = hw_get_int(in, 1);
    int engine = hw_engine_index(wire_id);

    if (in->bad)
        return;
    if (first && !session->outbound) {
        int status = engine < 0 ? hw_fail(HAUL_ENOPATH, "its release lacks this engine") : HAUL_OK;

        hw_roster_supersede(session);
        in->bad = !status && session->channels[engine];
        if (!status && !in->bad)
            status = open_channel(session, engine);
        if (status)
            send_close(session, wire_id, status, hw_error());
    }

    struct hw_channel *channel = engine < 0 || in->bad ? NULL : session->channels[engine];

    if (!channel || channel->state > HW_CHANNEL_READY)
        return;

    struct hw_parcel parcel = {in->data, in->left, frame->fds, frame->fd_count};
    int status = channel->conn.engine->ops->conn_message(&channel->conn, &parcel);

    channel->moved = true;
    if (status < 0)
        hw_conn_fail(&channel->conn, status);
}

void hw_channel_on_close(struct hw_session *session, struct hw_reader *in)
{
    char reason[HW_REASON_SIZE];
    int engine = hw_engine_index((unsigned)hw_get_int(in, 1));
    int status = hw_get_outcome(in, reason);
    struct hw_channel *channel = engine < 0 || in->bad ? NULL : session->channels[engine];

    if (!channel)
        return;
    hw_conn_fail(&channel->conn, hw_fail(status ? status : HAUL_EIO, "at the peer: %s", reason));
    channel->peer_closed = true;
    /* The next frame may open a new one. */
    hw_channel_close(channel);
}

/* Fails what was under way, and leaves other transfers to find a path again. */
static void strand_transfers(struct hw_channel *channel)
{
    struct hw_session *session = channel->session;
    struct hw_flight *flight;
    struct hw_part *part;

    LIST_FOREACH(part, &channel->routed, route_entry)
        if (hw_xfer_is_moving(part->xfer))
            hw_order_abort(part->xfer, hw_fail(channel->status, "%s to \"%s\": %s",
                                               channel->conn.engine->ops->name, session->name,
                                               channel->reason));
    while ((flight = TAILQ_FIRST(&channel->flights)))
        hw_batch_done(&flight->batch, HAUL_ECANCELED);
    while ((part = LIST_FIRST(&channel->routed)))
        hw_route_drop(part);
    if (!channel->was_ready)
        note_refusal(session, channel->engine, channel->reason);
    session->initiator.reroute = true;
}

static void free_channel(struct hw_channel *channel)
{
    struct hw_flight *next;

    free_stages(channel);
    if (channel->session->outbound)
        strand_transfers(channel);
    hw_grants_free(channel);
    channel->conn.engine->ops->conn_free(&channel->conn);
    for (struct hw_flight *flight = TAILQ_FIRST(&channel->spare_flights); flight; flight = next) {
        next = TAILQ_NEXT(flight, entry);
        free(flight);
    }
    channel->session->channels[channel->engine] = NULL;
    free(channel);
}

bool hw_channel_close(struct hw_channel *channel)
{
    const struct hw_engine_ops *ops = channel->conn.engine->ops;
    bool worked = channel->state == HW_CHANNEL_CLOSING;

    if (channel->state == HW_CHANNEL_CLOSING) {
        for (unsigned i = 0; i < HW_MAX_LANES; i++)
            if (channel->tracks[i].stage && !hw_stage_stop(channel->tracks[i].stage))
                return false;
        if (ops->conn_close(&channel->conn) == HAUL_PENDING)
            return false;
        channel->state = HW_CHANNEL_CLOSED;
        send_close(channel->session, ops->wire_id, channel->status, channel->reason);
        hw_wake(channel->session->agent);
    }
    if (!channel->peer_closed)
        return worked;
    free_channel(channel);
    return true;
}

void hw_conn_ready(struct hw_conn *conn)
{
    struct hw_channel *channel = hw_channel_of(conn);

    if (channel->state != HW_CHANNEL_OPENING)
        return;
    for (unsigned i = 0; i < conn->lane_count; i++) {
        struct hw_track *track = &channel->tracks[i];

        track->lane = conn->lanes[i];
        track->channel = channel;
        TAILQ_INIT(&track->queue);
        if (track->lane->pipe && !(track->stage = hw_stage_new(track))) {
            hw_conn_fail(conn, hw_no_memory("staging"));
            return;
        }
    }
    channel->state = HW_CHANNEL_READY;
    channel->was_ready = true;
    if (conn->initiator)
        channel->session->initiator.reroute = true;
}

void hw_conn_fail(struct hw_conn *conn, int status)
{
    struct hw_channel *channel = hw_channel_of(conn);

    if (channel->state > HW_CHANNEL_READY)
        return;
    channel->state = HW_CHANNEL_CLOSING;
    channel->status = status;
    snprintf(channel->reason, sizeof(channel->reason), "%s", hw_error());
    hw_log(HAUL_LOG_DEBUG, "%s with \"%s\" closes: %s", conn->engine->ops->name,
           channel->session->name, channel->reason);
    hw_conn_wake(conn);
}

int hw_conn_send(struct hw_conn *conn, const struct hw_parcel *message)
{
    struct hw_channel *channel = hw_channel_of(conn);
    uint8_t head[2] = {conn->engine->ops->wire_id, conn->initiator && !channel->spoke};

    if (message->length > MAX_MESSAGE)
        return hw_fail(HAUL_ELIMIT, "an engine's message of %zu bytes is too long",
                       message->length);
    if (channel->state == HW_CHANNEL_CLOSED)
        return hw_fail(HAUL_EIO, "the connection is closed");
    channel->spoke = true;
    return hw_session_send(channel->session, HW_FRAME_CONN,
                           &(struct hw_writer){head, sizeof(head), sizeof(head)}, message);
}

void hw_conn_kick(struct hw_conn *conn)
{
    nt_link_kick(&hw_session_of(conn)->link);
}

void hw_conn_moved(struct hw_conn *conn)
{
    hw_channel_of(conn)->moved = true;
}

void hw_conn_wake(struct hw_conn *conn)
{
    hw_channel_of(conn)->woken = true;
    hw_loop_touch(hw_session_of(conn));
}

const struct hw_extent *hw_conn_region(struct hw_conn *conn, uint64_t id, void **mem)
{
    struct hw_channel *channel = hw_channel_of(conn);
    struct hw_session *session = channel->session;
    struct hw_region *region;

    if (session->outbound || hw_access_check(session, session->target.epoch) ||
        hw_access_region(session, id, false, &region) ||
        (mem && hw_region_mem(region, channel->engine, true, mem)))
        return NULL;
    return &region->area.extent;
}
