/*
 * Receives a link's frames and watches for silence, in the same way over both transports.
 *
 * Silence counts only while we wait for the peer. After a third of the timeout we send a ping,
 * which a live peer answers. After two thirds a TCP initiator tries a new connection, and after all
 * of it the link fails. It tries one much sooner if not even the peer's kernel answers.
 *
 * Only progress ends the silence. A new connection is no progress: behind an MTU black hole each
 * handshake passes, and the large frame that follows never does.
 */
#include "notify/transport.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"

/* A broken link on which nothing is awaited may take this many timeouts to come back. */
#define IDLE_TIMEOUT_FACTOR 5
/* If the rest of a record does not arrive within this time, bytes were lost on the way. */
#define RECORD_TIMEOUT HW_SECOND

/* A peer that sends this much may have its acknowledgement queued behind a long backlog. */
#define BULK_BYTES (16 * HW_KIB)
/* Every IPv6 path, and nearly every other, carries this much in one packet. */
#define SAFE_PACKET 1200
#define MTU_HINT "is the MTU too large for the path?"

/* The bytes of core's frames that the peer has not acknowledged. */
static uint64_t undelivered(struct nt_link *link)
{
    pthread_mutex_lock(&link->lock);
    uint64_t count = link->released < link->wanted ? link->wanted - link->released : 0;

    pthread_mutex_unlock(&link->lock);
    return count;
}

/*
 * Returns true if the bytes that just arrived end the silence. They show that the peer lives, but
 * not that our own frames reach it. So while those are undelivered, a few bytes do not count.
 */
static bool input_is_progress(struct nt_link *link)
{
    if (link->shared || !link->silence_ns)
        return true;

    uint64_t news = link->received - link->received_at_reset;

    if (!undelivered(link))
        return news;
    return news >= BULK_BYTES && !nt_socket_is_retransmitting(link->fd);
}

static bool send_backlog(struct nt_link *link)
{
    pthread_mutex_lock(&link->lock);
    uint64_t before = link->sent;

    link->transport->flush(link);

    bool moved = link->sent != before;

    pthread_mutex_unlock(&link->lock);
    if (moved && link->shared)
        nt_link_reset_silence(link);
    return moved;
}

bool nt_link_poll(struct nt_link *link, bool readable)
{
    link->readable |= readable;
    if (link->state == NT_CONNECTING)
        return nt_link_connect(link);
    if (link->state != NT_UP)
        return false;
    if (link->armed)
        nt_shm_disarm(link);

    bool sent = atomic_load_explicit(&link->backlog, memory_order_relaxed) && send_backlog(link);

    if (!link->transport->fill(link))
        return sent;
    if (input_is_progress(link))
        nt_link_reset_silence(link);
    return true;
}

static void drop_current(struct nt_link *link)
{
    for (unsigned i = 0; i < link->current.fd_count; i++)
        hw_fd_close(&link->current.fds[i]);
    nt_fifo_drop(&link->in_fds, link->current.fd_count * sizeof(int));
    nt_fifo_drop(&link->in, NT_FRAME_HEADER + link->current.length);
    link->has_current = false;
}

static void on_ack(struct nt_link *link, const struct nt_frame *frame)
{
    struct hw_reader in = hw_reader_on(frame->data, frame->length);
    uint64_t position = hw_get_int(&in, 8);

    pthread_mutex_lock(&link->lock);
    bool is_news = position > link->released;
    bool valid = link->shared || nt_tcp_release(link, position);

    pthread_mutex_unlock(&link->lock);
    if (!valid)
        nt_link_fail(link, hw_fail(HAUL_EIO, "it acknowledged bytes that were never sent"));
    else if (is_news)
        nt_link_reset_silence(link);
}

static void on_own_frame(struct nt_link *link, const struct nt_frame *frame)
{
    /*
     * A goodbye is acknowledged too. Else the peer would take our closing for a break, and wait to
     * send its last frames again.
     */
    if (frame->type == NT_FRAME_PING || (frame->type == NT_FRAME_BYE && !link->shared))
        nt_link_acknowledge(link);
    if (frame->type == NT_FRAME_ACK)
        on_ack(link, frame);
    else if (frame->type == NT_FRAME_BYE)
        nt_link_fail(link, hw_fail(HAUL_OK, "it disconnected"));
}

/* Makes the first frame of `in` current, if it and its descriptors are here. */
static bool take_frame(struct nt_link *link)
{
    struct nt_frame *frame = &link->current;
    int status = nt_frame_parse(nt_fifo_front(&link->in), nt_fifo_length(&link->in), frame);

    if (status < 0 || (frame->fd_count && !link->shared)) {
        nt_link_fail(link, hw_fail(HAUL_EIO, "it sent a malformed frame"));
        return false;
    }
    if (status) {
        /* On a slow path, the sender of a long frame must see that it is making progress. */
        link->ack_due |= link->received != link->acknowledged;
        return false;
    }
    if (frame->fd_count * sizeof(int) > nt_fifo_length(&link->in_fds)) {
        link->readable = true;
        return false;
    }
    frame->fds = (int *)nt_fifo_front(&link->in_fds);
    link->has_current = true;
    return true;
}

struct nt_frame *nt_link_receive(struct nt_link *link)
{
    for (;;) {
        if (link->has_current)
            drop_current(link);
        if (!nt_fifo_length(&link->in) || link->state == NT_DOWN || !take_frame(link))
            return NULL;
        if (link->current.type >= NT_FRAME_USER) {
            link->ack_due = !link->shared;
            return &link->current;
        }
        on_own_frame(link, &link->current);
    }
}

bool nt_link_caught_up(struct nt_link *link)
{
    if (!link->shared)
        return false;
    pthread_mutex_lock(&link->lock);
    bool drained = !link->backlog && hw_ring_drained(&link->out_ring);

    pthread_mutex_unlock(&link->lock);
    return drained;
}

int64_t nt_link_arm(struct nt_link *link)
{
    if (link->state == NT_CONNECTING) {
        int64_t due = link->dial->due;
        int64_t now = hw_now();

        return due == INT64_MAX ? due : due > now ? due - now : 0;
    }
    if (link->state != NT_UP)
        return INT64_MAX;
    return link->transport->arm(link) ? INT64_MAX : 0;
}

static void give_up(struct nt_link *link)
{
    long long ms = link->self->timeout_ns / HW_MS;

    if (link->resumed && (!link->dial || link->dial->error_rank != NT_NO_ANSWER))
        hw_set_error("it was silent for %lld ms, though it accepts new connections; " MTU_HINT, ms);
    else if (link->dial)
        hw_set_error("it was out of reach for %lld ms (%s)", ms, link->dial->last_error);
    else if (undelivered(link) > SAFE_PACKET && nt_socket_is_retransmitting(link->fd))
        hw_set_error(
            "it was silent for %lld ms after a large frame; is the network down, or " MTU_HINT, ms);
    else
        hw_set_error("it was silent for %lld ms", ms);
    nt_link_fail(link, HAUL_ELOST);
}

/*
 * Returns true if the initiator should try a new connection. A firewall may have forgotten this one
 * and would pass a new one, or the path may have gone while another address works.
 */
static bool is_worth_replacing(const struct nt_link *link, int64_t silence_before)
{
    int64_t late = link->self->timeout_ns * 2 / 3;

    return link->state == NT_UP && link->is_initiator && !link->shared &&
           ((silence_before < late && link->silence_ns >= late) ||
            (silence_before && nt_socket_is_stuck(link->fd)));
}

bool nt_link_tick(struct nt_link *link, int64_t elapsed_ns, bool waiting)
{
    int64_t timeout = link->self->timeout_ns;

    if (!nt_link_is_alive(link))
        return false;
    if (link->ack_due && link->state == NT_UP)
        nt_link_acknowledge(link);

    bool partial = link->state == NT_UP && nt_fifo_length(&link->in_records);

    if (partial && (link->partial_ns += elapsed_ns) >= RECORD_TIMEOUT) {
        nt_link_reconnect(link);
        return true;
    }
    waiting |= undelivered(link) || !link->transport;
    if (!waiting && (link->state == NT_UP || link->dial->accepted)) {
        nt_link_reset_silence(link);
        return link->state != NT_UP || partial;
    }

    int64_t before = link->silence_ns;

    link->silence_ns += waiting ? elapsed_ns : elapsed_ns / IDLE_TIMEOUT_FACTOR;
    if (link->silence_ns >= timeout) {
        give_up(link);
    } else if (link->state == NT_UP && link->silence_ns >= timeout / 3 && !link->pinged) {
        nt_link_ping(link);
    } else if (is_worth_replacing(link, before)) {
        nt_link_reconnect(link);
    }
    return true;
}

void nt_link_trim(struct nt_link *link)
{
    nt_fifo_trim(&link->in);
    nt_fifo_trim(&link->in_records);
    pthread_mutex_lock(&link->lock);
    nt_fifo_trim(&link->out);
    nt_fifo_trim(&link->out_records);
    pthread_mutex_unlock(&link->lock);
}
