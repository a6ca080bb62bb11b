/*
 * Opens and closes a connection's spare streams: all but its first. They only add speed, so they
 * must leave descriptors for the program and for new peers, at both ends.
 *
 * The initiator therefore asks over the link before it dials, and the target says how many it may
 * have. Refusing a connection would come too late, since it has taken a descriptor by then.
 */
#include <poll.h>
#include <sys/resource.h>

#include "tcp_backend/tcp.h"

#define PROBES 64
/* After a refusal, the initiator waits this long before it asks again. */
#define ASK_INTERVAL HW_SECOND
/* Streams take many round trips to open and to reach their rate, so a long path keeps idle ones. */
#define IDLE_ROUND_TRIPS 200
#define MIN_IDLE_WAIT HW_SECOND
#define MAX_IDLE_WAIT (60 * HW_SECOND)

/* The spare streams that this process may have now, over all of its agents. */
static atomic_uint reserved;

/*
 * The kernel gives out the lowest free number, so the upper half is nearly empty unless descriptors
 * are getting short. poll() tells which of a sample are not open.
 */
static bool has_free_descriptors(unsigned limit)
{
    struct pollfd probes[PROBES];
    unsigned count = (unsigned)hw_min(limit / 2, PROBES);
    unsigned unused = 0;

    for (unsigned i = 0; i < count; i++)
        probes[i] = (struct pollfd){(int)(limit - 1 - (uint64_t)i * (limit / 2) / count)};
    if (poll(probes, count, 0) < 0)
        return false;
    for (unsigned i = 0; i < count; i++)
        unused += (probes[i].revents & POLLNVAL) != 0;
    return unused >= count - count / 8;
}

/*
 * Returns how many of the `wanted` descriptors the caller may use. Spare streams get a quarter of
 * the process's limit, and one call gets half of what is left of that, so later peers get some too.
 */
static unsigned reserve(unsigned wanted)
{
    struct rlimit files;
    unsigned limit =
        getrlimit(RLIMIT_NOFILE, &files) ? 0 : (unsigned)hw_min(files.rlim_cur, INT32_MAX);
    unsigned before = reserved;
    unsigned granted;

    if (!has_free_descriptors(limit))
        return 0;
    do
        granted = before < limit / 4 ? (unsigned)hw_min(wanted, (limit / 4 - before + 1) / 2) : 0;
    while (!atomic_compare_exchange_weak(&reserved, &before, before + granted));
    return granted;
}

void hw_tcp_streams_add(struct tcp_conn *conn)
{
    struct tcp_stream *stream = &conn->streams[conn->stream_count++];

    stream->lane.wanted = false;
    if (stream->conn)
        return;
    stream->lane = (struct hw_lane){.name = "staged",
                                    .conn = conn->core,
                                    .pipe = &hw_tcp_pipe_ops,
                                    .pairs = HW_ALL_PAIRS,
                                    .flags = HW_LANE_RESTARTS | (conn->sealed ? HW_LANE_SEALED : 0),
                                    .standby = stream != conn->streams,
                                    .fixed_ns = 20000,
                                    .segment_ns = 20,
                                    .byte_ns = 0.3};
    stream->conn = conn;
    stream->fd = -1;
    stream->out.stream = stream->in.stream = stream;
    if (stream != conn->streams)
        stream[-1].lane.sibling = &stream->lane;
}

/* Gives up the descriptors that the connection has reserved beyond its streams. */
static void release_surplus(struct tcp_conn *conn)
{
    reserved -= conn->spares.reserved - (conn->stream_count - 1);
    conn->spares.reserved = conn->stream_count - 1;
}

static int send_count(struct tcp_conn *conn, unsigned count)
{
    const uint8_t message[] = {TCP_MESSAGE_STREAMS, (uint8_t)count};

    return hw_conn_send(conn->core, &(struct hw_msg){message, sizeof(message)});
}

void hw_tcp_streams_close(struct tcp_conn *conn, unsigned kept)
{
    for (unsigned i = kept; i < conn->stream_count; i++) {
        hw_tcp_reconnect_reset(&conn->streams[i]);
        hw_tcp_stream_detach(&conn->streams[i]);
        hw_tcp_stream_trim(&conn->streams[i]);
    }
    if (!conn->streams)
        return;
    conn->stream_count = kept ? kept : 1;
    release_surplus(conn);
}

int hw_tcp_spares_message(struct tcp_conn *conn, struct hw_reader *in)
{
    struct tcp_spares *spares = &conn->spares;
    bool initiator = conn->core->initiator;
    unsigned count = in->left == 1 ? (unsigned)hw_get_int(in, 1) : 0;

    if (!initiator && count && count < conn->stream_count) {
        hw_tcp_streams_close(conn, count);
        return HAUL_OK;
    }
    if (count < conn->stream_count || count > (initiator ? spares->asked : conn->max_streams))
        return hw_fail(HAUL_EIO, "the peer's message about its TCP streams is damaged");
    if (!initiator)
        spares->reserved += reserve(count - conn->stream_count);
    while (conn->stream_count < hw_min(count, 1 + spares->reserved))
        hw_tcp_streams_add(conn);
    release_surplus(conn);
    if (!initiator)
        return send_count(conn, conn->stream_count);
    if (count < spares->asked) {
        hw_log(HAUL_LOG_DEBUG, "the peer has descriptors for only %u TCP streams", count);
        spares->ask_after = hw_now() + ASK_INTERVAL;
    }
    spares->asked = 0;
    return HAUL_OK;
}

static int ask(struct tcp_conn *conn, unsigned wanted)
{
    struct tcp_spares *spares = &conn->spares;

    spares->reserved += reserve(wanted - conn->stream_count);
    if (1 + spares->reserved < wanted)
        spares->ask_after = hw_now() + ASK_INTERVAL;
    if (1 + spares->reserved == conn->stream_count)
        return HAUL_OK;
    spares->asked = 1 + spares->reserved;
    return send_count(conn, spares->asked);
}

/* An idle connection keeps a stream for each NIC, so that the next transfer starts on all. */
static unsigned idle_streams(const struct tcp_conn *conn)
{
    return conn->rail_count ? conn->rail_count : 1;
}

void hw_tcp_spares_step(struct tcp_conn *conn)
{
    struct tcp_spares *spares = &conn->spares;
    unsigned wanted = conn->streams->lane.pipes_wanted;
    int status = HAUL_OK;

    if (wanted || spares->asked)
        spares->close_at = 0;
    if (wanted > conn->stream_count && !spares->asked && hw_now() >= spares->ask_after) {
        status = ask(conn, wanted);
    } else if (spares->close_at && hw_now() >= spares->close_at) {
        spares->close_at = 0;
        hw_tcp_streams_close(conn, idle_streams(conn));
        status = send_count(conn, conn->stream_count);
    }
    if (status)
        hw_conn_fail(conn->core, status);
}

void hw_tcp_spares_idle(struct tcp_conn *conn)
{
    struct hw_lane *lane = &conn->streams->lane;
    int64_t wait = (int64_t)hw_min(IDLE_ROUND_TRIPS * lane->round_trip_ns, MAX_IDLE_WAIT);

    lane->pipes_wanted = 0;
    if (conn->stream_count > idle_streams(conn) && !conn->spares.close_at)
        conn->spares.close_at = hw_now() + (wait < MIN_IDLE_WAIT ? 0 : wait);
}

int64_t hw_tcp_spares_next_timeout(const struct tcp_conn *conn)
{
    if (!conn->spares.close_at)
        return HW_SLEEP_FOREVER;

    int64_t left = conn->spares.close_at - hw_now();

    return left > 0 ? left : 0;
}
