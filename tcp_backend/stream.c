/* Attaches a socket to a stream, moves the stream's bytes whenever it can, and detaches it. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "notify/link.h"
#include "plugin/base/sys.h"
#include "tcp_backend/tcp.h"

/* A shorter zero-copy operation finishes before a thread would have woken up. */
#define THREAD_BYTES (128 * HW_KIB)
/* More would hold the connection's lock for too long. */
#define STEP_BYTES (2 * TCP_BUFFER_SIZE)

void hw_tcp_stream_end_zcopy(struct tcp_half *half)
{
    struct tcp_engine *tcp = half->stream->conn->tcp;

    if (!half->zcopy)
        return;
    hw_tcp_threads_cancel_zcopy(&tcp->threads, half);
    half->zcopy = NULL;
    tcp->zcopies--;
}

static void clear(struct tcp_half *half)
{
    hw_tcp_stream_end_zcopy(half);
    half->position = 0;
    tcp_rewind(half);
    half->wire_head = half->wire_tail = half->run_left = 0;
    nt_seal_end(&half->seal);
    half->blocked = half->drained = half->run_was_long = false;
    half->error = 0;
}

void hw_tcp_stream_detach(struct tcp_stream *stream)
{
    struct tcp_conn *conn = stream->conn;

    clear(&stream->out);
    clear(&stream->in);
    if (stream->watched)
        hw_unwatch(conn->tcp->core, stream->fd);
    stream->watched = 0;
    hw_fd_close(&stream->fd);
    stream->rail = NULL;
    stream->lane.standby = stream != conn->streams;
}

/*
 * After a burst of more than two packets, BBR paces each one with a timer. In a virtual machine
 * those can cost two thirds of the speed, which BBR then takes for the network's rate.
 */
static size_t send_size_for(int fd)
{
    char name[16] = "";

    getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof(name)});
    return strncmp(name, "bbr", 3) == 0 ? 2 * TCP_RECORD_SIZE : TCP_BUFFER_SIZE;
}

void hw_tcp_stream_attach(struct tcp_stream *stream, int *fd, struct nt_seals *seals)
{
    hw_tcp_stream_detach(stream);
    stream->fd = *fd;
    *fd = -1;
    stream->out.seal = seals->out;
    stream->in.seal = seals->in;
    explicit_bzero(seals, sizeof(*seals));
    stream->read_size = TCP_FIRST_READ;
    stream->send_size = send_size_for(stream->fd);
    stream->counts = (struct tcp_socket_counts){0};
    stream->lane.standby = false;
    stream->lane.restarts++;
    tcp_count(stream->conn->tcp, TCP_CONNECTIONS, 1);
}

/* A page takes memory only once it is used. */
static size_t buffers_size(void)
{
    return hw_round_up(TCP_BUFFER_SIZE + sizeof(struct coder_workspace) + TCP_WIRE_SIZE,
                       (size_t)getpagesize());
}

bool hw_tcp_stream_buffer(struct tcp_half *half)
{
    if (half->buffer)
        return true;
    half->buffer = aligned_alloc((size_t)getpagesize(), buffers_size());
    if (!half->buffer) {
        hw_conn_fail(half->stream->conn->core, hw_no_memory("a TCP stream"));
        return false;
    }
    half->workspace = (struct coder_workspace *)(half->buffer + TCP_BUFFER_SIZE);
    half->wire = (uint8_t *)(half->workspace + 1);
    return true;
}

/* Whether the connection holds the half, and has a use for the socket. */
static bool wants_socket(const struct tcp_half *half)
{
    if (half->user != TCP_OWNER || half->error)
        return false;
    if (half->zcopy)
        return half->zcopy->left;
    return half == &half->stream->out ? tcp_has_unsent(half) : half->head == half->tail;
}

static bool is_waiting(const struct tcp_half *half)
{
    return wants_socket(half) && half->blocked;
}

unsigned hw_tcp_stream_events(const struct tcp_stream *stream)
{
    if (stream->fd < 0)
        return 0;
    return (is_waiting(&stream->in) ? POLLIN : 0) | (is_waiting(&stream->out) ? POLLOUT : 0);
}

static bool send_several(struct tcp_half *out)
{
    size_t sent = 0;
    size_t last = 1;

    for (; last && sent < STEP_BYTES && wants_socket(out) && !out->blocked; sent += last)
        last = hw_tcp_send(out);
    return sent;
}

static bool step_half(struct tcp_half *half)
{
    struct tcp_engine *tcp = half->stream->conn->tcp;

    if (!wants_socket(half) || half->blocked)
        return false;
    /* A lone zero-copy operation gains nothing from a thread. */
    if (half->zcopy && half->zcopy->left >= THREAD_BYTES && tcp->zcopies > 1 &&
        hw_tcp_threads_take(&tcp->threads, half))
        return true;
    if (half == &half->stream->out)
        return send_several(half);
    if (half->zcopy)
        return tcp_move(half);
    return hw_tcp_stream_buffer(half) && tcp_fill(half);
}

static int error_of(const struct tcp_stream *stream)
{
    int error = stream->in.user == TCP_OWNER ? stream->in.error : 0;

    return !error && stream->out.user == TCP_OWNER ? stream->out.error : error;
}

static void report_damage(struct tcp_conn *conn)
{
    char text[NT_ADDRESS_TEXT];

    hw_log(conn->warned_of_damage ? HAUL_LOG_DEBUG : HAUL_LOG_WARN,
           "data from %s was changed on the way; it is dropped and sent again",
           nt_address_text(&hw_conn_link(conn->core)->peer.addresses.items[0], text));
    conn->warned_of_damage = true;
    tcp_count(conn->tcp, TCP_DAMAGED_RECORDS, 1);
}

bool hw_tcp_stream_step(struct tcp_stream *stream)
{
    if (stream->fd < 0)
        return false;

    bool worked = step_half(&stream->out);

    worked |= step_half(&stream->in);

    int error = error_of(stream);

    if (!error)
        return worked;
    errno = error;
    if (error == EFAULT)
        hw_conn_fail(stream->conn->core,
                     hw_fail(HAUL_ERANGE, "a region's memory is unmapped, or write-protected"));
    else if (error == EBADMSG)
        report_damage(stream->conn);
    else if (stream->lane.wanted)
        hw_log(HAUL_LOG_DEBUG, "a data connection broke: %m");
    tcp_count(stream->conn->tcp, TCP_RECONNECTS, stream->lane.wanted);
    hw_tcp_stream_detach(stream);
    return true;
}

bool hw_tcp_stream_arm(struct tcp_stream *stream)
{
    struct tcp_conn *conn = stream->conn;
    unsigned events = hw_tcp_stream_events(stream);

    if (stream->fd < 0)
        return true;
    if (error_of(stream) || (wants_socket(&stream->in) && !stream->in.blocked) ||
        (wants_socket(&stream->out) && !stream->out.blocked))
        return false;
    if (events == stream->watched)
        return true;

    int status = HAUL_OK;

    if (events)
        status = hw_watch_for(conn->core, stream->fd, events);
    else
        hw_unwatch(conn->tcp->core, stream->fd);
    if (status)
        hw_conn_fail(conn->core, status);
    else
        stream->watched = events;
    return !status;
}

static void trim(struct tcp_half *half)
{
    if (half->zcopy || half->head < half->tail || half->wire_head < half->wire_tail)
        return;
    /* free() alone would keep these pages, between the small allocations of an idle peer. */
    if (half->buffer)
        madvise(half->buffer, buffers_size(), MADV_DONTNEED);
    free(half->buffer);
    half->buffer = half->wire = NULL;
    half->workspace = NULL;
    tcp_rewind(half);
}

void hw_tcp_stream_trim(struct tcp_stream *stream)
{
    trim(&stream->out);
    trim(&stream->in);
}
