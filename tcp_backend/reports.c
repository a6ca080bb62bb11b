/*
 * Progress reports: the target tells the initiator, over the link, on which streams bytes are still
 * arriving. A tunnel or proxy that buffers takes a whole request at once, and may need seconds to
 * pass it on. Without reports, the initiator would take such a stream for dead.
 *
 * An answer on the stream says the same, so a stream whose requests finish quickly gets no report.
 */
#include "tcp_backend/tcp.h"

_Static_assert(TCP_MAX_STREAMS <= 32, "a report has one bit for each stream");

static void find_unreported(struct tcp_conn *conn)
{
    for (unsigned i = 0; i < conn->stream_count; i++) {
        struct tcp_stream *stream = &conn->streams[i];
        uint64_t traffic = atomic_load_explicit(&stream->traffic, memory_order_relaxed);
        uint64_t received = atomic_load_explicit(&stream->received, memory_order_relaxed);

        if (traffic - received != stream->seen_traffic - stream->seen_received)
            conn->unreported &= ~(1u << i);
        else if (received != stream->seen_received)
            conn->unreported |= 1u << i;
        stream->seen_traffic = traffic;
        stream->seen_received = received;
    }
}

int64_t hw_tcp_report_progress(struct tcp_conn *conn)
{
    find_unreported(conn);
    if (conn->unreported) {
        int64_t now = hw_now();

        if (!conn->report_due)
            conn->report_due = now + TCP_REPORT_DELAY;
        if (now < conn->report_due)
            return conn->report_due - now;

        uint8_t message[1 + sizeof(conn->unreported)];
        struct hw_writer out = hw_writer_on(message, sizeof(message));

        hw_put_int(&out, TCP_MESSAGE_PROGRESS, 1);
        hw_put_int(&out, conn->unreported, sizeof(conn->unreported));
        /* If it cannot be sent, the initiator at worst replaces a working socket. */
        hw_conn_send(conn->core, &(struct hw_msg){message, out.used});
    }
    conn->unreported = 0;
    conn->report_due = 0;
    return HW_SLEEP_FOREVER;
}

int hw_tcp_report_receive(struct tcp_conn *conn, struct hw_reader *in)
{
    uint64_t streams = hw_get_int(in, sizeof(conn->unreported));

    if (in->bad || in->left)
        return hw_fail(HAUL_EIO, "the peer's TCP progress report is malformed");
    for (unsigned i = 0; i < conn->stream_count; i++) {
        if (streams >> i & 1) {
            conn->streams[i].reconnect.reported = true;
            conn->streams[i].reconnect.delivered_at = hw_now();
        }
    }
    return HAUL_OK;
}
