/*
 * Drives a session's channels: their engines' messages, their steps and deadlines, and their
 * closing.
 */
#include "plugin/core/progress/channels.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/open.h"
#include "plugin/core/channel/stage.h"
#include "plugin/core/initiator/keys.h"
#include "plugin/core/initiator/lane_queue.h"
#include "plugin/core/initiator/route.h"
#include "plugin/core/initiator/stage_initiator.h"
#include "plugin/core/initiator/team_access.h"
#include "plugin/core/state/deadline.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/target/stage_target.h"

/* Gives the lane queue's pipe, and each of its siblings, a stage if it has none yet. */
static bool make_stages(struct hw_lane_queue *lane_queue)
{
    struct hw_session *session = lane_queue->channel->session;
    struct hw_stage **stage = &lane_queue->stage;

    for (struct hw_lane *lane = lane_queue->lane; lane;
         lane = lane->sibling, stage = &(*stage)->next) {
        if (*stage)
            continue;
        *stage = session->is_initiator ? hw_stage_initiator_new(lane, lane_queue->stage)
                                       : hw_stage_target_new();
        if (!*stage) {
            hw_conn_fail(lane->conn, hw_no_memory("staging"));
            return false;
        }
        (*stage)->session = session;
        (*stage)->io.lane = lane;
    }
    return true;
}

/*
 * At the target, before it closes or leaves: says over the link which finishes it has carried out.
 * Their answers may be lost with a pipe, and a transfer that was announced must not seem to have
 * failed.
 */
static void report_finishes(struct hw_channel *channel)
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

/*
 * Goes on with a channel that closes, and frees it once both ends have stopped. True if it moved.
 */
static bool continue_closing(struct hw_channel *channel)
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
        report_finishes(channel);
        send_close(channel->session, ops->wire_id, channel->status, channel->reason);
        hw_wake(channel->session->agent);
    }
    if (!channel->peer_closed)
        return worked;
    free_channel(channel);
    return true;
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
    continue_closing(channel);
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
        if (lane_queue->lane->pipe && !make_stages(lane_queue))
            return;
    }
    channel->state = HW_CHANNEL_READY;
    channel->was_ready = true;
    if (conn->initiator)
        hw_initiator_reroute(channel->session);
}

#define CLOSE_POLL (200 * HW_US)
#define IDLE_AFTER HW_SECOND

static bool step_stages(struct hw_channel *channel)
{
    bool worked = false;

    for (unsigned i = 0; i < channel->conn.lane_count && channel->state == HW_CHANNEL_READY; i++) {
        struct hw_lane_queue *lane_queue = &channel->lane_queues[i];

        if (lane_queue->stage && (!lane_queue->lane->sibling || make_stages(lane_queue)))
            worked |= hw_stage_step(lane_queue->stage);
    }
    channel->moved |= worked;
    return worked;
}

static bool step(struct hw_channel *channel)
{
    bool worked = false;

    if (channel->woken)
        channel->woken = false;
    if (channel->state <= HW_CHANNEL_READY) {
        worked = channel->conn.engine->ops->conn_progress(&channel->conn);
        worked |= step_stages(channel);
        if (channel->conn.initiator)
            worked |= hw_lane_queues_progress(channel);
    }
    return (channel->state > HW_CHANNEL_READY && continue_closing(channel)) || worked;
}

bool hw_channels_step(struct hw_session *session)
{
    struct hw_channel *channel;
    bool worked = false;

    HW_ASSERT_LOCKED(session);
    FOR_EACH_CHANNEL(channel, session)
        worked |= step(channel);
    return worked;
}

static uint64_t arm(struct hw_channel *channel)
{
    if (channel->state == HW_CHANNEL_CLOSING)
        return channel->woken ? 0 : CLOSE_POLL;
    if (channel->state == HW_CHANNEL_CLOSED)
        return channel->peer_closed ? 0 : HW_SLEEP_FOREVER;

    uint64_t next_timeout = (uint64_t)channel->conn.engine->ops->conn_arm(&channel->conn);

    if (step_stages(channel) || (channel->conn.initiator && hw_lane_queues_progress(channel)))
        return 0;
    for (unsigned i = 0; i < HW_MAX_LANES; i++)
        if (channel->lane_queues[i].stage)
            next_timeout = hw_min(next_timeout,
                                  (uint64_t)hw_stage_next_timeout(channel->lane_queues[i].stage));
    return channel->woken ? 0 : next_timeout;
}

int64_t hw_channels_arm(struct hw_session *session)
{
    struct hw_channel *channel;
    uint64_t next_timeout = HW_SLEEP_FOREVER;

    FOR_EACH_CHANNEL(channel, session)
        next_timeout = hw_min(next_timeout, arm(channel));
    return (int64_t)next_timeout;
}

/* No deadline runs while only premap.h wants the channel, since an idle peer may be paused. */
static bool is_needed(const struct hw_channel *channel)
{
    return !channel->conn.initiator || !channel->conn.engine->ops->same_host_only ||
           hw_initiator_touches_memory(channel->session);
}

static bool is_busy(const struct hw_channel *channel)
{
    if (channel->state > HW_CHANNEL_READY || !TAILQ_EMPTY(&channel->inflights))
        return true;
    if (channel->state == HW_CHANNEL_OPENING || hw_keys_importing(channel))
        return is_needed(channel);
    for (unsigned i = 0; i < channel->conn.lane_count; i++) {
        const struct hw_lane_queue *lane_queue = &channel->lane_queues[i];

        if (lane_queue->queued || (lane_queue->stage && hw_stage_is_busy(lane_queue->stage)))
            return true;
    }
    return false;
}

static void give_back(struct hw_channel *channel)
{
    const struct hw_engine_ops *ops = channel->conn.engine->ops;

    for (unsigned i = 0; i < channel->conn.lane_count; i++)
        if (channel->lane_queues[i].stage)
            hw_stage_trim(channel->lane_queues[i].stage);
    if (ops->conn_idle)
        ops->conn_idle(&channel->conn);
    channel->trimmed = true;
    hw_conn_wake(&channel->conn);
}

/*
 * The link finds a silent peer after the option `timeout`. A channel's own deadline comes a little
 * later, and so finds only a dead path to a peer that lives.
 */
static bool tick(struct hw_channel *channel, int64_t elapsed_ns)
{
    int64_t timeout = channel->conn.engine->timeout_ns;
    bool busy = is_busy(channel);

    if (channel->moved || busy != channel->was_busy) {
        channel->stalled_ns = 0;
        channel->trimmed = false;
    } else {
        channel->stalled_ns += elapsed_ns;
    }

    bool waiting = busy && !channel->moved;

    channel->moved = false;
    channel->was_busy = busy;
    if (busy && channel->conn.initiator && channel->stalled_ns > timeout + timeout / 5)
        hw_conn_fail(&channel->conn,
                     hw_fail(HAUL_ETIMEDOUT, "nothing has moved for %lld ms, though the peer lives",
                             (long long)(channel->stalled_ns / HW_MS)));
    if (!busy && !channel->trimmed && channel->stalled_ns >= IDLE_AFTER)
        give_back(channel);
    return waiting;
}

bool hw_channels_tick(struct hw_session *session, int64_t elapsed_ns)
{
    struct hw_channel *channel;
    bool waiting = false;

    FOR_EACH_CHANNEL(channel, session)
        waiting |= tick(channel, elapsed_ns);
    return waiting;
}

bool hw_channels_need_ticks(const struct hw_session *session)
{
    const struct hw_channel *channel;

    FOR_EACH_CHANNEL(channel, session)
        if (!channel->trimmed)
            return true;
    return false;
}

void hw_channels_report_finishes(struct hw_session *session)
{
    struct hw_channel *channel;

    FOR_EACH_CHANNEL(channel, session)
        report_finishes(channel);
}

void hw_channels_close(struct hw_session *session)
{
    struct hw_channel *channel;

    hw_channels_fail(session, hw_fail(HAUL_ELOST, "%s", session->link.reason));
    FOR_EACH_CHANNEL(channel, session) {
        channel->peer_closed = true;
        continue_closing(channel);
    }
}
