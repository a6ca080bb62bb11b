/* Steps and arms a session's channels, and watches their deadlines. */
#include "plugin/core/progress/channels.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/stage.h"
#include "plugin/core/initiator/keys.h"
#include "plugin/core/initiator/lane_queue.h"
#include "plugin/core/progress/channel_life.h"

#define CLOSE_POLL (200 * HW_US)
#define IDLE_AFTER HW_SECOND

static bool step_stages(struct hw_channel *channel)
{
    bool worked = false;

    for (unsigned i = 0; i < channel->conn.lane_count && channel->state == HW_CHANNEL_READY; i++)
        if (channel->lane_queues[i].stage)
            worked |= hw_stage_step(channel->lane_queues[i].stage);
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
    return (channel->state > HW_CHANNEL_READY && hw_channel_close(channel)) || worked;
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

static bool is_busy(const struct hw_channel *channel)
{
    if (channel->state != HW_CHANNEL_READY || !TAILQ_EMPTY(&channel->inflights) ||
        hw_keys_importing(channel))
        return true;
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
        hw_channel_report_finishes(channel);
}

void hw_channels_close(struct hw_session *session)
{
    struct hw_channel *channel;

    hw_channels_fail(session, hw_fail(HAUL_ELOST, "%s", session->link.reason));
    FOR_EACH_CHANNEL(channel, session) {
        channel->peer_closed = true;
        hw_channel_close(channel);
    }
}
