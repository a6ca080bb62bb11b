/*
 * The services that engines call on a connection, and the queries over all of a session's channels.
 */
#include "plugin/core/channel/channel.h"

#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "plugin/base/error.h"
#include "plugin/core/state/wake.h"

#define MAX_MESSAGE HW_MIB

struct hw_session *hw_session_of(struct hw_conn *conn)
{
    return hw_channel_of(conn)->session;
}

void hw_conn_fail(struct hw_conn *conn, int status)
{
    struct hw_channel *channel = hw_channel_of(conn);

    HW_ASSERT_LOCKED(channel->session);
    if (channel->state > HW_CHANNEL_READY)
        return;
    channel->state = HW_CHANNEL_CLOSING;
    channel->status = status;
    snprintf(channel->reason, sizeof(channel->reason), "%s", hw_error());
    hw_log(HAUL_LOG_DEBUG, "%s with \"%s\" closes: %s", conn->engine->ops->name,
           channel->session->name, channel->reason);
    hw_conn_wake(conn);
}

int hw_conn_send(struct hw_conn *conn, const struct hw_msg *message)
{
    struct hw_channel *channel = hw_channel_of(conn);
    uint8_t head[2] = {conn->engine->ops->wire_id, conn->initiator && !channel->sent_message};

    HW_ASSERT_LOCKED(channel->session);
    if (message->length > MAX_MESSAGE)
        return hw_fail(HAUL_ELIMIT, "an engine's message of %zu bytes is too long",
                       message->length);
    if (channel->state == HW_CHANNEL_CLOSED)
        return hw_fail(HAUL_EIO, "the connection is closed");
    channel->sent_message = true;
    return hw_session_send(channel->session, HW_FRAME_CONN,
                           &(struct hw_writer){head, sizeof(head), sizeof(head)}, message);
}

const struct nt_link *hw_conn_link(struct hw_conn *conn)
{
    return &hw_session_of(conn)->link;
}

bool hw_conn_peer_lacks(struct hw_conn *conn, const char *engine)
{
    for (int i = 0; i < HW_ENGINES && conn->initiator; i++)
        if (!strcmp(hw_engine_list[i]->name, engine))
            return hw_initiator_of(hw_session_of(conn))->refusals[i].declined;
    return false;
}

void hw_conn_kick(struct hw_conn *conn)
{
    nt_link_kick(&hw_session_of(conn)->link);
}

void hw_conn_moved(struct hw_conn *conn)
{
    HW_ASSERT_LOCKED(hw_session_of(conn));
    hw_channel_of(conn)->moved = true;
}

void hw_conn_wake(struct hw_conn *conn)
{
    hw_channel_of(conn)->woken = true;
    hw_session_schedule(hw_session_of(conn));
}

int hw_watch(struct hw_engine *engine, int fd, struct hw_conn *conn)
{
    uint64_t cookie = conn ? hw_session_of(conn)->object.handle : HW_COOKIE_ENGINE;

    return nt_socket_watch(engine->agent->loop.epoll_fd, fd, cookie, false);
}

int hw_watch_for(struct hw_conn *conn, int fd, unsigned events)
{
    int epoll_fd = conn->engine->agent->loop.epoll_fd;
    struct epoll_event event = {.events = (events & POLLIN ? EPOLLIN : 0) |
                                          (events & POLLOUT ? EPOLLOUT : 0),
                                .data.u64 = hw_session_of(conn)->object.handle};

    if (epoll_ctl(epoll_fd, EPOLL_CTL_MOD, fd, &event) &&
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event))
        return hw_fail(HAUL_ERESOURCE, "cannot watch a descriptor: %m");
    return HAUL_OK;
}

void hw_unwatch(struct hw_engine *engine, int fd)
{
    nt_socket_unwatch(engine->agent->loop.epoll_fd, fd);
}

void hw_channels_fail(struct hw_session *session, int status)
{
    struct hw_channel *channel;

    HW_ASSERT_LOCKED(session);
    FOR_EACH_CHANNEL(channel, session)
        hw_conn_fail(&channel->conn, status);
}

bool hw_channels_any(const struct hw_session *session)
{
    for (int i = 0; i < HW_ENGINES; i++)
        if (session->channels[i])
            return true;
    return false;
}

bool hw_channels_are_closed(const struct hw_session *session)
{
    const struct hw_channel *channel;

    FOR_EACH_CHANNEL(channel, session)
        if (channel->state == HW_CHANNEL_CLOSING)
            return false;
    return true;
}

void hw_key_put_header(struct hw_writer *out, const struct hw_lane_queue *lane_queue, uint64_t id)
{
    hw_put_int(out, lane_queue->channel->conn.engine->ops->wire_id, 1);
    hw_put_int(out, hw_lane_index(lane_queue), 1);
    hw_put_int(out, id, 8);
}

struct hw_lane_queue *hw_key_get_header(struct hw_session *session, struct hw_reader *in,
                                        uint64_t *id)
{
    int engine = hw_engine_index((unsigned)hw_get_int(in, 1));
    size_t lane = hw_get_int(in, 1);

    *id = hw_get_int(in, 8);

    struct hw_channel *channel = engine < 0 || in->bad ? NULL : session->channels[engine];

    if (!channel || channel->state > HW_CHANNEL_READY)
        return NULL;
    if (lane >= channel->conn.lane_count || !channel->conn.lanes[lane]->direct) {
        in->bad = true;
        return NULL;
    }
    /* The initiator can be ready a moment before the target. */
    channel->lane_queues[lane].lane = channel->conn.lanes[lane];
    channel->lane_queues[lane].channel = channel;
    return &channel->lane_queues[lane];
}
