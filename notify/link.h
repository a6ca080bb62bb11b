/*
 * A link carries frames between two agents, once each and in order, and finds out when the other
 * agent is dead or silent. On one host it is a pair of shared-memory rings, with a Unix socket for
 * wake-ups and descriptors. Between hosts it is an encrypted byte stream over TCP, which resumes on
 * a new connection when one breaks.
 *
 * Any thread may send. Every other function is for the link's owner, one call at a time: in core,
 * the owner is whoever holds the session's lock. The functions take `link->lock` themselves, so no
 * caller may hold it.
 *
 * The link_*.c files implement this header. From the lowest up: state, shm, send, tcp, open, poll.
 */
#ifndef NT_LINK_H
#define NT_LINK_H

#include <pthread.h>

#include "notify/dial.h"
#include "notify/fifo.h"
#include "notify/frame.h"
#include "notify/listener.h"
#include "plugin/base/ring.h"

/*
 * A link goes from closed to connecting when it is dialled, or straight to up when it is accepted.
 * A TCP link returns to connecting when its connection breaks. Down is final until nt_link_close().
 */
enum nt_state { NT_CLOSED, NT_CONNECTING, NT_UP, NT_DOWN };

/* Shared words that the link leaves to core. plugin/core/channel/host_guard.h explains them. */
struct nt_host_guard {
    _Alignas(2 * HW_CACHE_LINE) _Atomic uint32_t epoch;
    _Alignas(2 * HW_CACHE_LINE) _Atomic uint32_t inside;
};

struct nt_link {
    const struct nt_self *self;
    uint64_t cookie; /* what epoll reports for this link's descriptors */
    uint64_t id;
    bool is_initiator; /* this end dialled, and dials again after a break */

    /* Only the owner changes these, and only with the lock held. */
    pthread_mutex_t lock;
    _Atomic int state;
    const struct nt_transport *transport; /* NULL until it was first up */
    int fd;
    struct nt_shared *shared; /* the memory of a link on one host, else NULL */
    int peer_pid;
    bool same_user;                      /* the peer is on this host, and surely runs as our user */
    _Atomic uint64_t peer_notify_window; /* the peer's option notify_window */
    int status;                          /* when down: why; HAUL_OK if the peer left in order */
    char reason[384];
    char shm_error[128]; /* why a link to this host fell back to TCP, or "" */

    /* The sending half, under the lock. Positions count bytes from the start of the stream. */
    struct nt_fifo out;     /* the stream from `released` on */
    struct nt_fifo out_fds; /* groups of descriptors that the socket has not taken yet */
    uint64_t released;      /* the peer has every byte before this one */
    uint64_t sent;          /* the transport has taken every byte before this one */
    uint64_t wanted;        /* where core's last frame ends; pings and acks do not count */
    atomic_bool backlog;    /* bytes or descriptors are waiting to be sent */
    bool watching_room;     /* epoll also reports when the socket can be written */
    atomic_bool was_reset;  /* the connection broke, rather than being closed by the peer */
    struct hw_ring out_ring;
    struct nt_fifo out_records; /* TCP: sealed records that the socket has not taken yet */
    struct nt_seals seals;      /* of the TCP connection; `in` is the owner's, and needs no lock */

    /* The receiving half, and liveness. Only the owner touches these, without the lock. */
    struct nt_fifo in;
    struct nt_fifo in_fds;
    struct nt_fifo in_records; /* TCP: the start of a record */
    int64_t partial_ns;        /* for how long `in_records` has not grown */
    size_t peeked;             /* TCP: bytes that we have, and that the socket still holds too */
    bool is_lively;            /* TCP: bytes have come since the link was last armed */
    bool warned_of_damage;
    struct nt_frame current; /* handed out, and still at the front of `in` */
    bool has_current;
    uint64_t received;
    uint64_t acknowledged; /* how much of `received` we have told the peer */
    bool ack_due;          /* the next tick sends an acknowledgement */
    struct hw_ring in_ring;
    bool armed;              /* we have asked the peer to wake us through the socket */
    bool readable;           /* the socket may have something */
    int64_t connected_until; /* nt_link_is_connected() need not ask the socket before this */
    int64_t heartbeat_at;    /* when we last sent a heartbeat */
    int64_t hung_up_at;      /* when the socket ended, or 0 */
    struct nt_contact peer;  /* once a TCP link was up, its first address is the one that worked */
    bool relayed; /* a proxy may be in between, so TCP's acknowledgements prove nothing */
    struct nt_ticket ticket;    /* with which a TCP link is resumed */
    struct nt_address own;      /* our end of its last TCP connection */
    struct nt_dial *dial;       /* while connecting */
    int64_t silence_ns;         /* how long we have waited for the peer without progress */
    uint64_t received_at_reset; /* `received` when `silence_ns` was last reset */
    bool resumed;               /* a new connection has come up during the present silence */
    bool pinged;                /* a ping was sent during the present silence */
    uint64_t reconnects;
};

/*
 * Returns true if the link is up or connecting. Any thread may call it. It reads the state only
 * once, since a link that came up between two reads would seem dead.
 */
static inline bool nt_link_is_alive(const struct nt_link *link)
{
    int state = link->state;

    return state == NT_UP || state == NT_CONNECTING;
}

/* Returns true if the link runs, or ran, over shared memory. It is false until the link is up. */
static inline bool nt_link_is_local(const struct nt_link *link)
{
    return link->shared != NULL;
}

/* A frame to send. Its body is `head` followed by `body`. */
struct nt_message {
    uint8_t type;
    const void *head;
    size_t head_length;
    const void *body;
    size_t body_length;
    const int *fds; /* duplicated if they cannot leave at once; same host only */
    unsigned fd_count;
};

/* Initialises a closed link. Its activity will show in self->epoll_fd as `cookie`. */
void nt_link_init(struct nt_link *link, const struct nt_self *self, uint64_t cookie);
/*
 * Owner: starts connecting a closed link to the agent `to`. Frames can be sent from now on, and
 * wait until it is up. Returns HAUL_OK, or HAUL_ERESOURCE.
 */
int nt_link_dial(struct nt_link *link, const struct nt_contact *to);
/*
 * Owner: gives a dialled link the addresses of a newer blob, to use when it next connects. Returns
 * true if it is connecting now and has started again with them, so that it needs a poll.
 */
bool nt_link_add_addresses(struct nt_link *link, const struct nt_addresses *addresses);
/*
 * Owner: brings a closed link up on the request's connection, or resumes the link that the request
 * names, and sends the welcome. Returns HAUL_OK once it has taken the request's socket. If it fails
 * and has not taken the socket, the caller refuses the client with that status.
 */
int nt_link_accept(struct nt_link *link, struct nt_conn_request *request);
/*
 * Owner: takes the link down, with `status` and with hw_error() as the reason. Does nothing if it
 * is down already. Shared memory stays mapped until nt_link_close().
 */
void nt_link_fail(struct nt_link *link, int status);
/* Owner: tells the peer that we leave in order. Close the link once it is flushed or down. */
void nt_link_send_goodbye(struct nt_link *link);
/* Owner: returns true if closing the link now would lose none of the frames that were sent. */
bool nt_link_flushed(struct nt_link *link);
/*
 * Owner: closes the socket and frees the buffers. The link can then be dialled or accepted again.
 */
void nt_link_close(struct nt_link *link);

/*
 * Any thread: queues a frame, and sends as much as it can without blocking. The rest leaves when
 * the owner next polls. Returns HAUL_OK, HAUL_ELOST if the link is down or closed, HAUL_ERESOURCE
 * without memory, or HAUL_EIO for descriptors on a TCP link.
 */
int nt_link_send(struct nt_link *link, const struct nt_message *message);
/*
 * Owner: connects, sends and reads a bounded amount. `readable` says that epoll has reported the
 * cookie. Returns true if it did any work.
 */
bool nt_link_poll(struct nt_link *link, bool readable);
/*
 * Owner: returns the next frame that has arrived, or NULL. After each poll, call it until it
 * returns NULL. A frame is valid until the next call, which also closes the frame's descriptors:
 * store -1 in one to keep it.
 */
struct nt_frame *nt_link_receive(struct nt_link *link);
/* Owner: returns true if the peer has read all that was sent. It is always false for a TCP link. */
bool nt_link_caught_up(struct nt_link *link);
/*
 * Owner: returns true if the link is up, and the peer cannot have taken us for dead by `now`. Over
 * TCP, the connection must be open and must have brought bytes lately, since the peer's side alone
 * may have been reset. That holds also if this process was stalled since its last poll.
 */
bool nt_link_is_connected(struct nt_link *link, int64_t now);
/*
 * Owner: keeps nt_link_is_connected() true at the peer, by sending a frame that needs no answer. It
 * does nothing if the last one is recent, or unless the link is up over TCP.
 */
void nt_link_heartbeat(struct nt_link *link, int64_t now);
/*
 * Owner: prepares the link for sleep. Returns how many nanoseconds may pass before the next poll,
 * unless epoll reports the cookie: 0 if there is work, INT64_MAX for no limit.
 */
int64_t nt_link_arm(struct nt_link *link);
/*
 * Owner: runs the link's timers, which acknowledge, ping, reconnect and finally fail it.
 * `elapsed_ns` counts as silence if we wait for the peer, because `waiting` says so or because the
 * link has frames to deliver. Returns true while it needs more ticks.
 */
bool nt_link_tick(struct nt_link *link, int64_t elapsed_ns, bool waiting);
/* Owner: frees the buffers that are empty. */
void nt_link_trim(struct nt_link *link);

/* Owner: returns the host guard in the link's shared memory, or NULL for a TCP link. */
struct nt_host_guard *nt_link_host_guard(struct nt_link *link);
/*
 * Owner: wakes the peer if it sleeps. Call it after a store to other memory that the two share. It
 * does nothing on a TCP link.
 */
void nt_link_kick(struct nt_link *link);
/*
 * Owner: returns the time at which the peer's process was first seen to have closed its Unix
 * socket, or 0. It also works on a link that is down, and always returns 0 for a TCP link.
 */
int64_t nt_link_hung_up_at(struct nt_link *link);

#endif
