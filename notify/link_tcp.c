/*
 * A link between hosts. It delivers each byte exactly once, even when connections break.
 *
 * Both ends count the bytes of the stream. The sender keeps each byte until the receiver has
 * acknowledged it. The handshake of a new connection says how many bytes each end has, and the
 * other goes on from exactly there. A byte counts as received once its record has verified, so a
 * damaged record is one more way for a connection to break.
 */
#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "notify/transport.h"
#include "plugin/base/error.h"

#define READ_SIZE (16 * HW_KIB)
#define MAX_IO (512 * HW_KIB)
#define RECORD_SIZE (16 * HW_KIB)
#define MAX_SEALED (256 * HW_KIB) /* in one flush, which may run on the program's thread */
#define ACK_EVERY (256 * HW_KIB)
/*
 * A peer whose connection breaks takes us for dead after GONE_AFTER in dial.c, at the earliest.
 * This is less, to allow for the time that its last bytes were under way, and more than a tick.
 */
#define MAX_QUIET (400 * HW_MS)
#define CHECK_INTERVAL (100 * HW_MS)
#define HEARTBEAT_INTERVAL (100 * HW_MS)

static uint64_t unsent(const struct nt_link *link)
{
    return link->released + nt_fifo_length(&link->out) - link->sent;
}

/* The kernel reports a reset or a timeout only once, to whichever call comes first. */
static void note_break(struct nt_link *link, ssize_t result)
{
    if (result < 0 && !nt_socket_would_block(result) && errno != EPIPE)
        link->was_reset = true;
}

/* Without memory the bytes stay queued. If the seal fails, the connection is made to break. */
static void seal_unsent(struct nt_link *link)
{
    struct nt_fifo *records = &link->out_records;

    while (unsent(link) && nt_fifo_length(records) < MAX_SEALED) {
        struct iovec piece = {nt_fifo_front(&link->out) + (link->sent - link->released),
                              hw_min(unsent(link), RECORD_SIZE)};
        uint8_t *room = nt_fifo_room(records, piece.iov_len + NT_RECORD_EXTRA);

        if (!room)
            return;
        if (nt_seal_put(&link->seals.out, &piece, piece.iov_len, room)) {
            shutdown(link->fd, SHUT_RDWR);
            return;
        }
        records->tail += piece.iov_len + NT_RECORD_EXTRA;
        link->sent += piece.iov_len;
    }
}

/* Ignores a send error: it makes the socket readable, and tcp_fill() then reconnects. */
static void tcp_flush(struct nt_link *link)
{
    struct nt_fifo *records = &link->out_records;

    if (!nt_fifo_length(records))
        seal_unsent(link);
    if (nt_fifo_length(records)) {
        ssize_t sent =
            nt_socket_send(link->fd, nt_fifo_front(records), nt_fifo_length(records), NULL, 0);

        if (sent > 0)
            nt_fifo_drop(records, (size_t)sent);
        else
            note_break(link, sent);
    }
    atomic_store_explicit(&link->backlog, unsent(link) || nt_fifo_length(records),
                          memory_order_relaxed);
}

bool nt_tcp_release(struct nt_link *link, uint64_t position)
{
    /* An acknowledgement that was sent again after a reconnect can be behind. */
    if (position <= link->released)
        return true;
    if (position - link->released > nt_fifo_length(&link->out))
        return false;
    nt_fifo_drop(&link->out, position - link->released);
    link->released = position;
    link->sent = hw_max(link->sent, position);
    return true;
}

/* Appends the contents of all whole records to `in`. HAUL_PENDING unless one fails. */
static int open_records(struct nt_link *link)
{
    struct nt_fifo *records = &link->in_records;
    size_t length;
    int status;

    while (!(status = nt_record_find(nt_fifo_front(records), nt_fifo_length(records), &length))) {
        uint8_t *room = nt_fifo_room(&link->in, length);

        if (!room)
            return hw_no_memory("a frame");
        if (nt_seal_get(&link->seals.in, nt_fifo_front(records), length, room))
            return HAUL_EIO;
        nt_fifo_drop(records, length + NT_RECORD_EXTRA);
        link->in.tail += length;
        link->received += length;
    }
    return status;
}

static void on_damage(struct nt_link *link)
{
    char text[NT_ADDRESS_TEXT];

    hw_log(link->warned_of_damage ? HAUL_LOG_DEBUG : HAUL_LOG_WARN,
           "bytes of the link with %s were changed on the way; it connects again",
           nt_address_text(&link->peer.addresses.items[0], text));
    link->warned_of_damage = true;
    nt_link_reconnect(link);
}

bool nt_tcp_drop_peeked(struct nt_link *link)
{
    uint8_t unused[READ_SIZE];

    while (link->peeked) {
        ssize_t got = recv(link->fd, unused, link->peeked, MSG_TRUNC);

        if (got <= 0) {
            note_break(link, got);
            return false;
        }
        link->peeked -= (size_t)got;
    }
    return true;
}

/*
 * When frames go one way only, the kernel sends TCP's acknowledgement from within the recv() that
 * empties the socket, which delays the frame by several microseconds. So while frames follow each
 * other closely, this only peeks, and the next poll empties the socket.
 */
static bool tcp_fill(struct nt_link *link)
{
    if (!nt_tcp_drop_peeked(link)) {
        nt_link_reconnect(link);
        return false;
    }

    /* A long frame is read in ever longer pieces. */
    size_t want = hw_min(READ_SIZE + nt_fifo_length(&link->in), MAX_IO);
    uint8_t *room = nt_fifo_room(&link->in_records, want);

    if (!room) {
        nt_link_fail(link, hw_no_memory("a frame"));
        return false;
    }

    bool peeks = link->is_lively && want == READ_SIZE;
    ssize_t got = recv(link->fd, room, want, peeks ? MSG_PEEK : 0);

    if (got <= 0) {
        note_break(link, got);
        if (!nt_socket_would_block(got))
            nt_link_reconnect(link);
        return false;
    }
    link->in_records.tail += (size_t)got;
    link->partial_ns = 0;
    link->peeked = peeks ? (size_t)got : 0;
    link->is_lively = true;

    int status = open_records(link);

    if (status == HAUL_EIO)
        on_damage(link);
    else if (status < 0)
        nt_link_fail(link, status);
    else if (link->received - link->acknowledged >= ACK_EVERY)
        nt_link_acknowledge(link);
    return true;
}

bool nt_link_is_connected(struct nt_link *link, int64_t now)
{
    struct pollfd watch = {link->fd, POLLRDHUP};

    if (link->state != NT_UP)
        return false;
    if (link->shared || now < link->connected_until)
        return true;
    /* Unlike recv(), this sees the end of the connection behind bytes that are still unread. */
    if (poll(&watch, 1, 0) > 0)
        return false;

    int64_t left = MAX_QUIET - nt_socket_quiet_ns(link->fd);

    link->connected_until = now + (left < CHECK_INTERVAL ? left : CHECK_INTERVAL);
    return left > 0;
}

void nt_link_heartbeat(struct nt_link *link, int64_t now)
{
    if (link->shared || link->state != NT_UP || now - link->heartbeat_at < HEARTBEAT_INTERVAL)
        return;
    link->heartbeat_at = now;
    nt_link_acknowledge(link);
}

static bool tcp_arm(struct nt_link *link)
{
    bool blocked = atomic_load(&link->backlog);

    link->is_lively = false;
    if (!nt_tcp_drop_peeked(link))
        return false;
    if (blocked == link->watching_room)
        return true;
    link->watching_room = blocked;
    if (!nt_socket_watch(link->self->epoll_fd, link->fd, link->cookie, blocked))
        return true;
    nt_link_fail(link, HAUL_ERESOURCE);
    return false;
}

/*
 * Whether the peer's kernel has acknowledged all that we wrote to the socket. A proxy acknowledges
 * bytes that it may drop when we close, so behind one only the peer's own word counts.
 */
static bool tcp_delivered(struct nt_link *link)
{
    int unacknowledged = 0;

    if (link->relayed && link->released < link->wanted)
        return false;
    return ioctl(link->fd, SIOCOUTQ, &unacknowledged) || !unacknowledged;
}

const struct nt_transport nt_tcp_transport = {tcp_flush, tcp_fill, tcp_arm, tcp_delivered};
