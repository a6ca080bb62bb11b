/*
 * compression=auto. The network is the limit if bytes wait in the sockets, and if those stay busy
 * for much longer than the CPUs would need to compress and send the same bytes.
 */
#include "tcp_backend/compression.h"

#include <linux/tcp.h>
#include <netinet/in.h>

#include "tcp_backend/tcp.h"

#define DECIDE_AFTER_BYTES (256 * HW_KIB)
#define DECIDE_AFTER_NS (4 * HW_MS) /* the kernel counts a socket's times in ticks */
#define BACKLOG_BYTES (16 * HW_KIB)
/* The weight of the newest measurement in an average. */
#define NEWEST 0.25

/* What must hold for compression to start, and to go on. The two differ so that it does not flap.
 */
static const struct limits {
    double backlog; /* two measurements with one reach 0.4, and one does not */
    double margin;  /* how many times the CPUs are faster than the network */
} to_start = {0.4, 2}, to_go_on = {0.15, 1.5};

/* What a connection's sockets have done since the last decision. */
struct sockets {
    uint64_t busy_us; /* of the busiest, since they work side by side */
    uint64_t unsent;
    unsigned used;
    bool receiver_lags;
};

static void add_socket(struct tcp_stream *stream, struct sockets *sockets)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);

    if (stream->fd < 0 || getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &size))
        return;

    uint64_t busy = info.tcpi_busy_time - stream->times.busy;

    sockets->busy_us = hw_max(sockets->busy_us, busy);
    sockets->unsent += info.tcpi_notsent_bytes;
    sockets->used += busy != 0;
    sockets->receiver_lags |= 4 * (info.tcpi_rwnd_limited - stream->times.rwnd_limited) > busy;
    stream->times = (struct tcp_socket_times){info.tcpi_busy_time, info.tcpi_rwnd_limited};
}

/*
 * Returns how long the CPUs took for what was sent, or would have taken with compression. A full
 * window means a proxy, a long path or a busy receiver. The last must not pass for a slow network,
 * so then the work counts as if one CPU of half the speed did it.
 */
static double take_cpu_ns(struct tcp_conn *conn, const struct sockets *sockets)
{
    struct tcp_compression *compression = &conn->compression;
    double bytes = (double)atomic_exchange(&compression->bytes, 0);
    double own = (double)atomic_exchange(&compression->own_ns, 0);
    double shared = (double)atomic_exchange(&compression->thread_ns, 0);
    double coding = compression->active ? 0 : bytes * conn->tcp->coder->byte_ns;
    uint64_t threads = hw_max(hw_min(conn->tcp->threads.queue.max_threads, sockets->used), 1);

    if (sockets->receiver_lags)
        return 2 * (own + shared + coding);
    return (own + shared / (double)threads) * (1 + coding / (own + shared + 1));
}

static void average(double *mean, double newest)
{
    *mean += NEWEST * (newest - *mean);
}

void hw_tcp_compression_decide(struct tcp_conn *conn)
{
    struct tcp_compression *compression = &conn->compression;
    struct sockets sockets = {0};

    if (compression->bytes < DECIDE_AFTER_BYTES)
        return;

    int64_t now = hw_now();

    if (now - compression->decided_at < DECIDE_AFTER_NS)
        return;
    compression->decided_at = now;
    for (unsigned i = 0; i < conn->stream_count; i++)
        add_socket(&conn->streams[i], &sockets);
    average(&compression->cpu_ns, take_cpu_ns(conn, &sockets));
    average(&compression->network_ns, (double)(sockets.busy_us * HW_US));
    average(&compression->backlog, sockets.unsent >= BACKLOG_BYTES);

    const struct limits *limits = compression->active ? &to_go_on : &to_start;
    bool active = compression->backlog > limits->backlog &&
                  compression->network_ns > limits->margin * compression->cpu_ns;

    if (active != compression->active)
        hw_log(HAUL_LOG_DEBUG,
               "compression goes %s: the sockets were busy for %.1f ms, with a backlog %.0f%% of "
               "the time, and the CPUs need %.1f ms",
               active ? "on" : "off", compression->network_ns / HW_MS, 100 * compression->backlog,
               compression->cpu_ns / HW_MS);
    compression->active = active;
}
