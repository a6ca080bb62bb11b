/*
 * Keeps a working socket under each stream that core wants.
 *
 * A socket that a firewall has forgotten, or whose reset only the target saw, just falls silent.
 * So does one whose target is busy or frozen. To tell them apart, a second socket is dialled beside
 * a silent one. If the target greets that while the first has still not moved, it replaces it.
 */
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "notify/link.h"
#include "notify/socket.h"
#include "tcp_backend/tcp.h"

#define CHECK_INTERVAL (100 * HW_MS)
/* Longer than TCP's first retransmission, and short enough to resume within a second. */
#define STALL_TIMEOUT (300 * HW_MS)
/* For how long a stream may be silent while others on its path are delivering. */
#define MAX_QUEUE_WAIT (5 * HW_SECOND)
#define REPLY_TIMEOUT (500 * HW_MS)
/* Sockets that fall silent further apart than this do not count against their rail. */
#define STALLS_APART (3 * HW_SECOND)

static void stop_dial(struct tcp_reconnect *reconnect)
{
    if (reconnect->dial)
        nt_dial_stop(reconnect->dial);
    free(reconnect->dial);
    reconnect->dial = NULL;
}

void hw_tcp_reconnect_reset(struct tcp_stream *stream)
{
    stop_dial(&stream->reconnect);
    stream->reconnect = (struct tcp_reconnect){0};
}

/*
 * Returns the address that the link is connected to. A link over shared memory has none, so the
 * blob's addresses are tried in turn, loopback first.
 */
static struct nt_address link_address(const struct tcp_stream *stream)
{
    const struct nt_link *link = hw_conn_link(stream->conn->core);
    const struct nt_addresses *known = &link->peer.addresses;
    union nt_sockaddr peer = {0};
    socklen_t length = sizeof(peer);

    if (!nt_link_is_local(link) && link->fd >= 0 && !getpeername(link->fd, &peer.any, &length))
        return nt_address_of_socket(&peer.any);
    if (!known->count)
        return (struct nt_address){0};

    unsigned turn = stream->reconnect.failures % known->count;

    return known->items[nt_link_is_local(link) ? known->count - 1 - turn : turn];
}

/* The working rail that the fewest other streams use or dial, or NULL. */
static struct tcp_rail *rail_for(const struct tcp_stream *stream)
{
    struct tcp_conn *conn = stream->conn;
    unsigned users[TCP_MAX_RAILS] = {0};
    struct tcp_rail *best = NULL;

    for (const struct tcp_stream *at = conn->streams; at < conn->streams + conn->stream_count;
         at++) {
        const struct tcp_rail *rail = at->reconnect.dial ? at->reconnect.rail : at->rail;

        if (rail && at != stream)
            users[rail - conn->rails]++;
    }
    for (unsigned i = 0; i < conn->rail_count; i++)
        if (!conn->rails[i].dead && (!best || users[i] < users[best - conn->rails]))
            best = &conn->rails[i];
    return best;
}

/* Stops using a rail until the connection is next idle, for the reason in hw_error(). */
static void disable_rail(struct tcp_rail *rail)
{
    if (!rail->warned)
        hw_log(HAUL_LOG_WARN, "tcp does without %s: %s", rail->device, hw_error());
    rail->dead = rail->warned = true;
}

/*
 * Each bad rail takes seconds to find, so a few in a row would use up the option `timeout`. A try
 * may take as long as all before it, and one must be left for the link's own path.
 */
static bool has_time_for_rails(const struct tcp_stream *stream, int64_t now)
{
    const struct tcp_reconnect *reconnect = &stream->reconnect;
    int64_t since = stream->lane.breaking_since ? stream->lane.breaking_since : now;

    if (stream->fd < 0 && reconnect->failures && reconnect->failing_since < since)
        since = reconnect->failing_since;
    return now - since < stream->conn->tcp->core->timeout_ns / 4;
}

/*
 * Ends a dial that failed for the reason in hw_error(), and schedules the next. It gives up a
 * little later than the link does, so that a lost peer is reported as lost.
 */
static void on_failure(struct tcp_stream *stream, int status, int64_t now)
{
    struct tcp_reconnect *reconnect = &stream->reconnect;
    int64_t timeout = stream->conn->tcp->core->timeout_ns;

    hw_set_error(status == HAUL_EIO ? "no data connection to %s" : "no data connection: %s",
                 hw_error());
    /* A target that accepts and then says nothing may only be busy, so its rail gets more tries. */
    if (reconnect->rail && status != HAUL_ERESOURCE &&
        (reconnect->dial->error_rank != NT_ANSWERED ||
         (stream->fd < 0 && reconnect->failures >= 2)))
        disable_rail(reconnect->rail);
    if (!reconnect->failures++)
        reconnect->failing_since = now;
    reconnect->due = now + nt_dial_backoff(reconnect->failures);
    if (stream->fd < 0 && !stream->lane.standby) {
        if (status == HAUL_ERESOURCE && !stream->conn->core->lane_count)
            hw_conn_fail(stream->conn->core, status);
        else if (now - reconnect->failing_since > timeout + timeout / 10)
            hw_conn_fail(stream->conn->core, HAUL_ETIMEDOUT);
    }
    stop_dial(reconnect);
}

/*
 * On a slow network, only the kernel may see that bytes are leaving. Behind a tunnel that buffers
 * them, only the target sees it.
 */
static bool has_moved(struct tcp_stream *stream, int64_t now)
{
    struct tcp_reconnect *reconnect = &stream->reconnect;
    uint64_t traffic = stream->traffic;
    uint64_t received = stream->received;
    int unacknowledged = 0;

    ioctl(stream->fd, SIOCOUTQ, &unacknowledged);

    bool moved = reconnect->reported || traffic != reconnect->traffic ||
                 unacknowledged != reconnect->unacknowledged;

    if (received != reconnect->received)
        reconnect->delivered_at = now;
    reconnect->reported = false;
    reconnect->traffic = traffic;
    reconnect->received = received;
    reconnect->unacknowledged = unacknowledged;
    return moved;
}

/* Whether another stream's bytes have crossed the same path since `since`. */
static bool path_is_busy(const struct tcp_stream *stream, int64_t since)
{
    const struct tcp_conn *conn = stream->conn;

    for (const struct tcp_stream *at = conn->streams; at < conn->streams + conn->stream_count; at++)
        if (at != stream && at->rail == stream->rail && at->reconnect.delivered_at > since)
            return true;
    return false;
}

/* A slow tunnel serves its connections in turn, so a stream may only be waiting behind others. */
static bool has_stalled(const struct tcp_stream *stream, int64_t now)
{
    int64_t silence = now - stream->reconnect.moved_at;
    int64_t limit = STALL_TIMEOUT + stream->reconnect.backoff;

    if (silence < limit)
        return false;
    return silence >= MAX_QUEUE_WAIT || silence >= stream->conn->tcp->core->timeout_ns / 2 ||
           !path_is_busy(stream, now - limit) || nt_socket_is_stuck(stream->fd);
}

/*
 * A target that is slow at each request would never get through one, so the stall timeout doubles
 * with each socket in a row that falls silent at once. It never reaches past the option `timeout`,
 * counted from the first of them, which is when core gives up.
 */
static void grow_backoff(struct tcp_stream *stream, int64_t now)
{
    struct tcp_reconnect *reconnect = &stream->reconnect;
    int64_t at_once = STALL_TIMEOUT + TCP_REPORT_DELAY + 2 * stream->conn->round_trip;

    if (reconnect->moved_at - reconnect->stalled_at >= at_once) {
        reconnect->stalling_since = now;
        reconnect->backoff = 0;
        return;
    }

    int64_t left = reconnect->stalling_since + stream->conn->tcp->core->timeout_ns - now;

    reconnect->backoff = (int64_t)hw_max(2 * reconnect->backoff, STALL_TIMEOUT);
    if (left > 0 && left < reconnect->backoff)
        reconnect->backoff = left;
}

static void replace_socket(struct tcp_stream *stream, int64_t now)
{
    struct tcp_reconnect *reconnect = &stream->reconnect;

    hw_log(HAUL_LOG_DEBUG, "a data connection fell silent, and is replaced");
    tcp_count(stream->conn->tcp, TCP_RECONNECTS, 1);
    hw_tcp_stream_detach(stream);
    stream->lane.restart_cause =
        "it opened and then fell silent; is the MTU too large for the path?";
    grow_backoff(stream, now);
    reconnect->stalls = now - reconnect->stalled_at < STALLS_APART ? reconnect->stalls + 1 : 1;
    reconnect->stalled_at = now;
}

/*
 * The target has greeted the new socket, so it is there and responsive. The hello will make it drop
 * the old socket. Returns HAUL_ECANCELED if that one has moved again meanwhile.
 */
static int before_hello(struct nt_hello *hello, void *arg)
{
    struct tcp_stream *stream = arg;
    int64_t now = hw_now();

    if (stream->fd >= 0 && has_moved(stream, now))
        return HAUL_ECANCELED;
    if (stream->fd >= 0)
        replace_socket(stream, now);
    hello->engine = stream->conn->tcp->core->ops->wire_id;
    hello->tag = tcp_tag((unsigned)(stream - stream->conn->streams), ++stream->dials);
    return HAUL_OK;
}

static void take_socket(struct tcp_stream *stream, struct nt_dial *dial)
{
    /* A socket that is given up must not go on sending what it holds. */
    static const struct linger reset = {.l_onoff = 1};

    setsockopt(dial->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    hw_unwatch(stream->conn->tcp->core, dial->fd);
    hw_tcp_stream_attach(stream, &dial->fd, &dial->seals);
    stream->rail = stream->reconnect.rail;
    tcp_count(stream->conn->tcp, TCP_RAIL_CONNECTIONS, stream->rail != NULL);
}

static bool step_dial(struct tcp_stream *stream, int64_t now)
{
    struct tcp_reconnect *reconnect = &stream->reconnect;
    int status = nt_dial_step(reconnect->dial, now);

    reconnect->due = reconnect->dial->due;
    if (status == HAUL_PENDING)
        return false;
    if (status && status != HAUL_ECANCELED) {
        on_failure(stream, status, now);
        return true;
    }
    if (!status)
        take_socket(stream, reconnect->dial);
    stop_dial(reconnect);
    reconnect->failures = 0;
    reconnect->moved_at = reconnect->due = 0;
    return true;
}

static void begin_dial(struct tcp_stream *stream, int64_t now)
{
    struct tcp_conn *conn = stream->conn;
    struct tcp_reconnect *reconnect = &stream->reconnect;
    const struct nt_link *link = hw_conn_link(conn->core);
    struct tcp_rail *rail = rail_for(stream);

    if (!has_time_for_rails(stream, now)) {
        hw_set_error("no request gets through; is its MTU too large for the path?");
        if (reconnect->rail)
            disable_rail(reconnect->rail);
        rail = NULL;
    }
    reconnect->dial = malloc(sizeof(*reconnect->dial));
    if (!reconnect->dial) {
        hw_conn_fail(conn->core, hw_no_memory("a connection"));
        return;
    }
    reconnect->rail = rail;
    if (!reconnect->failures)
        stream->lane.restart_cause = NULL;
    *reconnect->dial = (struct nt_dial){
        .self = link->self,
        .to = {.id = conn->core->peer_id,
               .addresses = {{rail ? rail->to : link_address(stream)}, 1}},
        .ticket = conn->ticket,
        .purpose = NT_DATA,
        .link_id = link->id,
        .round_trip_ns = conn->round_trip,
        /* A target that has accepted may be slow to answer, so each try waits longer. */
        .reply_timeout_ns = REPLY_TIMEOUT << hw_min(reconnect->failures, 3),
        .device = rail ? rail->device : NULL,
        .from = rail ? rail->from : (struct nt_address){.port = 0},
        .epoll_fd = link->self->epoll_fd,
        .cookie = link->cookie,
        .before_hello = before_hello,
        .arg = stream};
    nt_dial_start(reconnect->dial);
    step_dial(stream, now);
}

bool hw_tcp_reconnect_step(struct tcp_stream *stream)
{
    struct tcp_reconnect *reconnect = &stream->reconnect;

    if (!reconnect->dial && !stream->lane.wanted) {
        reconnect->moved_at = 0;
        reconnect->failures = 0;
        return false;
    }

    int64_t now = hw_now();

    if (reconnect->dial)
        return step_dial(stream, now);
    if (stream->fd < 0 && (!reconnect->failures || now >= reconnect->due)) {
        begin_dial(stream, now);
        return true;
    }
    if (stream->fd < 0 || (reconnect->moved_at && now < reconnect->due))
        return false;
    if (!reconnect->moved_at || has_moved(stream, now))
        reconnect->moved_at = now;
    reconnect->due = now + CHECK_INTERVAL;
    if (!has_stalled(stream, now))
        return false;
    if (stream->rail && reconnect->stalls >= 2 && now - reconnect->stalled_at < STALLS_APART) {
        reconnect->stalls = 0;
        hw_set_error("three connections in a row fell silent; is its MTU too large for the path?");
        disable_rail(stream->rail);
    }
    begin_dial(stream, now);
    return true;
}

int64_t hw_tcp_reconnect_next_timeout(const struct tcp_stream *stream)
{
    const struct tcp_reconnect *reconnect = &stream->reconnect;

    if (!reconnect->dial && !stream->lane.wanted)
        return HW_SLEEP_FOREVER;
    if (!reconnect->dial && (stream->fd < 0 ? !reconnect->failures : !reconnect->moved_at))
        return 0;

    int64_t now = hw_now();

    return reconnect->due > now ? reconnect->due - now : 0;
}
