/* Makes a channel ready, passes on its engine's messages, and closes it. */
#include "plugin/core/progress/channel_life.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/open.h"
#include "plugin/core/channel/stage.h"
#include "plugin/core/initiator/keys.h"
#include "plugin/core/initiator/route.h"
#include "plugin/core/initiator/stage_initiator.h"
#include "plugin/core/initiator/team_access.h"
#include "plugin/core/state/deadline.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/target/stage_target.h"

/* One for the lane queue's lane, and one for each of its siblings. False without memory. */
static bool make_stages(struct hw_lane_queue *lane_queue)
{
    struct hw_session *session = lane_queue->channel->session;
    struct hw_stage **stage = &lane_queue->stage;

    for (struct hw_lane *lane = lane_queue->lane; lane; lane = lane->sibling) {
        *stage = session->is_initiator ? hw_stage_initiator_new() : hw_stage_target_new();
        if (!*stage)
            return false;
        (*stage)->session = session;
        (*stage)->io.lane = lane;
        stage = &(*stage)->next;
    }
    return true;
}

void hw_channel_report_finishes(struct hw_channel *channel)
{
    for (unsigned i = 0; i < HW_MAX_LANES && !channel->conn.initiator; i++) {
        uint8_t head[2] = {channel->conn.engine->ops->wire_id, (uint8_t)i};
        uint32_t serials[HW_STAGE_MAX_SERIALS];
        const struct hw_stage *stage = channel->lane_queues[i].stage;
        size_t count = stage ? hw_stage_list_finishes(stage, serials) : 0;

        if (count)
            hw_session_send(channel->session, HW_FRAME_FINISHES_DONE,
                            &(struct hw_writer){head, sizeof(head), sizeof(head)},
                            &(struct hw_msg){serials, count * sizeof(*serials)});
    }
}

void hw_channel_on_finishes_done(struct hw_session *session, struct hw_reader *in)
{
    int engine = hw_engine_index((unsigned)hw_get_int(in, 1));
    size_t lane = hw_get_int(in, 1);
    struct hw_channel *channel = engine < 0 || in->bad ? NULL : session->channels[engine];
    struct hw_stage *stage =
        channel && lane < HW_MAX_LANES ? channel->lane_queues[lane].stage : NULL;

    for (int i = 0; stage && i < HW_STAGE_MAX_SERIALS && in->left >= sizeof(uint32_t); i++)
        hw_stage_note_landed(stage, (uint32_t)hw_get_int(in, sizeof(uint32_t)));
}

static void send_close(struct hw_session *session, unsigned wire_id, int status, const char *reason)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    hw_put_int(&out, wire_id, 1);
    hw_put_outcome(&out, status, reason);
    hw_session_send(session, HW_FRAME_CONN_CLOSE, &out, NULL);
}

void hw_channel_on_message(struct hw_session *session, struct hw_reader *in,
                           const struct nt_frame *frame)
{
    unsigned wire_id = (unsigned)hw_get_int(in, 1);
    bool first = hw_get_int(in, 1);
    int engine = hw_engine_index(wire_id);

    if (in->bad)
        return;
    if (first && !session->is_initiator) {
        int status = engine < 0 ? hw_fail(HAUL_ENOPATH, "its release lacks this engine") : HAUL_OK;

        hw_peer_table_supersede(session);
        hw_deadline_is_ahead(session); /* its question shares the engine's round trip */
        in->bad = !status && session->channels[engine];
        if (!status && !in->bad)
            status = hw_channel_open(session, engine);
        if (status)
            send_close(session, wire_id, status, hw_error());
    }

    struct hw_channel *channel = engine < 0 || in->bad ? NULL : session->channels[engine];

    if (!channel || channel->state > HW_CHANNEL_READY)
        return;

    struct hw_msg msg = {in->data, in->left, frame->fds, frame->fd_count};
    int status = channel->conn.engine->ops->conn_message(&channel->conn, &msg);

    channel->moved = channel->received_message = true;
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
    channel->peer_declined = status == HAUL_ENOPATH && !channel->received_message;
    hw_conn_fail(&channel->conn, hw_fail(status ? status : HAUL_EIO, "at the peer: %s", reason));
    channel->peer_closed = true;
    /* Close it now, since the next frame may open a new channel for this engine. */
    hw_channel_close(channel);
}

static void free_channel(struct hw_channel *channel)
{
    struct hw_inflight *next;

    hw_channel_free_stages(channel);
    if (channel->session->is_initiator)
        hw_route_on_channel_closed(channel);
    hw_keys_free(channel);
    channel->conn.engine->ops->conn_free(&channel->conn);
    for (struct hw_inflight *inflight = TAILQ_FIRST(&channel->spare_inflights); inflight;
         inflight = next) {
        next = TAILQ_NEXT(inflight, entry);
        free(inflight);
    }
    channel->session->channels[channel->engine] = NULL;
    free(channel);
}

bool hw_channel_close(struct hw_channel *channel)
{
    const struct hw_engine_ops *ops = channel->conn.engine->ops;
    bool worked = channel->state == HW_CHANNEL_CLOSING;

    HW_ASSERT_LOCKED(channel->session);
    if (channel->state == HW_CHANNEL_CLOSING) {
        if (channel->conn.initiator && hw_team_access_revoke_channel(channel))
            return false;
        for (unsigned i = 0; i < HW_MAX_LANES; i++)
            if (channel->lane_queues[i].stage && !hw_stage_stop(channel->lane_queues[i].stage))
                return false;
        if (ops->conn_close(&channel->conn) == HAUL_PENDING)
            return false;
        channel->state = HW_CHANNEL_CLOSED;
        hw_channel_report_finishes(channel);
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

    HW_ASSERT_LOCKED(channel->session);
    if (channel->state != HW_CHANNEL_OPENING)
        return;
    for (unsigned i = 0; i < conn->lane_count; i++) {
        struct hw_lane_queue *lane_queue = &channel->lane_queues[i];

        lane_queue->lane = conn->lanes[i];
        lane_queue->channel = channel;
        for (int priority = 0; priority < HW_PRIORITIES; priority++)
            TAILQ_INIT(&lane_queue->queues[priority]);
        if (lane_queue->lane->pipe && !make_stages(lane_queue)) {
            hw_conn_fail(conn, hw_no_memory("staging"));
            return;
        }
    }
    channel->state = HW_CHANNEL_READY;
    channel->was_ready = true;
    if (conn->initiator)
        hw_initiator_reroute(channel->session);
}
