/*
 * A link carries frames between two agents, once each and in order, and finds out when the other
 * one is dead or silent. On one host it is a pair of shared-memory rings, with a Unix socket for
 * wake-ups and descriptors. Between hosts it is a sealed TCP stream that outlives its connections.
 *
 * Any thread may send. All other calls are made by the link's owner, one at a time: in core, that
 * is whoever holds the session's lock.
 *
 * This header is the face of the link_*.c files. From the lowest: state, shm, send, tcp, open,
 * poll.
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
 * A link goes from closed to connecting, or straight to up when it is adopted. A TCP link returns
 * to connecting when its connection breaks. Down is final until nt_link_close().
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
    atomic_bool backlog;    /* something is not sent yet */
    bool watching_room;     /* epoll also reports when the socket can be written */
    atomic_bool was_reset;  /* the connection broke, rather than being closed by the peer */
    struct hw_ring out_ring;
    struct nt_fifo out_records; /* TCP: the stream up to `sent`, sealed, that the socket lacks */
    struct nt_seals seals;      /* of the TCP connection; `in` is the owner's, and needs no lock */

    /* The receiving half, and liveness. Only the owner touches these, without the lock. */
    struct nt_fifo in;
    struct nt_fifo in_fds;
    struct nt_fifo in_records; /* TCP: the start of a record */
    int64_t partial_ns;        /* for how long no more of that has come */
    bool warned_of_damage;
    struct nt_frame current; /* handed out, and still at the front of `in` */
    bool has_current;
    uint64_t received;
    uint64_t acknowledged; /* how much of `received` we have told the peer */
    bool ack_due;
    struct hw_ring in_ring;
    bool armed;             /* we have asked the peer to wake us through the socket */
    bool readable;          /* the socket may have something */
    int64_t hung_up_at;     /* when the socket ended, or 0 */
    struct nt_contact peer; /* once a TCP link was up, its first address is the one that worked */
    bool relayed;           /* a proxy may be in between, so TCP's acknowledgements prove nothing */
    struct nt_ticket ticket;    /* with which a TCP link is resumed */
    struct nt_address own;      /* our end of its last TCP connection */
    struct nt_dial *dial;       /* while connecting */
    int64_t silence_ns;         /* how long we have waited without a sign of the peer */
    uint64_t received_at_reset; /* `received` when `silence_ns` was last reset */
    bool resumed;               /* a new connection has come up during the present silence */
    bool pinged;
    uint64_t reconnects;
};

/* Needs no lock. It reads the state once: a link that came up between two reads would seem dead. */
static inline bool nt_link_is_alive(const struct nt_link *link)
{
    int state = link->state;

    return state == NT_UP || state == NT_CONNECTING;
}

/* Whether it runs, or ran, over shared memory: the peer is on this host. False until it is up. */
static inline bool nt_link_is_local(const struct nt_link *link)
{
    return link->shared != NULL;
}

struct nt_message {
    uint8_t type;
    const void *head;
    size_t head_length;
    const void *body;
    size_t body_length;
    const int *fds; /* duplicated if they cannot leave at once; same host only */
    unsigned fd_count;
};

/* Activity will show in self->epoll_fd as `cookie`. */
void nt_link_init(struct nt_link *link, const struct nt_self *self, uint64_t cookie);
/* Starts a closed link. Frames can be sent from now on. */
int nt_link_dial(struct nt_link *link, const struct nt_contact *to);
/*
 * Gives a dialled link the addresses of a newer blob, for when its connection breaks or has. True
 * if it began to dial anew, and so needs a step.
 */
bool nt_link_add_addresses(struct nt_link *link, const struct nt_addresses *addresses);
/* Starts a closed link, or resumes one whose id the client named. */
int nt_link_accept(struct nt_link *link, struct nt_conn_request *request);
/* Takes it down, with hw_error() as the reason. Shared memory stays mapped until it is closed. */
void nt_link_fail(struct nt_link *link, int status);
/* Queues the news that we leave in order. Close once nt_link_flushed() or down. */
void nt_link_send_goodbye(struct nt_link *link);
/* Whether closing now would lose none of the frames that were sent. */
bool nt_link_flushed(struct nt_link *link);
/* Frees what the link holds. It can then be dialled or adopted again. */
void nt_link_close(struct nt_link *link);

/*
 * Queues a frame, and never waits. HAUL_ELOST unless the link is alive. What could not leave at
 * once leaves when the owner next polls.
 */
int nt_link_send(struct nt_link *link, const struct nt_message *message);
/*
 * Connects, sends and reads a bounded amount. `readable`: epoll has reported the cookie. True if it
 * did any work.
 */
bool nt_link_poll(struct nt_link *link, bool readable);
/*
 * The next frame that has arrived, or NULL. After each poll, call it until it returns NULL. A frame
 * is valid until the next call, which closes its descriptors: store -1 to keep one.
 */
struct nt_frame *nt_link_receive(struct nt_link *link);
/* Whether the peer is known to have read all that was sent. */
bool nt_link_caught_up(struct nt_link *link);
/*
 * Prepares for sleep. Returns how many nanoseconds the owner need not poll, unless epoll reports
 * the cookie; INT64_MAX for no limit.
 */
int64_t nt_link_arm(struct nt_link *link);
/*
 * Adds `elapsed_ns` to the peer's silence if we wait for it: because `waiting` says so, or because
 * the link has frames to deliver. True while it needs more ticks.
 */
bool nt_link_tick(struct nt_link *link, int64_t elapsed_ns, bool waiting);
/* Gives idle buffers back. */
void nt_link_trim(struct nt_link *link);

/* The gate of a link on one host; NULL for a TCP link. */
struct nt_host_guard *nt_link_host_guard(struct nt_link *link);
/* Wakes the other end if it sleeps. Call it after a store to other memory that the two share. */
void nt_link_kick(struct nt_link *link);
/*
 * When the other process was first seen to have closed its socket, or 0. Works on a link that is
 * down, and only on one host.
 */
int64_t nt_link_hung_up_at(struct nt_link *link);

#endif
