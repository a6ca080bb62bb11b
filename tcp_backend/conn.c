/* A connection as core sees it: the hellos, the streams' steps, and the end. */
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "notify/link.h"
#include "notify/ticket.h"
#include "plugin/base/devices.h"
#include "tcp_backend/tcp.h"

#define FOR_EACH_STREAM(stream, conn)                                                              \
    for (struct tcp_stream * (stream) = (conn)->streams;                                           \
         (stream) && (stream) < (conn)->streams + (conn)->stream_count; (stream)++)

static int send_hello(struct tcp_conn *conn, const struct tcp_hello *hello)
{
    uint8_t bytes[TCP_HELLO_SIZE];
    struct hw_writer out = hw_writer_on(bytes, sizeof(bytes));

    hw_tcp_hello_encode(hello, &out);
    return hw_conn_send(conn->core, &(struct hw_msg){bytes, out.used});
}

int hw_tcp_conn_open(struct hw_conn *core)
{
    struct tcp_conn *conn = calloc(1, sizeof(*conn));

    if (!conn)
        return hw_no_memory("a TCP connection");
    *conn = (struct tcp_conn){.core = core, .tcp = core->engine->priv, .opened_at = hw_now()};

    bool named = hw_devices_named(conn->tcp->devices);
    struct tcp_hello hello = {(unsigned)hw_max(conn->tcp->max_streams, named ? TCP_MAX_RAILS : 1),
                              conn->tcp->plain, conn->tcp->compression};
    int status = core->initiator ? send_hello(conn, &hello) : HAUL_OK;

    if (status)
        free(conn);
    else
        core->priv = conn;
    return status;
}

/* Only the first stream exists at first. Unlike with calloc(), the others take no memory yet. */
static int make_streams(struct tcp_conn *conn, unsigned most)
{
    void *streams = mmap(NULL, most * sizeof(*conn->streams), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (streams == MAP_FAILED)
        return hw_no_memory("a TCP connection");
    conn->streams = streams;
    conn->max_streams = most;
    hw_tcp_streams_add(conn);
    return HAUL_OK;
}

static void publish_lane(struct tcp_conn *conn)
{
    conn->core->lanes[0] = &conn->streams->lane;
    conn->core->lane_count = 1;
    hw_conn_ready(conn->core);
}

static int answer_hello(struct tcp_conn *conn, struct tcp_hello *hello)
{
    const struct nt_self *self = hw_conn_link(conn->core)->self;
    struct nt_addresses listening;

    nt_advert_get(self->advert, &listening);
    hw_tcp_rails_offer(conn->tcp->devices, &listening, hello);
    if (hello->named)
        hello->streams = (unsigned)hw_max(hello->streams, TCP_MAX_RAILS);

    int status = nt_ticket_issue(self, &hello->ticket);

    if (!status)
        status = make_streams(conn, hello->streams);
    if (!status)
        status = send_hello(conn, hello);
    if (!status)
        publish_lane(conn);
    return status;
}

/* The initiator is ready only when its first stream is up, so that core can try another engine. */
static int take_answer(struct tcp_conn *conn, const struct tcp_hello *hello)
{
    conn->ticket = hello->ticket;
    conn->round_trip = (int64_t)hw_min((uint64_t)(hw_now() - conn->opened_at), HW_SECOND);
    conn->rail_count = hw_tcp_rails_pair(conn->tcp->devices, hello, conn->rails);

    int status = make_streams(
        conn, (unsigned)hw_min(hello->streams, hw_max(conn->tcp->max_streams, conn->rail_count)));

    if (status)
        return status;

    struct hw_lane *lane = &conn->streams->lane;

    lane->wanted = true;
    lane->min_pipes = (unsigned)hw_max(conn->tcp->min_streams, conn->rail_count);
    lane->max_pipes = conn->max_streams;
    return HAUL_OK;
}

static int take_later_message(struct tcp_conn *conn, struct hw_reader *in)
{
    uint64_t type = hw_get_int(in, 1);

    if (type == TCP_MESSAGE_STREAMS)
        return hw_tcp_spares_message(conn, in);
    if (type == TCP_MESSAGE_PROGRESS && conn->core->initiator)
        return hw_tcp_report_receive(conn, in);
    return hw_fail(HAUL_EIO, "the peer sent a TCP message of an unknown type");
}

int hw_tcp_conn_message(struct hw_conn *core, const struct hw_msg *message)
{
    struct tcp_conn *conn = core->priv;
    struct hw_reader in = hw_reader_on(message->data, message->length);
    struct tcp_hello hello;

    if (conn->streams)
        return take_later_message(conn, &in);

    int status = hw_tcp_hello_decode(&in, &hello);

    if (status)
        return status;
    hello.plain &= conn->tcp->plain;
    conn->sealed = !hello.plain;
    hello.compression = tcp_compression_agree(hello.compression, conn->tcp->compression);
    conn->compression.mode = hello.compression;
    conn->compression.active = hello.compression == TCP_COMPRESSION_ON;
    return core->initiator ? take_answer(conn, &hello) : answer_hello(conn, &hello);
}

/* The old socket is closed before the welcome leaves, so nothing that it still holds can land. */
int hw_tcp_conn_accept(struct hw_conn *core, struct nt_conn_request *request)
{
    struct tcp_conn *conn = core->priv;
    uint32_t index = (uint32_t)request->hello.tag;
    uint32_t dial = (uint32_t)(request->hello.tag >> 32);

    if (index >= conn->stream_count)
        return hw_fail(HAUL_EINVAL, "there is no stream %u", index);

    struct tcp_stream *stream = &conn->streams[index];

    if ((int32_t)(dial - stream->dials) <= 0)
        return hw_fail(HAUL_ESTATE, "a newer data connection has taken this one's place");
    stream->dials = dial;
    hw_tcp_stream_detach(stream);

    int status = nt_conn_request_reply(request, &(struct nt_welcome){0}, -1);

    if (!status)
        hw_tcp_stream_attach(stream, &request->fd, &request->seals);
    return status;
}

/*
 * Polls all streams in one system call. Unlike recv(), poll() does not take the socket's lock,
 * which the sending side may need.
 */
static void poll_streams(struct tcp_conn *conn)
{
    struct pollfd watches[TCP_MAX_STREAMS];
    struct tcp_stream *streams[TCP_MAX_STREAMS];
    unsigned count = 0;

    FOR_EACH_STREAM(stream, conn) {
        watches[count] = (struct pollfd){stream->fd, (short)hw_tcp_stream_events(stream)};
        streams[count] = stream;
        count += watches[count].events != 0;
    }

    int ready = count ? poll(watches, count, 0) : 0;

    for (unsigned i = 0; i < count && ready; i++) {
        int failed = ready < 0 || watches[i].revents & (POLLERR | POLLHUP);
        int events = failed ? watches[i].events : watches[i].revents;

        if (events & POLLIN)
            streams[i]->in.blocked = false;
        if (events & POLLOUT)
            streams[i]->out.blocked = false;
    }
}

bool hw_tcp_conn_progress(struct hw_conn *core)
{
    struct tcp_conn *conn = core->priv;
    uint64_t traffic = 0;
    bool worked = false;

    poll_streams(conn);
    FOR_EACH_STREAM(stream, conn) {
        worked |= hw_tcp_stream_step(stream);
        if (core->initiator)
            worked |= hw_tcp_reconnect_step(stream);
        traffic += atomic_load_explicit(&stream->traffic, memory_order_relaxed);
    }
    if (!core->lane_count && conn->streams && conn->streams->fd >= 0) {
        /* The hello took one round trip or more, and the dial two or more. */
        int64_t dial = hw_now() - conn->opened_at - conn->round_trip;

        conn->streams->lane.round_trip_ns = (int64_t)hw_min(conn->round_trip, dial / 2);
        publish_lane(conn);
    }
    if (core->initiator && core->lane_count)
        hw_tcp_spares_step(conn);
    if (!core->initiator && (traffic != conn->traffic || conn->unreported))
        hw_tcp_report_progress(conn);
    if (traffic == conn->traffic)
        return worked;
    conn->traffic = traffic;
    hw_tcp_compression_decide(conn);
    hw_conn_moved(core);
    return true;
}

int64_t hw_tcp_conn_arm(struct hw_conn *core)
{
    struct tcp_conn *conn = core->priv;
    uint64_t timeout = (uint64_t)(core->initiator ? hw_tcp_spares_next_timeout(conn)
                                                  : hw_tcp_report_progress(conn));

    FOR_EACH_STREAM(stream, conn) {
        if (!hw_tcp_stream_arm(stream))
            return 0;
        if (core->initiator)
            timeout = hw_min(timeout, (uint64_t)hw_tcp_reconnect_next_timeout(stream));
    }
    return (int64_t)timeout;
}

static bool uses_a_rail(const struct tcp_conn *conn)
{
    FOR_EACH_STREAM(stream, conn)
        if (stream->rail && !stream->rail->dead)
            return true;
    return false;
}

/*
 * An idle connection will close its spare streams. It also closes each socket that had fallen back
 * to the link's path, so that failed rails get another try. The first stream's socket stays until a
 * rail works again.
 */
void hw_tcp_conn_idle(struct hw_conn *core)
{
    struct tcp_conn *conn = core->priv;
    bool rail_works = uses_a_rail(conn);

    FOR_EACH_STREAM(stream, conn) {
        if (core->initiator) {
            hw_tcp_reconnect_reset(stream);
            stream->lane.wanted = false;
            if (conn->rail_count && !stream->rail && (rail_works || stream != conn->streams))
                hw_tcp_stream_detach(stream);
        }
        hw_tcp_stream_trim(stream);
    }
    for (unsigned i = 0; i < conn->rail_count; i++)
        conn->rails[i].dead = false;
    if (core->initiator)
        hw_tcp_spares_idle(conn);
}

int hw_tcp_conn_close(struct hw_conn *core)
{
    hw_tcp_streams_close(core->priv, 0);
    return HAUL_OK;
}

void hw_tcp_conn_free(struct hw_conn *core)
{
    struct tcp_conn *conn = core->priv;

    if (conn->streams)
        munmap(conn->streams, conn->max_streams * sizeof(*conn->streams));
    free(conn);
    core->priv = NULL;
}
