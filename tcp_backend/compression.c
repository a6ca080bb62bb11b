/*
 * compression=auto. The network is the limit if bytes wait in the sockets, and if it takes longer
 * to deliver a byte than the CPUs need to compress and send one.
 */
#include "tcp_backend/compression.h"

#include <linux/tcp.h>
#include <netinet/in.h>

#include "tcp_backend/tcp.h"

#define DECIDE_AFTER_BYTES (256 * HW_KIB)
#define DECIDE_AFTER_NS (4 * HW_MS) /* the kernel counts a socket's times in ticks */
#define BACKLOG_BYTES (16 * HW_KIB)
/* A full window on such a path is too small for it, and says nothing about the receiver. */
#define LONG_PATH_US 1000
#define LONG_PATH_BYTES (512 * HW_KIB)
#define LAG_FACTOR 3
/*
 * What each thread after the first is taken to add. Threads are never busy all the time, so their
 * spare time is no proof that they could do more.
 */
#define THREAD_GAIN (1.0 / 3)
/* The weight of the newest measurement in an average. */
#define BACKLOG_WEIGHT 0.25
#define COST_WEIGHT 0.125

/* What must hold for compression to start, and to go on. They differ so that it does not flap. */
static const struct limits {
    double backlog; /* two measurements with one reach 0.4, and one does not */
    double margin;  /* how many times the CPUs are faster than the network */
} to_start = {0.4, 1.4}, to_go_on = {0.15, 1.1};

/* What a connection's sockets have done since the last decision. */
struct sockets {
    struct tcp_socket_counts sum;
    uint64_t longest_busy_us;
    uint64_t unsent;
    unsigned used;
};

static void add_socket(struct tcp_stream *stream, struct sockets *sockets)
{
    struct tcp_socket_counts *before = &stream->counts;
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);

    if (stream->fd < 0 || getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &size))
        return;

    uint64_t busy = info.tcpi_busy_time - before->busy_us;

    sockets->sum.acknowledged += info.tcpi_bytes_acked - before->acknowledged;
    sockets->sum.busy_us += busy;
    if (info.tcpi_min_rtt < LONG_PATH_US ||
        (uint64_t)info.tcpi_unacked * info.tcpi_snd_mss < LONG_PATH_BYTES)
        sockets->sum.rwnd_limited_us += info.tcpi_rwnd_limited - before->rwnd_limited_us;
    sockets->longest_busy_us = hw_max(sockets->longest_busy_us, busy);
    sockets->unsent += info.tcpi_notsent_bytes;
    sockets->used += busy != 0;
    *before = (struct tcp_socket_counts){info.tcpi_bytes_acked, info.tcpi_busy_time,
                                         info.tcpi_rwnd_limited};
}

/*
 * Returns how long the CPUs took for what was sent, or would have taken with compression. Full
 * windows mean a proxy or a busy receiver. The latter must not pass for a slow network, so then the
 * work counts as if one slower CPU did it.
 */
static struct tcp_cost take_cpu_cost(struct tcp_conn *conn, const struct sockets *sockets)
{
    struct tcp_compression *compression = &conn->compression;
    double bytes = (double)atomic_exchange(&compression->bytes, 0);
    double own = (double)atomic_exchange(&compression->own_ns, 0);
    double shared = (double)atomic_exchange(&compression->thread_ns, 0);
    double coding = compression->active ? 0 : bytes * conn->tcp->coder->byte_ns;
    uint64_t threads = hw_max(hw_min(conn->tcp->threads.queue.max_threads, sockets->used), 1);
    double speedup = 1 + THREAD_GAIN * (double)(threads - 1);

    if (4 * sockets->sum.rwnd_limited_us > sockets->sum.busy_us)
        return (struct tcp_cost){LAG_FACTOR * (own + shared + coding), bytes};
    return (struct tcp_cost){(own + shared / speedup) * (1 + coding / (own + shared + 1)), bytes};
}

/*
 * The sockets work side by side, so the busiest gives the time. A transfer's last segment can wait
 * 40 ms for its acknowledgement on any network, so one measurement may not exceed the mean by much.
 */
static struct tcp_cost network_cost(const struct sockets *sockets, const struct tcp_cost *mean)
{
    uint64_t bytes = sockets->sum.acknowledged;
    uint64_t most = (uint64_t)(2 * (double)bytes * mean->ns / (mean->bytes + 1)) + DECIDE_AFTER_NS;

    return (struct tcp_cost){(double)hw_min(sockets->longest_busy_us * HW_US, most), (double)bytes};
}

/* Adds a measurement to the average, and returns the nanoseconds for a byte. */
static double average(struct tcp_cost *mean, struct tcp_cost newest)
{
    mean->ns += COST_WEIGHT * (newest.ns - mean->ns);
    mean->bytes += COST_WEIGHT * (newest.bytes - mean->bytes);
    return mean->ns / (mean->bytes + 1);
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
    compression->backlog +=
        BACKLOG_WEIGHT * ((sockets.unsent >= BACKLOG_BYTES) - compression->backlog);

    double network_ns =
        average(&compression->network, network_cost(&sockets, &compression->network));
    double cpu_ns = average(&compression->cpu, take_cpu_cost(conn, &sockets));
    const struct limits *limits = compression->active ? &to_go_on : &to_start;
    bool active = compression->backlog > limits->backlog && network_ns > limits->margin * cpu_ns;

    if (active != compression->active)
        hw_log(HAUL_LOG_DEBUG,
               "compression goes %s: a byte takes the network %.2f ns and the CPUs %.2f ns, and "
               "the sockets have a backlog %.0f%% of the time",
               active ? "on" : "off", network_ns, cpu_ns, 100 * compression->backlog);
    compression->active = active;
}
